"""Whole private runs: what `privacy.json` says, and what the ledgers hold."""

import json

import dp_accounting as dp
import pytest
from opacus.accountants import PRVAccountant

from fedwear_client.core.ledger import Ledger
from fedwear_common.errors import InputError, StudyError
from fedwear_common.learning.model_file import load_model
from fedwear_common.privacy.mechanism import MAX_SEGMENTS
from fedwear_server.privacy.statement import Statement
from fedwear_server.study.history import CHECKPOINT_FILE
from fedwear_simulation.hosts.inline import host
from privacy import rig

pytestmark = pytest.mark.filterwarnings("ignore:divide by zero", "ignore:Optimal order")

DEEP = {"privacy.shares.pretrain": 0.3, "privacy.shares.finetune": 0.3}
DEEP |= {"privacy.pretrain.rounds": 2, "privacy.finetune.rounds": 2, "data.source": "synthetic:3"}


def check(run, budget):
    """Recomputes epsilon from the file alone, and returns the first subject's events."""
    stated = json.loads((run / "privacy.json").read_text())
    assert stated["epsilon"] == max(spend["epsilon"] for spend in stated["subjects"].values())
    assert 0.97 * budget < stated["epsilon"] <= budget
    claims = {
        tuple((e["noise_multiplier"], e["sample_rate"], e["steps"]) for e in s["events"]): s
        for s in stated["subjects"].values()
    }
    for history, spend in claims.items():
        pld, prv = dp.pld.PLDAccountant(value_discretization_interval=1e-3), PRVAccountant()
        prv.history = list(history)
        for noise, rate, steps in history:
            pld.compose(dp.PoissonSampledDpEvent(rate, dp.GaussianDpEvent(noise)), steps)
        for found in pld.get_epsilon(stated["delta"]), prv.get_epsilon(stated["delta"]):
            assert found == pytest.approx(spend["epsilon"], rel=0.02) and found <= budget
    return stated["subjects"]["1"]["events"]


def ledgers(run):
    return {path.stem: Ledger(path) for path in sorted(run.glob("devices/*.sqlite"))}


def check_ledgers(run):
    stated = Statement.read(run / "privacy.json").subjects
    assert {s: set(own.events()) for s, own in ledgers(run).items()} == {
        s: set(spend.events) for s, spend in stated.items()
    }


@pytest.mark.parametrize("trust", ["distributed", "local"])
@pytest.mark.parametrize("unit", ["subject", "segment"])
def test_other_accountants_and_the_ledgers_agree_with_privacy_json(tmp_path, unit, trust):
    chosen = {"privacy.unit": unit, "privacy.trust": trust, "privacy.epsilon": 1}
    rig.simulate(tmp_path, DEEP | chosen)
    events = check(tmp_path, 1)
    assert {event["stage"] for event in events} == {"statistics", "pretrain", "linear", "finetune"}
    check_ledgers(tmp_path)


@pytest.mark.parametrize("unit", ["subject", "segment"])
def test_an_earlier_runs_spend_is_carried(tmp_path, unit):
    chosen = {"privacy.unit": unit, "data.source": "synthetic:3"}
    alone = {"data.tasks": "none", "privacy.shares.pretrain": 1, "privacy.pretrain.rounds": 2}
    rig.simulate(tmp_path / "first", chosen | alone)
    before, chosen = check(tmp_path / "first", 2), chosen | {"initial.run": tmp_path / "first"}

    rig.simulate(tmp_path / "second", chosen | {"privacy.epsilon": 3})
    assert check(tmp_path / "second", 3)[: len(before)] == before
    check_ledgers(tmp_path / "second")
    with pytest.raises(InputError, match="already"):
        rig.simulate(tmp_path / "third", chosen | {"privacy.epsilon": 1.5})


def test_an_earlier_run_that_allowed_for_fewer_colluders_costs_more(tmp_path):
    alone = {"data.tasks": "none", "privacy.shares.pretrain": 1, "privacy.pretrain.rounds": 1}
    rig.simulate(tmp_path / "first", alone | {"privacy.colluders": 0})
    later = {"initial.run": tmp_path / "first", "privacy.epsilon": 3, "privacy.colluders": 2}
    with pytest.raises(InputError, match="already"):
        rig.simulate(tmp_path / "second", later)


def test_two_private_runs_with_one_seed_differ(tmp_path):
    for name in "ab":
        rig.simulate(tmp_path / name, {"seed": 1})
    assert load_model(tmp_path / "a")[0].weights() != load_model(tmp_path / "b")[0].weights()


def test_folds_also_state_the_cost_of_releasing_every_model(tmp_path):
    chosen = {"data.test_subjects": None, "data.folds": 4, "privacy.linear.rounds": 1}
    stated = rig.simulate(tmp_path, chosen).privacy
    # Each subject trains three of the four models.
    threefold = [event.replace(steps=3 * event.steps) for event in stated.subjects["1"].events]
    together = stated.priced([{"1": tuple(threefold)}], stated.guarantee).epsilon
    assert stated.epsilon <= 2 < stated.epsilon_all_folds == pytest.approx(together)


class Interrupted(BaseException):
    pass


@pytest.mark.parametrize("at", [1, 2, 3])
@pytest.mark.parametrize("answered", [False, True])
def test_a_resumed_run_asks_no_round_twice(tmp_path, at, answered):
    asked = []

    def crashing(parcel):
        if parcel.request.contributors:
            asked.append(parcel.request.instruction)
            if len(asked) == at:
                if answered:
                    host(parcel)
                raise Interrupted
        return host(parcel)

    with pytest.raises(Interrupted):
        rig.simulate(tmp_path, through=crashing)
    assert rig.steps(ledgers(tmp_path)["1"]) == at - 1 + answered
    rig.simulate(tmp_path, resume=True, through=crashing)
    stated = sum(event["steps"] for event in check(tmp_path, 2))
    assert stated == len(asked) and rig.steps(ledgers(tmp_path)["1"]) == stated - 1 + answered


def test_a_server_that_forgets_its_checkpoint_gets_nothing_more(tmp_path):
    def crashing_at_the_end(parcel):
        answer = host(parcel)
        if rig.steps(ledgers(tmp_path)["1"]) == planned:
            raise Interrupted
        return answer

    planned = sum(e.steps for e in rig.simulate(tmp_path / "whole").privacy.subjects["1"].events)
    tmp_path /= "stopped"
    with pytest.raises(Interrupted):
        rig.simulate(tmp_path, through=crashing_at_the_end)
    (tmp_path / CHECKPOINT_FILE).unlink()
    with pytest.raises(StudyError, match="too little privacy budget left"):
        rig.simulate(tmp_path, resume=True)
    assert rig.steps(ledgers(tmp_path)["1"]) == planned


def test_a_subject_whose_answers_were_all_lost_is_not_priced_as_one_segment(tmp_path):
    def losing(parcel):
        asking = parcel.request.contributors
        heard = [name for name in parcel.request.notes if name != "4" or not asking]
        return host(parcel.only(heard))

    stated = rig.simulate(tmp_path, {"privacy.unit": "segment"}, through=losing).privacy
    assert {event.segments for event in stated.subjects["4"].events} == {MAX_SEGMENTS}
    assert stated.epsilon <= 2
