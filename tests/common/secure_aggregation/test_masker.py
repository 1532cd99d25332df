from contextlib import contextmanager

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedwear_common.errors import Refusal
from fedwear_common.protocol.secure_aggregation import keys, shamir
from fedwear_common.protocol.secure_aggregation.masker import Masker
from fedwear_common.protocol.secure_aggregation.notes import DeviceNote, KeyRequest, ServerNote
from fedwear_common.protocol.secure_aggregation.roster import new_identity, public_identity

ADVERTISE, DEAL, MASK, CONFIRM, UNMASK = range(5)
VECTOR = np.arange(5, dtype=np.uint64)


@contextmanager
def refused(code):
    with pytest.raises(Refusal) as refusal:
        yield
    assert refusal.value.code == code


def pause(fleet, step):
    """Runs a round among the first seven up to a step: s0's masker, and the request it is due."""

    def exchange(notes, contributors):
        if len(fleet.sent) == start + step:
            raise InterruptedError(ServerNote.unpack(notes["s0"]))
        return fleet.exchange(notes, contributors)

    start, fleet.cohort = len(fleet.sent), fleet.subjects[:7]
    with pytest.raises(InterruptedError) as paused:
        fleet.coordinator.collect(fleet.cohort, fleet.digest, exchange)
    return fleet.masker("s0"), paused.value.args[0]


@pytest.fixture
def fleet(make_fleet):
    return make_fleet(8)


@pytest.mark.parametrize(
    ("cohort", "code"),
    [
        (["s0", "s1"], "small_cohort"),
        (["s0", "s1", "stranger"], "unknown_peer"),
        (["s0", "s1", "s1"], "protocol"),
        (["s1", "s2", "s3"], "protocol"),
        ([f"s{index}" for index in range(257)], "protocol"),
    ],
)
def test_a_bad_key_request_is_refused(fleet, cohort, code):
    with refused(code):
        fleet.masker("s0").accept(
            ServerNote(key_request=KeyRequest(nonce=bytes(32), cohort=cohort, threshold=3)).pack()
        )


def test_a_device_whose_key_is_not_the_enrolled_one_says_so(fleet):
    _, request = pause(fleet, ADVERTISE)
    with refused("unknown_peer"):
        Masker("s0", new_identity(), fleet.roster).accept(request.pack())


@given(st.binary(max_size=40).filter(lambda note: note != b"\x80"))
def test_malformed_notes_are_refused(make_fleet, note):
    with refused("protocol"):
        make_fleet(3).masker("s0").accept(note)


@pytest.mark.parametrize("flaw", ["forged", "replayed", "renamed", "outsider"])
def test_an_advert_not_made_by_its_subject_for_this_round_is_refused(fleet, flaw):
    _, earlier = pause(fleet, DEAL)
    masker, request = pause(fleet, DEAL)
    adverts = dict(request.adverts)
    if flaw == "forged":
        adverts["s1"] = adverts["s1"].replace(mask_key=keys.public_key(b"k" * 32))
    elif flaw == "replayed":
        adverts["s1"] = earlier.adverts["s1"]
    elif flaw == "renamed":
        adverts["s1"] = adverts.pop("s2")
    else:
        adverts["s7"] = adverts.pop("s2")
    with refused("unknown_peer"):
        masker.accept(ServerNote(adverts=adverts).pack())


def test_the_device_trusts_its_own_roster_and_not_the_servers(fleet):
    _, request = pause(fleet, DEAL)
    roster = fleet.roster | {"s1": public_identity(new_identity())}
    with refused("unknown_peer"):
        Masker("s0", fleet.identities["s0"], roster, fleet.states["s0"]).accept(request.pack())


@pytest.mark.parametrize("step", [DEAL, MASK, CONFIRM, UNMASK])
def test_every_step_needs_a_threshold_and_a_refusal_destroys_the_keys(fleet, step):
    masker, request = pause(fleet, step)
    few = ("s0", "s1", "s2", "s3")
    short = ServerNote(
        adverts=request.adverts and {subject: request.adverts[subject] for subject in few},
        boxes=request.boxes and {subject: request.boxes[subject] for subject in few[1:]},
        survivors=request.survivors and few,
        signatures=request.signatures and {subject: request.signatures[subject] for subject in few},
    )
    with refused("small_cohort"):
        masker.accept(short.pack())
    assert masker.reply() == DeviceNote().pack()
    assert masker.state == Masker("s0", b"", {}).state
    with refused("no_keys"):
        masker.accept(request.pack())


@pytest.mark.parametrize("step", [DEAL, MASK, CONFIRM, UNMASK])
@pytest.mark.parametrize("between", ["the same note", "another note", "restart", "damage"])
def test_a_step_runs_once_and_only_straight_after_the_one_before(fleet, step, between):
    masker, request = pause(fleet, step)
    if between.endswith("note"):
        masker.accept((request if between == "the same note" else ServerNote()).pack())
    fleet.states["s0"] = {"restart": b"", "damage": masker.state[:-1]}.get(between, masker.state)
    with refused("no_keys"):
        fleet.masker("s0").accept(request.pack())


@pytest.mark.parametrize("flaw", ["reflected", "swapped", "old"])
def test_a_box_opens_only_from_its_sender_in_its_round(fleet, flaw):
    _, earlier = pause(fleet, MASK)
    masker, request = pause(fleet, MASK)
    box = {
        "reflected": DeviceNote.unpack(fleet.heard[-1]["s0"]).boxes["s1"],
        "swapped": request.boxes["s2"],
        "old": earlier.boxes["s1"],
    }[flaw]
    with refused("protocol"):
        masker.accept(ServerNote(boxes=request.boxes | {"s1": box}).pack())


def test_a_key_set_masks_one_vector(fleet):
    masker, request = pause(fleet, MASK)
    masker.accept(request.pack())
    mask = masker.take_mask(fleet.cohort[::-1], fleet.digest)
    fleet.states["s0"] = masker.state
    for again in (masker, fleet.masker("s0")):
        with refused("no_keys"):
            again.take_mask(fleet.cohort, fleet.digest)
    assert (mask(VECTOR) != VECTOR).all()
    with refused("no_keys"):
        mask(VECTOR)


@pytest.mark.parametrize(("members", "code"), [(6, "no_keys"), (8, "no_keys"), (2, "small_cohort")])
def test_a_key_set_serves_only_its_own_cohort(fleet, members, code):
    masker, request = pause(fleet, MASK)
    masker.accept(request.pack())
    with refused(code):
        masker.take_mask(fleet.subjects[:members], fleet.digest)
    with refused("no_keys"):
        masker.take_mask(fleet.cohort, fleet.digest)


@pytest.mark.parametrize("step", [ADVERTISE, DEAL])
def test_there_is_no_mask_before_the_peers_shares_arrive(fleet, step):
    masker, request = pause(fleet, step)
    masker.accept(request.pack())
    with refused("no_keys"):
        masker.take_mask(fleet.cohort, fleet.digest)


def test_a_device_that_took_no_mask_does_not_unmask(fleet):
    masker, request = pause(fleet, MASK)
    masker.accept(request.pack())
    with refused("no_keys"):
        masker.accept(ServerNote(survivors=fleet.cohort).pack())


@pytest.mark.parametrize(
    ("survivors", "code"),
    [("12345", "protocol"), ("012344", "protocol"), ("012347", "unknown_peer")],
)
def test_a_bad_survivor_list_is_refused(fleet, survivors, code):
    masker, _ = pause(fleet, CONFIRM)
    with refused(code):
        masker.accept(ServerNote(survivors=[f"s{digit}" for digit in survivors]).pack())


def test_a_device_signs_one_list_and_reveals_one_kind_of_share_for_it(fleet):
    pause(fleet, CONFIRM)
    maskers = {subject: fleet.masker(subject) for subject in fleet.cohort[:6]}

    def tell(subject, **step):
        maskers[subject].accept(ServerNote(**step).pack())
        return DeviceNote.unpack(maskers[subject].reply())

    signed = {subject: tell(subject, survivors=fleet.cohort[:6]) for subject in maskers}
    assert not any(note.shares for note in signed.values())
    with refused("no_keys"):
        tell("s5", survivors=fleet.cohort)
    signatures = {subject: note.signature for subject, note in signed.items()}
    shares = {i: tell(f"s{i}", signatures=signatures).shares for i in range(5)}
    secrets, adverts = shamir.combine(shares), ServerNote.unpack(fleet.sent[DEAL]["s0"]).adverts
    assert len(secrets) == 7 * 32
    assert keys.seed_hash(secrets[:32]) == adverts["s0"].seed_hash
    assert keys.public_key(secrets[-32:]) == adverts["s6"].mask_key
