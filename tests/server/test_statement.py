import numpy as np
import pytest
from dp_accounting import (
    GaussianDpEvent,
    NeighboringRelation,
    PoissonSampledDpEvent,
    SelfComposedDpEvent,
)
from dp_accounting.pld import PLDAccountant

from fedwear_common.errors import InputError
from fedwear_common.privacy.accounting import Guarantee
from fedwear_common.privacy.events import Event
from fedwear_server.privacy.statement import Statement
from fedwear_server.privacy.views import best_guess, replace_one
from fedwear_server.reports import wording

SUBJECT = Guarantee("subject", "distributed", 1e-5)


def event(stage="linear", steps=10, **changes):
    usual = {"unit": "subject", "trust": "distributed", "noise_multiplier": 5.0, "honest": 9}
    return Event(stage=stage, steps=steps, **usual | changes)


def pld(noise, steps):
    accountant = PLDAccountant(value_discretization_interval=1e-3)
    accountant.compose(SelfComposedDpEvent(GaussianDpEvent(noise), steps))
    return pytest.approx(accountant.get_epsilon(1e-5), rel=0.01)


def test_the_figures_are_those_of_the_costliest_subject():
    model = {"a": (event(steps=4),), "b": (event("statistics", 2), event())}
    priced = Statement().priced([model], SUBJECT)
    assert priced.epsilon == priced.subjects["b"].epsilon == pld(5, 12)
    assert priced.subjects["a"].epsilon == pld(5, 4)
    assert {name: own.epsilon for name, own in priced.stages.items()} == {
        "statistics": pld(5, 2),
        "linear": pld(5, 10),
    }
    assert priced.other_views == {"replace": pld(5 / 2, 12), "local": pld(5 / 3, 12)}
    assert priced.epsilon_all_folds is None


def test_folds_compose_only_for_subjects_who_trained_in_them():
    own = (event(),)
    folds = [{"b": own, "c": own}, {"a": own, "c": own}, {"a": own, "b": own}]
    priced = Statement().priced(folds, SUBJECT)
    assert (priced.epsilon, priced.epsilon_all_folds) == (pld(5, 10), pld(5, 20))


def test_a_longer_stretch_costs_as_a_group_of_segments():
    own = event(unit="segment", trust="local", honest=1, noise_multiplier=400, segment_seconds=8)
    model = {"a": (own.replace(segments=500),)}
    priced = Statement().priced([model], Guarantee("segment", "local", 1e-5, 8))
    assert list(priced.other_views) == ["replace", "minute", "hour", "subject"]
    assert list(priced.other_views.values()) == [pld(400 / n, 10) for n in (2, 9, 451, 500)]


@pytest.mark.parametrize(("noise", "rate"), [(3, 0.25), (1.2, 0.02), (20, 0.9)])
def test_the_replace_one_epsilon_of_sampled_steps_is_an_upper_bound_and_not_far_off(noise, rate):
    grid = {"unit": "segment", "segments": 100, "segment_seconds": 8}
    own = event(steps=30, noise_multiplier=noise, sample_rate=rate, **grid)
    accountant = PLDAccountant(NeighboringRelation.REPLACE_ONE, 1e-3)
    exact = accountant.compose(PoissonSampledDpEvent(rate, GaussianDpEvent(noise)), 30)
    found = replace_one((own,), Guarantee("segment", "distributed", 1e-5, 8))
    assert 1 <= found / exact.get_epsilon(1e-5) < 3


def test_the_best_attacker_guesses_as_often_as_the_page_says():
    rng = np.random.default_rng(0)
    used = rng.integers(2, size=100_000)
    sums = rng.normal(used[:, None], 5, (len(used), 30))
    right = ((sums.mean(1) > 0.5) == used).mean()
    spent = Statement().priced([{"a": (event(steps=30),)}], SUBJECT).epsilon
    assert best_guess(spent, 1e-5, sampled=False) == pytest.approx(right, abs=0.005)
    assert best_guess(spent, 1e-5, sampled=True) > right


def test_a_statement_to_pass_on_names_nobody_and_can_still_be_priced():
    model = {"ana": (event(steps=4),), "ben": (event(),), "cleo": (event(),)}
    priced = Statement().priced([model], SUBJECT)
    shared = priced.anonymous()
    assert not any(f'"{name}"' in shared.model_dump_json() for name in model)
    assert [spend.people for spend in shared.subjects.values()] == [2, 1]
    events = {name: spend.events for name, spend in shared.subjects.items()}
    assert shared.priced([events], SUBJECT) == shared == shared.anonymous()
    assert shared.epsilon == priced.epsilon


def test_a_statement_is_read_back_and_a_damaged_one_is_refused(tmp_path):
    path, priced = tmp_path / "privacy.json", Statement().priced([{"a": (event(),)}], SUBJECT)
    path.write_text(priced.model_dump_json())
    assert (Statement.read(path), priced.guarantee) == (priced, SUBJECT)
    path.write_text(priced.model_dump_json().replace('"format":1', '"format":2'))
    with pytest.raises(InputError, match="newer"):
        Statement.read(path)


@pytest.mark.parametrize(
    ("epsilon", "shown"),
    [(7.981, "7.99"), (8.0, "8.00"), (0.07, "0.070"), (0.0501, "0.051"), (1142.1, "1,143")],
)
def test_a_shown_epsilon_is_never_below_the_true_one(epsilon, shown):
    assert wording.spent(epsilon) == shown
