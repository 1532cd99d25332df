"""The audit stays under a true claim, and flags a run without noise."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from fedwear.cli import app
from fedwear_common.errors import InputError
from fedwear_common.privacy.randomness import RandomStream
from fedwear_simulation.audit.bound import best_guesses, refuted


def audit(*arguments):
    result = CliRunner().invoke(app, ["audit", *arguments], catch_exceptions=False)
    return result.exit_code, result.stdout


def test_the_bound_has_its_closed_form_when_every_guess_is_right():
    accuracy = 0.05 ** (1 / 100)
    expected = np.log(accuracy / (1 - accuracy))
    assert refuted(100, 100, 100, 0, 0.05) == pytest.approx(expected, abs=1e-5)
    assert refuted(100, 100, 50, 0, 0.05) == 0 < refuted(100, 100, 100, 1e-4, 0.05) < expected


def test_the_bound_is_close_on_randomised_response_and_seldom_above():
    rng, bounds = np.random.default_rng(0), []
    for _ in range(20):
        present = rng.random(1000) < 0.5
        told = present ^ (rng.random(1000) < 1 / (1 + np.e))
        bounds.append(best_guesses(told + rng.random(1000) / 2, present, 1e-6).epsilon)
    assert min(bounds) > 0.6 and sum(bound > 1 for bound in bounds) <= 2


@pytest.mark.parametrize(
    ("unit", "trust", "method"),
    [("subject", "local", "sgd"), ("segment", "distributed", "components")],
)
def test_a_true_claim_stands(unit, trust, method):
    code, printed = audit("--unit", unit, "--trust", trust, "--method", method, "--json")
    verdict = json.loads(printed)
    assert (code, verdict["refuted"], verdict["unit"], verdict["trust"]) == (0, False, unit, trust)
    assert verdict["lower_bound"] <= verdict["claimed"] <= 1 < verdict["ceiling"]


@pytest.mark.parametrize(("unit", "method"), [("subject", "components"), ("segment", "sgd")])
def test_a_run_whose_noise_is_removed_is_flagged(monkeypatch, unit, method):
    monkeypatch.setattr(RandomStream, "normal", lambda _, count: np.zeros(count))
    code, printed = audit("--unit", unit, "--epsilon", "1", "--method", method, "--json")
    assert code == 1 and json.loads(printed)["lower_bound"] > 2


def test_users_can_run_the_positive_control():
    code, printed = audit("--unit", "segment", "--trust", "local", "--control")
    assert code == 1 and "FLAGGED" in printed and "Claimed epsilon  0.99" in printed


@pytest.mark.parametrize("flag", [("--epsilon", "0"), ("--unit", "hour"), ("--delta", "1")])
def test_bad_flags_name_the_setting(flag):
    with pytest.raises(InputError, match=flag[0][2:]):
        audit(*flag)
