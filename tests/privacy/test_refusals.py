"""A device refuses from public facts alone, before it reads or pays anything."""

import pytest

from fedwear_client.core.policy import Policy
from fedwear_common.errors import InputError
from fedwear_common.learning.model import Snapshot
from fedwear_common.protocol.messages import Request, Response
from fedwear_common.protocol.secure_aggregation import notes
from fedwear_common.protocol.tasks import (
    Evaluate,
    Gradient,
    Gram,
    LabelCounts,
    LossSpec,
    Moments,
    Score,
    Train,
)
from fedwear_common.settings.schema import Training
from fedwear_server.aggregation.federation import RoundLost
from privacy import rig
from privacy.rig import asking

THREE = ("a", "b", "c")
LOCAL, SHARED = asking(cohort=THREE), asking(cohort=THREE, trust="distributed")
SCORE = LOCAL.replace(disclosure="individual", task=Evaluate(of="activity"), noise=None)
BARE, SHARING = Policy(require_masks=False), Policy(share_score=True)
HUGE = LOCAL.spec.replace(architecture=LOCAL.spec.architecture.replace(projection=(4096,) * 4))
HUGE_TEACHER = rig.PRETRAIN.goal.replace(teacher=Snapshot.of(rig.model()).replace(spec=HUGE))
COUPLING = [
    Train(goal=rig.LINEAR.goal, training=Training()),
    Gram(of="activity", guess=1),
    LabelCounts(),
    Score(of="activity"),
    Evaluate(of="activity"),
    Moments(of="scores", moment="mean"),
    Gradient(goal=LossSpec(parts=("activity", "fatigue"))),
]
REFUSED = {
    "no masks": (Policy(), LOCAL, "unmasked"),
    "a share of noise without masks": (BARE, SHARED.replace(disclosure="summed"), "unmasked"),
    "its own score": (Policy(), SCORE, "unmasked"),
    "a gradient as a score": (SHARING, SCORE.replace(task=rig.LINEAR), "unmasked"),
    "a pooled score without noise": (SHARING, SCORE.replace(disclosure="masked"), "policy"),
    "a small cohort": (Policy(smallest_cohort=4), SHARED, "small_cohort"),
    "no noise": (BARE, LOCAL.replace(noise=None), "policy"),
    "too few colluders": (Policy(colluders=2), SHARED, "policy"),
    "a withheld sensor": (BARE.replace(sensors=("ppg",)), LOCAL, "policy"),
    "more than the budget": (BARE.replace(epsilon=0.1), LOCAL, "budget"),
    "no keys": (Policy(), SHARED, "unknown_peer"),
    "short weights": (BARE, LOCAL.replace(weights=bytes(8)), "protocol"),
    "a huge model": (BARE, LOCAL.replace(spec=HUGE), "protocol"),
    "a huge teacher": (BARE, LOCAL.replace(task=Gradient(goal=HUGE_TEACHER)), "protocol"),
    "a sampled subject": (BARE, asking(cohort=THREE, sample_rate=0.5), "protocol"),
    "only colluders": (BARE, asking(cohort=THREE, trust="distributed", colluders=3), "protocol"),
    **{
        f"{field} {value}": (
            BARE,
            LOCAL.replace(noise=LOCAL.noise.replace(**{field: value})),
            "protocol",
        )
        for field in ("multiplier", "clip", "sample_rate")
        for value in (0.0, -1.0, float("nan"), float("inf"))
    },
    **{
        f"{task.kind} by segment": (BARE, asking(task, "segment", cohort=THREE), "policy")
        for task in COUPLING
    },
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_refusal_is_a_bare_code_and_reads_and_costs_nothing(tmp_path, case):
    policy, instruction, code = REFUSED[case]
    device = rig.device(tmp_path, lambda _: pytest.fail("it read a recording"), policy)
    assert rig.answer(device, instruction) == Response(refusals={"a": code})
    assert device.ledger.events() == ()


def test_an_owner_may_share_their_score(tmp_path):
    assert rig.answer(rig.device(tmp_path, policy=SHARING), SCORE).individual.keys() == {"a"}


def test_a_pooled_score_is_noised_and_charged(tmp_path):
    fleet = rig.Fleet(tmp_path, 3, Policy())
    total = fleet.sum(asking(Evaluate(of="activity"), cohort=fleet.cohort, trust="distributed"))
    assert total.vector.any() and rig.steps(fleet.devices["s0"].ledger) == 1


def test_a_peer_that_the_owner_has_not_approved_is_refused(tmp_path):
    fleet = rig.Fleet(tmp_path, 3, Policy())
    del fleet.devices["s0"].roster["s2"]
    with pytest.raises(RoundLost, match="did not know a peer"):
        fleet.sum(asking(cohort=fleet.cohort, trust="distributed"))
    assert fleet.devices["s0"].ledger.events() == ()


def unmask(fleet, survivors):
    (response,) = fleet.carry(Request(notes={"s0": notes.ServerNote(survivors=survivors).pack()}))
    return response


def test_the_other_kind_of_a_peers_share_is_refused(tmp_path):
    fleet = rig.Fleet(tmp_path, 4, Policy())
    fleet.sum(asking(cohort=fleet.cohort, trust="distributed"))
    assert unmask(fleet, fleet.cohort[:3]) == Response(refusals={"s0": "no_keys"})


def test_a_device_that_sent_no_vector_reveals_no_share(tmp_path):
    fleet = rig.Fleet(tmp_path, 4, Policy(epsilon=0.1))
    with pytest.raises(RoundLost, match="no privacy budget"):
        fleet.sum(asking(cohort=fleet.cohort, trust="distributed"))
    assert unmask(fleet, fleet.cohort) == Response(refusals={"s0": "no_keys"})


@pytest.mark.parametrize("text", ["epsilon = inf", "epsilon = nan", "epsilonn = 1", "format = 2"])
def test_a_policy_that_makes_no_sense_is_refused(tmp_path, text):
    (tmp_path / "policy.toml").write_text(text)
    with pytest.raises(InputError, match=r"policy\.toml"):
        Policy.read(tmp_path / "policy.toml")
