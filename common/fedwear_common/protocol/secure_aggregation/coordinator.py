"""The server's side of the secure sum."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fedwear_common.errors import Refusal
from fedwear_common.protocol.secure_aggregation import keys, shamir
from fedwear_common.protocol.secure_aggregation.masks import (
    Vector,
    apply_masks,
    pair_masks,
    self_mask,
)
from fedwear_common.protocol.secure_aggregation.notes import (
    KEY_BYTES,
    Advert,
    Invitation,
    Reply,
    Request,
)
from fedwear_common.protocol.secure_aggregation.roster import (
    MIN_COHORT,
    Roster,
    check_cohort,
    threshold,
)


@dataclass
class Answers:
    notes: dict[str, bytes]
    """From each subject that answered without refusing."""
    total: Vector | None
    """The sum of the masked vectors of exactly those of them that were asked to contribute."""


Exchange = Callable[[Mapping[str, bytes], Collection[str]], Answers]
"""Sends each subject its note, and asks those in the collection for a vector."""

_Step = Mapping[str, Mapping[str, Any]]
"""For each subject, the field of its request that asks for one step of one round."""


class TooFewDevices(Exception):
    """The round is lost. If vectors had been `asked` for, devices may have been charged."""

    def __init__(self, answered: int, needed: int, asked: bool) -> None:
        super().__init__(answered, needed, asked)
        self.answered, self.needed, self.asked = answered, needed, asked

    def __str__(self) -> str:
        return f"{self.answered} devices gave a usable answer, and the sum needs {self.needed}"


class Coordinator:
    """Runs rounds of the secure sum. Between them it keeps only the next round's public values."""

    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._prepared: _Round | None = None

    def collect(
        self, cohort: Sequence[str], digest: bytes, exchange: Exchange, upcoming: Sequence[str] = ()
    ) -> tuple[Vector, tuple[str, ...]]:
        """The sum mod 2**64 of the survivors' vectors, and the survivors in the cohort's order.

        Takes two exchanges if the previous call named this cohort as `upcoming`, else four.
        Raises ValueError on a cohort that is too large, repeats a subject or is not enrolled.
        """
        prepared, self._prepared = self._prepared, None  # Whatever happens, it is tried once.
        if len(cohort) < MIN_COHORT:
            raise TooFewDevices(len(cohort), MIN_COHORT, asked=False)
        current = _Round(cohort, self._roster)
        following = _Round(upcoming if len(upcoming) >= MIN_COHORT else (), self._roster)
        if prepared and prepared.cohort == current.cohort and len(prepared.boxes) >= current.needed:
            current = prepared
        else:
            current.take_adverts(_send(exchange, current.invite())[0])
            current.require(current.adverts, asked=False)
            current.take_boxes(_send(exchange, current.deal())[0])
            current.require(current.boxes, asked=False)

        replies, total = _send(exchange, following.invite(), vectors=current.mask())
        # A vector cannot be taken out of the total, so its sender survives even a malformed note.
        survivors = tuple(s for s in cohort if s in replies and s in current.boxes)
        current.require(survivors, asked=True)
        if total is None:
            raise ValueError("the exchange returned contributors without their total")
        following.take_adverts(replies)

        replies, _ = _send(exchange, current.unmask(survivors), following.deal())
        following.take_boxes(replies)
        total = current.remove_masks(total, survivors, replies, digest)
        self._prepared = following
        return total, survivors


def _send(
    exchange: Exchange, *steps: _Step, vectors: _Step | None = None
) -> tuple[dict[str, Reply], Vector | None]:
    """One exchange that carries several steps. A malformed note reads as an empty reply."""
    requests: dict[str, dict[str, Any]] = {}
    for step in (vectors or {}, *steps):
        for subject, fields in step.items():
            requests.setdefault(subject, {}).update(fields)
    notes = {subject: Request(**fields).pack() for subject, fields in requests.items()}
    answers = exchange(notes, tuple(vectors or ()))
    replies = dict.fromkeys(notes.keys() & answers.notes.keys(), Reply())
    for subject in replies:
        with suppress(ValueError):
            replies[subject] = Reply.unpack(answers.notes[subject])
    return replies, answers.total


class _Round:
    """The four steps of one sum. A round without a cohort asks nothing of anyone."""

    def __init__(self, cohort: Sequence[str], roster: Roster) -> None:
        if cohort:
            try:
                check_cohort(cohort, roster)
            except Refusal as refusal:
                raise ValueError(str(refusal)) from None
        self.cohort = tuple(sorted(cohort))
        self.needed = threshold(len(cohort))
        self.adverts: dict[str, Advert] = {}
        self.boxes: dict[str, dict[str, bytes]] = {}  # By dealer, then by recipient.
        self._invitation = Invitation(nonce=os.urandom(KEY_BYTES), cohort=self.cohort)
        self._roster = roster

    def require(self, subjects: Collection[object], asked: bool) -> None:
        if len(subjects) < self.needed:
            raise TooFewDevices(len(subjects), self.needed, asked)

    def invite(self) -> _Step:
        return {subject: {"invitation": self._invitation} for subject in self.cohort}

    def take_adverts(self, replies: Mapping[str, Reply]) -> None:
        sent = {s: advert for s in self.cohort if s in replies and (advert := replies[s].advert)}
        self.adverts = keys.sound_adverts(self._invitation, sent, self._roster)

    def deal(self) -> _Step:
        if len(self.adverts) < self.needed:
            return {}  # Devices would refuse, and with that their part in the round before.
        return {subject: {"adverts": self.adverts} for subject in self.adverts}

    def take_boxes(self, replies: Mapping[str, Reply]) -> None:
        self.boxes = {
            dealer: replies[dealer].boxes
            for dealer in self.deal()
            if dealer in replies and replies[dealer].boxes.keys() == self.adverts.keys() - {dealer}
        }

    def mask(self) -> _Step:
        return {
            subject: {"boxes": {d: sent[subject] for d, sent in self.boxes.items() if d != subject}}
            for subject in self.boxes
        }

    def unmask(self, survivors: Sequence[str]) -> _Step:
        return {subject: {"survivors": survivors} for subject in survivors}

    def remove_masks(
        self, total: Vector, survivors: Sequence[str], replies: Mapping[str, Reply], digest: bytes
    ) -> Vector:
        """Takes off the survivors' self masks, and adds the pair masks that dropouts owed them."""
        mask_keys = {subject: self.adverts[subject].mask_key for subject in survivors}
        masks = []
        for dealer, secret in self._recover(mask_keys.keys(), replies).items():
            if dealer in mask_keys:
                masks.append(self_mask(secret, digest, added=False))
            else:
                masks += pair_masks(dealer, secret, mask_keys, digest)
        return apply_masks(total, masks)

    def _recover(self, survived: Collection[str], replies: Mapping[str, Reply]) -> dict[str, bytes]:
        """Each survivor's seed and each dropout's mask secret, checked against its advert."""
        dealers = sorted(self.boxes)
        shares = [
            (holder, replies[subject].shares)
            for holder, subject in enumerate(self.cohort)
            if subject in replies and len(replies[subject].shares) == KEY_BYTES * len(dealers)
        ]
        self.require(shares, asked=True)
        secrets: dict[str, bytes] = {}
        # The first try succeeds unless shares are wrong. Rotating leaves each holder out in turn.
        for start in range(len(shares)):
            joined = shamir.combine(dict((shares[start:] + shares[:start])[: self.needed]))
            for index, dealer in enumerate(dealers):
                secret = joined[index * KEY_BYTES : (index + 1) * KEY_BYTES]
                advert = self.adverts[dealer]
                if dealer not in secrets and (
                    keys.seed_hash(secret) == advert.seed_hash
                    if dealer in survived
                    else keys.public_key(secret) == advert.mask_key
                ):
                    secrets[dealer] = secret
            if len(secrets) == len(dealers):
                return secrets
        # Which shares are wrong is unknown; only that no threshold of right ones was found.
        raise TooFewDevices(self.needed - 1, self.needed, asked=True)
