import itertools
import os
from collections.abc import Mapping

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedwear_common.errors import Refusal
from fedwear_common.protocol.secure_aggregation import keys, shamir
from fedwear_common.protocol.secure_aggregation.coordinator import Coordinator, TooFewDevices
from fedwear_common.protocol.secure_aggregation.masks import apply_masks, pair_masks, self_mask
from fedwear_common.protocol.secure_aggregation.notes import DeviceNote, ServerNote
from fedwear_common.protocol.secure_aggregation.roster import threshold

ADVERTISE, DEAL, MASK, CONFIRM, UNMASK = range(5)


def checked(fleet, cohort=None, upcoming=()):
    """The survivors of a round, whose result must be their plain sum."""
    total, survivors = fleet.collect(cohort, upcoming)
    assert total.dtype == np.uint64
    assert total.tolist() == fleet.plain_sum(survivors)
    return set(survivors)


def rewritten(**changes):
    def rewrite(note):
        reply = DeviceNote.unpack(note)
        return reply.replace(
            **{k: change(getattr(reply, k)) for k, change in changes.items()}
        ).pack()

    return rewrite


def test_every_dropout_pattern_of_four_gives_the_sum_or_stops_at_the_threshold(make_fleet):
    for stops in itertools.combinations_with_replacement(range(6), 4):
        fleet = make_fleet(4)
        stop = dict(zip(fleet.subjects, stops, strict=True))
        fleet.faults = {(step, subject): "lost" for subject, step in stop.items()}
        # Three dealers can lose nobody, so they sign as they mask.
        exchanges = 5 if min(stops) > DEAL else 4
        left = [{subject for subject in stop if stop[subject] > step} for step in range(exchanges)]
        if len(left[-1]) >= 3:
            assert checked(fleet) == left[MASK]
            assert len(fleet.sent) == exchanges
            continue
        with pytest.raises(TooFewDevices) as lost:
            fleet.collect()
        step = next(step for step in range(exchanges) if len(left[step]) < 3)
        assert (lost.value.answered, lost.value.needed) == (len(left[step]), 3)
        assert len(fleet.sent) == step + 1


def test_a_sum_that_needs_everyone_takes_two_exchanges_or_reveals_no_share(make_fleet):
    fleet = make_fleet(7)
    fleet.minimum = 7
    for _ in range(2):
        assert checked(fleet, upcoming=fleet.subjects) == set(fleet.subjects)
    assert len(fleet.sent) == 4 + 2
    fleet.faults = {(6, "s0"): "lost"}
    with pytest.raises(TooFewDevices, match="needs 7"):
        fleet.collect()
    assert not any(DeviceNote.unpack(note).shares for note in fleet.heard[-1].values())


@given(st.integers(3, 19), st.data())
def test_the_most_dropouts_allowed_at_any_steps_leave_the_plain_sum(make_fleet, size, data):
    fleet = make_fleet(size)
    for subject in data.draw(st.permutations(fleet.subjects))[threshold(size) :]:
        fleet.faults[data.draw(st.integers(0, 4)), subject] = data.draw(
            st.sampled_from(["silent", "lost"])
        )
    assert checked(fleet) == set(fleet.subjects) - {s for at, s in fleet.faults if at <= MASK}


COHORTS = st.lists(st.sampled_from([f"s{i}" for i in range(9)]), min_size=3, unique=True)
FAULTS = st.dictionaries(
    st.tuples(st.integers(0, 17), st.sampled_from([f"s{i}" for i in range(9)])),
    st.sampled_from(["silent", "lost", "restart", lambda note: note[:-1]]),
    max_size=16,
)
SURPRISES = st.sampled_from([None, None, None, "wrong guess", "new server"])


@settings(max_examples=100)
@given(st.lists(st.tuples(COHORTS, SURPRISES), min_size=3, max_size=5), FAULTS)
def test_pipelined_rounds_give_the_plain_sum_unless_too_many_fail(make_fleet, rounds, faults):
    fleet = make_fleet(9)
    fleet.faults = faults
    for (cohort, surprise), (upcoming, _) in itertools.pairwise([*rounds, rounds[0]]):
        if surprise == "new server":
            fleet.coordinator = Coordinator(fleet.roster)
        # A fault spoils the keys that its device holds, and so the keys that ride on them.
        start = len(fleet.sent) - 5
        try:
            survivors = checked(fleet, cohort, cohort if surprise == "wrong guess" else upcoming)
        except TooFewDevices:
            survivors = None
        sound = set(cohort) - {s for at, s in faults if start <= at < len(fleet.sent)}
        if survivors is None:
            assert len(sound) < threshold(len(cohort))
        else:
            assert sound <= survivors <= set(cohort)
            assert len(survivors) >= threshold(len(cohort))
    assert {code for _, code in fleet.refusals} <= {"no_keys"}
    fleet.faults, fleet.coordinator = {}, Coordinator(fleet.roster)
    assert checked(fleet) == set(fleet.subjects)


def test_a_steady_round_takes_three_exchanges_as_cohorts_change(make_fleet):
    fleet = make_fleet(9)
    cohorts = [fleet.subjects[:4], fleet.subjects[2:8], fleet.subjects[:4:-1], fleet.subjects, []]
    for done, (cohort, upcoming) in enumerate(itertools.pairwise(cohorts)):
        assert checked(fleet, cohort, sorted(upcoming)) == set(cohort)
        assert len(fleet.sent) == 5 + 3 * done


def test_a_restarted_device_misses_one_round(make_fleet):
    fleet = make_fleet(4)
    fleet.faults = {(5, "s0"): "restart"}
    present = ["s0" in checked(fleet, upcoming=fleet.subjects) for _ in range(4)]
    assert present == [True, False, True, True]
    assert fleet.refusals == [("s0", "no_keys")]
    assert len(fleet.sent) == 5 + 3 * 3


def test_a_failed_preparation_spares_the_round_it_rides_on(make_fleet):
    fleet = make_fleet(5)
    fleet.faults = {(MASK, "s4"): "silent"}
    assert checked(fleet, ["s0", "s1", "s2"], ["s2", "s3", "s4"]) == {"s0", "s1", "s2"}
    assert checked(fleet, ["s2", "s3", "s4"]) == {"s2", "s3", "s4"}
    assert len(fleet.sent) == 8


def test_the_largest_cohort_sums_at_the_threshold(make_fleet):
    fleet = make_fleet(256, length=3)
    steps = [ADVERTISE] * 50 + [DEAL] * 15 + [MASK] * 10 + [CONFIRM] * 5 + [UNMASK] * 5
    fleet.faults = dict.fromkeys(zip(steps, fleet.subjects, strict=False), "silent")
    assert checked(fleet) == set(fleet.subjects[75:])
    assert len(fleet.heard[UNMASK]) == threshold(256)


def test_the_roster_is_never_iterated_and_state_does_not_grow(make_fleet):
    class Lazy(Mapping):
        __iter__ = __len__ = None

        def __getitem__(self, subject):
            return enrolled[subject]

    fleet = make_fleet(4)
    enrolled, fleet.roster = fleet.roster, Lazy()
    fleet.coordinator = Coordinator(fleet.roster)
    sizes = set()
    for _ in range(5):
        checked(fleet, upcoming=fleet.subjects)
        sizes.add(len(fleet.states["s0"]))
    assert len(sizes) == 1


def test_below_the_threshold_no_share_is_asked_for(make_fleet):
    fleet = make_fleet(7)
    fleet.faults = {(MASK, subject): "lost" for subject in fleet.subjects[:3]}
    with pytest.raises(TooFewDevices, match=r"4 devices .* needs 5"):
        fleet.collect()
    assert len(fleet.sent) == 3
    assert not any(
        DeviceNote.unpack(note).shares for notes in fleet.heard for note in notes.values()
    )
    assert all((fleet.masked[s] != fleet.plain[s]).all() for s in fleet.subjects)


def test_a_recovered_mask_secret_opens_neither_a_late_vector_nor_a_box(make_fleet):
    fleet = make_fleet(4)
    fleet.faults = {(MASK, "s0"): "lost"}
    checked(fleet)
    shares = {i: DeviceNote.unpack(fleet.heard[UNMASK][f"s{i}"]).shares[:32] for i in (1, 2, 3)}
    secret = shamir.combine(shares)
    dealing = ServerNote.unpack(fleet.sent[DEAL]["s0"])
    own = dealing.adverts.pop("s0")
    assert keys.public_key(secret) == own.mask_key != own.channel_key

    mask_keys = {peer: advert.mask_key for peer, advert in dealing.adverts.items()}
    masks = pair_masks("s0", secret, mask_keys, fleet.digest)
    assert (apply_masks(fleet.plain["s0"], masks) != fleet.masked["s0"]).all()

    assert not any(share in fleet.heard[DEAL]["s0"] for share in shares.values())
    asked = ServerNote.unpack(fleet.sent[ADVERTISE]["s0"]).key_request
    run = keys.adverts_hash(asked, dealing.adverts | {"s0": own})
    peer = dealing.adverts["s1"]
    for key in keys.agree(secret, {"a": peer.channel_key, "b": peer.mask_key}, "box", run).values():
        with pytest.raises(Refusal):
            keys.unseal(key, "s0", DeviceNote.unpack(fleet.heard[DEAL]["s0"]).boxes["s1"])


def test_no_key_or_mask_repeats_after_an_abort(make_fleet):
    fleet = make_fleet(3)
    fleet.faults = {(MASK, "s0"): "lost"}
    with pytest.raises(TooFewDevices):
        fleet.collect(upcoming=fleet.subjects)
    aborted = fleet.masked["s1"] - fleet.plain["s1"]
    checked(fleet)
    assert (fleet.masked["s1"] - fleet.plain["s1"] != aborted).all()
    replies = [DeviceNote.unpack(note) for notes in fleet.heard for note in notes.values()]
    public = [key for reply in replies if reply.advert for _, key in reply.advert]
    assert len(set(public)) == len(public) == 4 * (3 + 2 + 3)


def test_keys_prepared_before_a_failed_exchange_are_not_tried_again(make_fleet):
    def broken(notes, contributors):
        raise ConnectionError

    fleet = make_fleet(3)
    checked(fleet, upcoming=fleet.subjects)
    with pytest.raises(ConnectionError):
        fleet.coordinator.collect(fleet.subjects, fleet.digest, broken)
    checked(fleet)
    assert len(fleet.sent) == 8


def test_different_instructions_yield_nothing_usable(make_fleet):
    fleet = make_fleet(4, length=4096)
    fleet.digests = {"s0": b"another instruction"}  # It signs in vain, and the others suffice.
    total, survivors = fleet.collect()
    # The server knows what it sent and learns the seeds, so it can put the self masks right.
    shares = {i: DeviceNote.unpack(fleet.heard[UNMASK][f"s{i}"]).shares[:32] for i in (1, 2, 3)}
    seed = shamir.combine(shares)
    undo = self_mask(seed, fleet.digest, added=True)
    total = apply_masks(total, [undo, self_mask(seed, fleet.digests["s0"], added=False)])
    error = total - np.array(fleet.plain_sum(survivors), np.uint64)
    assert error.all()
    assert np.unpackbits(error.view(np.uint8)).mean() == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("step", range(5))
@pytest.mark.parametrize("note", [b"", b"\xc1", b"\x90", b"\x80", b"\x81\xa6advert\x01"])
def test_a_malformed_note_is_a_dropout_unless_its_vector_is_in_the_total(make_fleet, step, note):
    fleet = make_fleet(4)
    fleet.faults = {(step, "s0"): lambda _: note}
    assert ("s0" in checked(fleet)) == (step >= MASK)


@given(st.integers(0, 4), st.integers(0, 10_000), st.integers(1, 255))
def test_one_changed_byte_never_gives_a_wrong_sum(make_fleet, step, position, flip):
    def damage(note):
        damaged = bytearray(note)
        damaged[position % len(note)] ^= flip
        return bytes(damaged)

    fleet = make_fleet(4)
    fleet.faults = {(step, "s0"): damage}
    assert len(checked(fleet, upcoming=fleet.subjects)) >= 3


@pytest.mark.parametrize("flaw", ["small order", "repeated key", "replay", "a peer's"])
def test_an_unsound_advert_costs_only_its_sender(make_fleet, flaw):
    def flawed(note):
        if flaw in ("replay", "a peer's"):
            return fleet.heard[ADVERTISE]["s3"] if flaw == "replay" else fresh[0]
        advert = DeviceNote.unpack(note).advert
        key = bytes(32) if flaw == "small order" else advert.channel_key
        public = advert.channel_key, key, advert.seed_hash
        key_request = ServerNote.unpack(fleet.sent[-1]["s3"]).key_request
        return DeviceNote(
            advert=keys.sign_advert(key_request, "s3", fleet.identities["s3"], public)
        ).pack()

    fleet, fresh = make_fleet(4), []
    checked(fleet)
    fleet.faults = {(5, "s0"): lambda note: fresh.append(note) or note, (5, "s3"): flawed}
    assert checked(fleet) == {"s0", "s1", "s2"}
    assert fleet.refusals == []


def test_boxes_that_do_not_open_stop_the_round_before_any_vector(make_fleet):
    fleet = make_fleet(4)
    garble = rewritten(boxes=lambda boxes: {p: os.urandom(len(box)) for p, box in boxes.items()})
    fleet.faults = {(DEAL, "s0"): garble}
    with pytest.raises(TooFewDevices):
        fleet.collect()
    assert fleet.refusals == [(subject, "protocol") for subject in ("s1", "s2", "s3")]
    assert fleet.masked.keys() == {"s0"}


@pytest.mark.parametrize("wrong", range(6))
def test_wrong_shares_are_left_out_or_stop_the_round(make_fleet, wrong):
    fleet = make_fleet(7)
    garble = rewritten(shares=lambda shares: os.urandom(len(shares)))
    fleet.faults = {(MASK, "s6"): "lost", (UNMASK, f"s{wrong}"): garble}
    assert len(checked(fleet)) == 6

    fleet.faults = {(5 + at, s): fault for (at, s), fault in fleet.faults.items()}
    fleet.faults[5 + UNMASK, f"s{(wrong + 1) % 6}"] = "silent"
    with pytest.raises(TooFewDevices):
        fleet.collect()


def test_impossible_cohorts_are_rejected_before_anything_is_sent(make_fleet):
    fleet = make_fleet(257)
    for cohort in (fleet.subjects, ["s0", "s1", "s1"], ["s0", "s1", "stranger"]):
        with pytest.raises(ValueError, match=r"at most 256|not on the roster"):
            fleet.collect(cohort)
        with pytest.raises(ValueError, match=r"at most 256|not on the roster"):
            fleet.collect(["s0", "s1", "s2"], upcoming=cohort)
    with pytest.raises(TooFewDevices) as lost:
        fleet.collect(["s0", "s1"])
    assert (lost.value.answered, lost.value.needed) == (2, 3)
    assert fleet.sent == []
