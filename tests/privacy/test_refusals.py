"""A device refuses from public facts alone, before it reads or pays anything."""

from dataclasses import replace
from uuid import uuid4

import numpy as np
import pytest

from fedwear.owner_data import OwnerData
from fedwear_client.core.policy import Policy
from fedwear_common.errors import InputError, Refusal
from fedwear_common.protocol import instruction as instruction_module
from fedwear_common.protocol.instruction import HelperRound, Labelling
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
from privacy.rig import alike, asking, plain, recorded


def unchecked(record, **changes):
    """What a server could send, which validation would not let it build."""
    return record.model_copy(update=changes)


THREE = ("a", "b", "c")
LOCAL, SHARED = asking(cohort=THREE), asking(cohort=THREE, trust="distributed")
SCORE = rig.OWN_SCORE.replace(cohort=THREE)
BARE, SHARING = Policy(require_masks=False), Policy(share_score=True)
BY_SEGMENT = BARE.replace(unit="segment", segment_seconds=1)
HUGE = unchecked(
    LOCAL.spec, architecture=unchecked(LOCAL.spec.architecture, projection=(4096,) * 4)
)
HUGE_TEACHER = unchecked(rig.PRETRAIN.loss, teacher=unchecked(rig.model().snapshot(), spec=HUGE))
DENSE = LOCAL.spec.replace(contract=LOCAL.spec.contract.replace(hop=1))
HELPED = SHARED.replace(minimum=3, helper=HelperRound(round=bytes(32), size=900))
NEVER_PRIVATE = [
    Train(loss=rig.LINEAR.loss, training=Training(epochs=1000)),
    Gram(target="activity", guess=1),
    LabelCounts(target="activity"),
    Evaluate(target="activity"),
]
SPANNING = [
    Score(target="activity"),
    Moments(of="scores", target="fatigue", moment="mean"),
    Gradient(loss=LossSpec(targets=("activity", "fatigue"))),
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
    "an unapproved helper": (Policy(), HELPED, "unknown_peer"),
    "a small minimum for the helper": (Policy(smallest_cohort=4), HELPED, "small_cohort"),
    "segments, of a subject policy": (BARE, asking(unit="segment", cohort=THREE), "policy"),
    "a hop of one sample": (BARE, LOCAL.replace(spec=DENSE), "policy"),
    "short weights": (BARE, LOCAL.replace(weights=bytes(8)), "protocol"),
    "a huge model": (BARE, unchecked(LOCAL, spec=HUGE), "protocol"),
    "a huge teacher": (
        BARE,
        unchecked(LOCAL, task=unchecked(rig.PRETRAIN, loss=HUGE_TEACHER)),
        "protocol",
    ),
    "a sampled subject": (BARE, asking(cohort=THREE, sample_rate=0.5), "protocol"),
    "only colluders": (BARE, asking(cohort=THREE, trust="distributed", colluders=3), "protocol"),
    **{
        f"{field} {value}": (
            BARE,
            unchecked(LOCAL, noise=unchecked(LOCAL.noise, **{field: value})),
            "protocol",
        )
        for field in ("multiplier", "clip", "sample_rate")
        for value in (0.0, -1.0, float("nan"), float("inf"))
    },
    **{
        f"{task.kind} by segment": (BY_SEGMENT, asking(task, "segment", cohort=THREE), "policy")
        for task in (*NEVER_PRIVATE, *SPANNING)
    },
    **{
        f"{task.kind} by subject": (BARE, asking(task, cohort=THREE), "policy")
        for task in NEVER_PRIVATE
    },
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_refusal_is_a_bare_code_and_reads_and_costs_nothing(tmp_path, case):
    policy, instruction, code = REFUSED[case]
    device = rig.device(tmp_path, lambda _: pytest.fail("it read a recording"), policy)
    assert rig.answer(device, instruction) == Response(refusals={"a": code})
    assert device.ledger.events() == ()


GRAM = Gram(target="activity")
SPARSE = LOCAL.spec.replace(contract=LOCAL.spec.contract.replace(hop=60_000))
SINGLING_OUT = {
    "an anchor": plain(GRAM, labelling=Labelling(anchors=("a",), fraction=1e-12)),
    "a few labels": plain(GRAM, labelling=Labelling(fraction=1e-3)),
    "a long hop": plain(GRAM, spec=SPARSE),
    "a tiny batch": plain(Train(loss=rig.LINEAR.loss, training=Training(steps=1, batch_size=2))),
}


@pytest.mark.parametrize("case", SINGLING_OUT)
def test_a_real_device_is_not_cut_down_to_a_few_windows(tmp_path, case):
    real = rig.device(tmp_path, deployed=True)
    assert rig.answer(real, SINGLING_OUT[case]).refusals == {"a": "policy"}
    assert rig.answer(real, plain(GRAM)).total
    assert rig.answer(rig.device(tmp_path), SINGLING_OUT[case]).total


def full_disk(_):
    raise OSError(28, "No space left on device")


@pytest.mark.parametrize("unit", ["subject", "segment"])
@pytest.mark.parametrize(
    ("load", "code"), [(recorded(alike(0)), "sensor"), (full_disk, "bad_data")]
)
def test_a_real_device_with_nothing_to_give_declines_and_is_not_charged(tmp_path, unit, load, code):
    device, instruction = rig.device(tmp_path, load, deployed=True), asking(unit=unit)
    with pytest.raises(Refusal) as refusal:
        device.check(instruction)
    assert rig.answer(device, instruction).refusals == {"a": code} == {"a": refusal.value.code}
    assert device.ledger.events() == ()


def from_files(folder, monkeypatch, labels="0,20,sit", scale=1):
    """A real device with 20 s of recording, and these rows of labels."""
    monkeypatch.setenv("FEDWEAR_CACHE", str(folder / "cache"))
    (own := folder / uuid4().hex).mkdir()
    rows = np.c_[np.arange(1001) / 50, scale * alike(21).reshape(-1, 3)[:1001]]
    header = "time (s),acc_x (g),acc_y (g),acc_z (g)"
    np.savetxt(own / "day.csv", rows, "%.4f", ",", header=header, comments="")
    (own / "activity_labels.csv").write_text(f"start,end,activity\n{labels}\n")
    return rig.device(folder, OwnerData.open(str(own), "a").load, deployed=True)


@pytest.mark.parametrize("unit", ["subject", "segment"])
@pytest.mark.parametrize("fault", [{"labels": "0,20,sit\n3,never,run"}, {"scale": 0.05}])
def test_a_bad_label_or_value_is_neither_refused_nor_skipped(tmp_path, monkeypatch, unit, fault):
    device, instruction = from_files(tmp_path, monkeypatch, **fault), asking(unit=unit)
    device.check(instruction)
    assert rig.answer(device, instruction).total
    assert device.backend.context(instruction).examples("activity").labelled.sum() == 20


def test_a_label_that_contradicts_another_changes_only_its_own_segment(tmp_path, monkeypatch):
    device = from_files(tmp_path, monkeypatch, "0,20,sit\n3,4,run")
    labelled = device.backend.context(asking(unit="segment")).examples("activity").labelled
    assert np.flatnonzero(~labelled).tolist() == [3]


def test_a_device_can_say_which_sensors_it_has(tmp_path):
    def load(preparation):
        prepared = recorded(alike(4))(preparation)
        signal = np.pad(prepared.signal, [(0, 0), (0, 1)], constant_values=np.nan)
        return replace(prepared, signal=signal)

    spec = LOCAL.spec.replace(contract=LOCAL.spec.contract.replace(sensors=("acc", "ppg")))
    assert rig.device(tmp_path, load).coverage(LOCAL.replace(spec=spec)).sensors == ("acc",)


def test_a_real_device_runs_only_the_plug_ins_that_its_policy_lists(tmp_path, monkeypatch):
    monkeypatch.setattr(instruction_module, "installed", lambda group: {"strided": None})
    listing = rig.OPEN.replace(plugins=("strided",))
    assert rig.answer(rig.device(tmp_path, deployed=True), asking()).refusals == {"a": "policy"}
    assert rig.answer(rig.device(tmp_path, policy=listing, deployed=True), asking()).total


def test_a_stored_policy_does_not_grow_to_new_sensors(tmp_path):
    (tmp_path / "policy.toml").write_text("epsilon = 3")
    assert Policy.read(tmp_path / "policy.toml").sensors == ("acc", "gyro", "ppg", "eda", "temp")


def test_an_owner_may_share_their_score(tmp_path):
    assert rig.answer(rig.device(tmp_path, policy=SHARING), SCORE).individual.keys() == {"a"}


def test_a_pooled_score_is_noised_and_charged(tmp_path):
    fleet = rig.Fleet(tmp_path, 3, Policy())
    total = fleet.sum(asking(Score(target="activity"), cohort=fleet.cohort, trust="distributed"))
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
    with pytest.raises(RoundLost, match="too little privacy budget"):
        fleet.sum(asking(cohort=fleet.cohort, trust="distributed"))
    assert unmask(fleet, fleet.cohort) == Response(refusals={"s0": "no_keys"})


@pytest.mark.parametrize("text", ["epsilon = inf", "epsilon = nan", "epsilonn = 1", "format = 2"])
def test_a_policy_that_makes_no_sense_is_refused(tmp_path, text):
    (tmp_path / "policy.toml").write_text(text)
    with pytest.raises(InputError, match=r"policy\.toml"):
        Policy.read(tmp_path / "policy.toml")
