"""Prices, against closed forms and dp-accounting."""

from dataclasses import replace
from math import exp, inf, isfinite, sqrt

import numpy as np
import pytest
from dp_accounting import get_epsilon_gaussian
from dp_accounting.pld import privacy_loss_distribution as pld
from opacus.accountants import PRVAccountant
from scipy.stats import binom, norm

from fedwear_common.privacy import accounting
from fedwear_common.privacy.accounting import Guarantee, epsilon
from fedwear_common.privacy.events import Event

PERSON, PIECE = Guarantee("subject", "distributed", 1e-5), Guarantee("segment", "local", 1e-5, 8)
MINUTE = replace(PIECE, seconds=60, aligned=False)
WHOLE = Event(
    stage="linear", unit="subject", trust="distributed", noise_multiplier=8, honest=12, colluders=1
)
TRIMMED = WHOLE.replace(aggregation="peers", cohort=19)
CUT = WHOLE.replace(unit="segment", trust="local", honest=1, segments=100, segment_seconds=8)


@pytest.mark.parametrize(
    ("event", "guarantee", "times"),
    [
        (WHOLE.replace(steps=9), PERSON, 3),
        (WHOLE, replace(PERSON, trust="local"), sqrt(12)),
        (WHOLE, replace(PERSON, colluders=1), 1),
        (WHOLE, replace(PERSON, colluders=10), sqrt(12 / 3)),
        (WHOLE, replace(PERSON, colluders=50), sqrt(12)),
        (WHOLE, replace(PIECE, trust="distributed"), 2),
        (TRIMMED, PERSON, 1),
        (TRIMMED, replace(PERSON, trust="local"), sqrt(18)),
        (TRIMMED, replace(PERSON, colluders=6), sqrt(12 / 7)),
        (TRIMMED, replace(PERSON, colluders=7), sqrt(18)),
        (TRIMMED.replace(honest=18), replace(PERSON, colluders=7), sqrt(18)),
        (CUT, PIECE, 1),
        (CUT, PERSON, 100),
        (CUT.replace(groups=5), PERSON, 5),
        (CUT, MINUTE, 9),
        (CUT.replace(segments=4), MINUTE, 4),
        (CUT.replace(segment_seconds=3), PIECE, 4),
        (CUT.replace(segment_seconds=30), PIECE, 2),
    ],
)
def test_an_event_is_priced_under_the_guarantees_own_terms(event, guarantee, times):
    expected = get_epsilon_gaussian(8 / times, 1e-5)
    assert expected <= epsilon([event], guarantee) <= expected * 1.0001


@pytest.mark.parametrize(
    ("noise", "rate", "steps", "groups"), [(5.5, 0.25, 30, 0), (1, 0.01, 300, 0), (4, 0.5, 10, 3)]
)
def test_a_minute_of_sampled_segments_is_priced_tightly(noise, rate, steps, groups):
    counts = np.arange(10)
    mixture = counts.clip(max=groups or 9), binom.pmf(counts, 9, rate)
    mesh = {"value_discretization_interval": 1e-2}
    exact = pld.from_mixture_gaussian_mechanism(noise, *mixture, **mesh).self_compose(steps)
    exact = exact.compose(pld.from_gaussian_mechanism(80 / 9, **mesh)).get_epsilon_for_delta(1e-5)
    sampled = CUT.replace(noise_multiplier=noise, sample_rate=rate, steps=steps, groups=groups)
    price = epsilon([sampled, CUT.replace(noise_multiplier=80)], MINUTE)
    assert 0.998 * exact <= price <= 1.02 * exact  # `exact` is itself rounded up a little.


@pytest.mark.filterwarnings("ignore:Optimal order")
@pytest.mark.parametrize(
    ("noise", "rate", "steps"),
    [(5.5, 0.25, 30), (1, 0.01, 300), (0.6, 0.01, 10_000), (0.5, 0.2, 30)],
)
def test_a_sampled_segment_costs_what_opacus_says(noise, rate, steps):
    price = epsilon([CUT.replace(noise_multiplier=noise, sample_rate=rate, steps=steps)], PIECE)
    opacus = PRVAccountant()
    opacus.history = [(noise, rate, steps)]
    assert price == pytest.approx(opacus.get_epsilon(1e-5, eps_error=price / 180), rel=1e-3)


@pytest.mark.parametrize("guarantee", [PIECE, MINUTE, PERSON, replace(PIECE, delta=1e-18)])
@pytest.mark.parametrize(
    ("noise", "rate"), [(0.01, 1e-300), (0.01, 0.5), (0.3, 1e-4), (3, 1 - 1e-15), (1e4, 1e-9)]
)
def test_any_event_has_a_price_and_sampling_never_raises_it(guarantee, noise, rate):
    event = CUT.replace(noise_multiplier=noise, steps=3)
    price = epsilon([event.replace(sample_rate=rate)], guarantee)
    assert isfinite(price) and 0 <= price <= epsilon([event], guarantee) * (1 + 1e-9)


def test_the_samplers_gap_is_paid_in_epsilon_and_in_delta():
    """A mechanism within `gap` of the ideal one has exp(gap) times its delta."""
    drift = 1e-4
    gap, claimed = sqrt(2 * drift * 30), epsilon([WHOLE.replace(drift=drift)], PERSON)
    shift, left = 1 / 8, claimed - 2 * (drift + sqrt(2 * drift * (18 + np.log(4e9))))
    delta = norm.cdf(shift / 2 - left / shift) - exp(left) * norm.cdf(-shift / 2 - left / shift)
    assert 0.9e-5 < exp(gap) * delta <= 1e-5
    assert epsilon([WHOLE.replace(drift=0.1)], PERSON) == inf


@pytest.mark.parametrize("steps", [1, 3])
def test_rounded_shares_add_up_to_a_gaussian_then_post_processing(steps):
    """The sum of two rounded Gaussians is one Gaussian plus a uniform, rounded."""
    cells, within = np.arange(-60, 61), (np.arange(2000) + 0.5) / 2000 - 0.5

    def rounded(deviation, at):
        return norm.cdf((at + 0.5) / deviation) - norm.cdf((at - 0.5) / deviation)

    real = np.convolve(rounded(steps, cells), rounded(steps, cells), "same")
    ideal = rounded(steps * sqrt(2), cells[:, None] - within).mean(1)
    assert np.abs(real - ideal).max() < exp(-(np.pi**2) * steps**2 / 2) + 1e-9


def test_many_stage_names_are_priced_as_one(monkeypatch):
    monkeypatch.setattr(accounting, "_price", lambda releases, _: len(releases))
    assert epsilon([CUT.replace(stage=str(index)) for index in range(5)], PIECE) == 1
