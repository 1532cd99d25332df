"""A coordinator that cheats, played by hand against real maskers in this process."""

import numpy as np
import pytest

from fedwear_common.errors import Refusal
from fedwear_common.protocol.secure_aggregation import keys, shamir
from fedwear_common.protocol.secure_aggregation.notes import DeviceNote, KeyRequest, ServerNote
from fedwear_common.protocol.secure_aggregation.roster import MAX_COHORT, quorum, sign, threshold

SURPLUS = ((7, b"7" * 32), (6, b"6" * 32))


class Cheat:
    """Sends any device any note, and always reuses one key request."""

    def __init__(self, fleet, needed=5):
        self.fleet, self.everyone = fleet, tuple(fleet.subjects)
        self.request = KeyRequest(nonce=bytes(32), cohort=self.everyone, threshold=needed)

    def tell(self, subject, *, digest=None, colluders=0, **step):
        masker = self.fleet.masker(subject)
        try:
            masker.accept(ServerNote(**step).pack())
            if "boxes" in step:
                mask = masker.take_mask(
                    self.everyone, digest or self.fleet.digest, 0, SURPLUS, colluders
                )
                mask(np.zeros(3, np.uint64))
            return DeviceNote.unpack(masker.reply())
        finally:
            self.fleet.states[subject] = masker.state

    def adverts(self, subjects):
        return {s: self.tell(s, key_request=self.request).advert for s in subjects}

    def deal(self, subjects, adverts):
        return {s: self.tell(s, adverts=adverts).boxes for s in subjects}

    def mask(self, subject, boxes, **terms):
        own = {dealer: sent[subject] for dealer, sent in boxes.items() if dealer != subject}
        return self.tell(subject, boxes=own, **terms)

    def up_to_masking(self, **terms):
        adverts = self.adverts(self.everyone)
        boxes = self.deal(self.everyone, adverts)
        for subject in self.everyone:
            self.mask(subject, boxes, **terms)
        return adverts

    def confirm(self, subjects, survivors):
        return {s: self.tell(s, survivors=survivors).signature for s in subjects}


@pytest.fixture
def cheat(make_fleet):
    return Cheat(make_fleet(7))


def test_a_victim_masks_with_no_peer_whose_secret_an_earlier_run_gave_away(cheat):
    victim, exposed = "s0", "s6"
    first = cheat.adverts(cheat.everyone)
    # The victim is held back before dealing, while the others finish a run without the exposed.
    dealers = cheat.everyone[1:]
    boxes = cheat.deal(dealers, first)
    for subject in dealers[:5]:
        cheat.mask(subject, boxes)
    signatures = cheat.confirm(dealers[:5], dealers[:5])
    shares = {i: cheat.tell(f"s{i}", signatures=signatures).shares[-32:] for i in range(1, 6)}
    assert keys.public_key(shamir.combine(shares)) == first[exposed].mask_key

    # Old adverts are validly signed for the reused request, so the victim deals among the mixture.
    second = cheat.adverts(cheat.everyone[1:5])
    mixed = first | second
    fresh = cheat.deal([victim, *second], mixed)
    with pytest.raises(Refusal, match="do not open"):
        cheat.mask(victim, fresh | {exposed: boxes[exposed]})


def test_devices_that_saw_different_advert_lists_exchange_no_shares(cheat):
    adverts = cheat.adverts(cheat.everyone)
    shorter = {subject: adverts[subject] for subject in cheat.everyone[:6]}
    boxes = cheat.deal(["s0"], shorter) | cheat.deal(cheat.everyone[1:6], adverts)
    with pytest.raises(Refusal, match="do not open"):
        cheat.mask("s0", boxes)


@pytest.mark.parametrize("split", [2, 3, 4])
def test_split_survivor_lists_yield_shares_for_at_most_one_of_them(cheat, split):
    cheat.up_to_masking()
    lists = {
        s: cheat.everyone[: 7 if index >= split else 6] for index, s in enumerate(cheat.everyone)
    }
    signatures = {s: cheat.tell(s, survivors=own).signature for s, own in lists.items()}
    answered = set()
    for subject, own in lists.items():
        state = cheat.fleet.states[subject]
        for signers in [s for s in own if lists[s] == own], own:
            cheat.fleet.states[subject] = state
            try:
                cheat.tell(subject, signatures={s: signatures[s] for s in signers})
            except Refusal:
                continue
            answered.add(own)
    assert answered == ({cheat.everyone} if split == 2 else set())


def test_signatures_of_another_run_or_instruction_do_not_count(cheat):
    cheat.up_to_masking()
    earlier = cheat.confirm(cheat.everyone, cheat.everyone)
    boxes = cheat.deal(cheat.everyone, cheat.adverts(cheat.everyone))
    for subject in cheat.everyone:
        cheat.mask(subject, boxes, digest=b"another" if subject == "s1" else None)
    current = cheat.confirm(cheat.everyone, cheat.everyone)
    for subject, signatures in ("s0", earlier), ("s1", current):
        with pytest.raises(Refusal, match="did not sign"):
            cheat.tell(subject, signatures=signatures)


@pytest.mark.parametrize(("survivors", "revealed"), [(7, b"76"), (6, b"6"), (5, b"")])
def test_noise_is_revealed_only_for_the_number_of_survivors_that_was_signed(
    cheat, survivors, revealed
):
    cheat.up_to_masking()
    listed = cheat.everyone[:survivors]
    signed = {subject: cheat.tell(subject, survivors=listed) for subject in listed}
    assert not any(note.noise_seeds for note in signed.values())
    note = cheat.tell("s0", signatures={s: each.signature for s, each in signed.items()})
    assert bytes(seed[0] for seed in note.noise_seeds) == revealed


def test_calling_a_dropout_a_survivor_reveals_nothing_of_its_pair_masks(cheat):
    """So the server cannot have surplus noise removed from a sum that lacks that device's share."""
    adverts = cheat.adverts(cheat.everyone)
    boxes, present = cheat.deal(cheat.everyone, adverts), cheat.everyone[:6]
    for subject in present:
        cheat.mask(subject, boxes)
    signatures = cheat.confirm(present, cheat.everyone)
    shares = {i: cheat.tell(f"s{i}", signatures=signatures).shares[-32:] for i in range(5)}
    secret = shamir.combine(shares)
    assert keys.seed_hash(secret) == adverts["s6"].seed_hash
    assert keys.public_key(secret) != adverts["s6"].mask_key


def test_keys_with_too_low_a_threshold_for_the_colluders_mask_nothing(cheat):
    boxes = cheat.deal(cheat.everyone, cheat.adverts(cheat.everyone))
    with pytest.raises(Refusal, match="too low for 4 colluders"):
        cheat.mask("s0", boxes, colluders=4)


@pytest.mark.parametrize("honest", ["s0", "s1"])
def test_peers_that_are_told_of_no_colluders_still_need_the_victims_quorum(make_fleet, honest):
    """With one honest signer each, two lists would give away both peers' mask secrets."""
    cheat, colluders = Cheat(make_fleet(7), quorum(7, 4)), ("s3", "s4", "s5", "s6")
    adverts = cheat.adverts(cheat.everyone)
    boxes = cheat.deal(cheat.everyone, adverts)
    cheat.mask("s2", boxes, colluders=4)
    cheat.mask(honest, boxes, digest=b"local trust")
    listed, run = (honest, "s2", *colluders), keys.adverts_hash(cheat.request, adverts)
    statement = keys.survivors_statement(run, b"local trust", listed)
    signatures = {s: sign(cheat.fleet.identities[s], statement) for s in colluders}
    signatures |= cheat.confirm([honest], listed)
    assert len(signatures) == threshold(7)
    with pytest.raises(Refusal, match="6 needed"):
        cheat.tell(honest, signatures=signatures)


@pytest.mark.parametrize("needed", [4, 8])
def test_a_threshold_that_is_too_low_or_impossible_gets_no_keys(make_fleet, needed):
    with pytest.raises(Refusal, match="threshold"):
        Cheat(make_fleet(7), needed).adverts(["s0"])


def test_two_quorums_always_share_an_honest_device():
    for size in range(3, MAX_COHORT + 1):
        for colluders in range(threshold(size)):
            assert colluders < 2 * quorum(size, colluders) - size <= size
        assert quorum(size, 1) == threshold(size)
