"""The server's side of secure aggregation among peers."""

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
    DeviceNote,
    KeyRequest,
    ServerNote,
)
from fedwear_common.protocol.secure_aggregation.roster import (
    MIN_COHORT,
    Roster,
    check_cohort,
    is_signed,
    quorum,
)


@dataclass
class ExchangeResult:
    """What came back from one exchange.

    Attributes:
        notes: The note of each subject that answered without refusing.
        total: The sum of the masked vectors of those of them that were asked to contribute.
    """

    notes: dict[str, bytes]
    total: Vector | None


@dataclass(frozen=True)
class UnmaskedSum:
    """The result of a round.

    Attributes:
        total: The sum mod 2**64 of the survivors' vectors, of shape (dimension,).
        survivors: Those whose vectors are in it, in the cohort's order.
        noise_seeds: The seeds of surplus noise that each survivor revealed, if it did.
    """

    total: Vector
    survivors: tuple[str, ...]
    noise_seeds: Mapping[str, tuple[bytes, ...]]


Exchange = Callable[[Mapping[str, bytes], Collection[str]], ExchangeResult]
"""Sends each subject its note, and asks those in the collection for a vector."""

_Step = Mapping[str, Mapping[str, Any]]
"""Holds, for each subject, the field of its note that asks for one step of one round."""

_Replies = Mapping[str, DeviceNote]


class TooFewDevices(Exception):
    """The round is lost, because too few devices took one of its steps."""

    def __init__(self, answered: int, needed: int) -> None:
        super().__init__(answered, needed)
        self.answered, self.needed = answered, needed

    def __str__(self) -> str:
        return f"{self.answered} devices gave a usable answer, and the sum needs {self.needed}"


class Coordinator:
    """Runs rounds of double masking. Between them it keeps only the next round's public values."""

    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._prepared: _Round | None = None

    def collect(
        self,
        cohort: Sequence[str],
        digest: bytes,
        exchange: Exchange,
        upcoming: Sequence[str] = (),
        minimum: int = 0,
        colluders: int = 0,
    ) -> UnmaskedSum:
        """Runs one round. It takes three exchanges, or five if its keys were not prepared.

        It takes one fewer when no dropout can be tolerated, since devices then sign as they mask.

        Args:
            cohort: The subjects to ask.
            digest: The hash of the instruction that `exchange` sends to contributors.
            exchange: Carries one note to each subject and back.
            upcoming: The likely next cohort, whose keys ride on this round's last two exchanges.
            minimum: The fewest survivors that devices accept, if that is above the threshold.
            colluders: How many devices the threshold allows for, in this round and the next.

        Raises:
            TooFewDevices: The round is lost.
            ValueError: A cohort is too large, repeats a subject or is not enrolled.
        """
        prepared, self._prepared = self._prepared, None  # Whatever happens, it is tried once.
        _require(cohort, MIN_COHORT)
        current = _Round(cohort, self._roster, colluders)
        following = _Round(upcoming if len(upcoming) >= MIN_COHORT else (), self._roster, colluders)
        minimum = max(minimum, current.needed)
        if prepared and prepared.serves(current) and len(prepared.boxes) >= minimum:
            current = prepared
        else:
            current.take_adverts(_send(exchange, current.request_keys())[0])
            _require(current.adverts, minimum)
            current.take_boxes(_send(exchange, current.deal())[0])
            _require(current.boxes, minimum)

        signs_at_once = len(current.boxes) == minimum
        riding = following.request_keys() if signs_at_once else {}
        replies, total = _send(exchange, riding, vectors=current.mask())
        # A vector cannot be taken out of the total, so its sender survives even a malformed note.
        survivors = tuple(s for s in cohort if s in replies and s in current.boxes)
        _require(survivors, minimum)
        if total is None:
            raise ValueError("the exchange returned contributors without their total")
        if not signs_at_once:
            confirm = {subject: {"survivors": survivors} for subject in survivors}
            replies, _ = _send(exchange, confirm, following.request_keys())
        following.take_adverts(replies)
        signatures = current.signatures(survivors, digest, replies)
        _require(signatures, minimum)

        enough = dict([*signatures.items()][:minimum])
        unmask = {subject: {"signatures": enough} for subject in signatures}
        replies, _ = _send(exchange, unmask, following.deal())
        following.take_boxes(replies)
        total = current.remove_masks(total, survivors, replies, digest)
        self._prepared = following
        seeds = {s: replies[s].noise_seeds for s in signatures if s in replies}
        return UnmaskedSum(total, survivors, seeds)


def _require(subjects: Collection[object], needed: int) -> None:
    if len(subjects) < needed:
        raise TooFewDevices(len(subjects), needed)


def _send(
    exchange: Exchange, *steps: _Step, vectors: _Step | None = None
) -> tuple[_Replies, Vector | None]:
    """Carries several steps in one exchange. A malformed note reads as an empty reply."""
    fields: dict[str, dict[str, Any]] = {}
    for step in (vectors or {}, *steps):
        for subject, field in step.items():
            fields.setdefault(subject, {}).update(field)
    notes, last, packed = {}, None, b""
    for subject, note in fields.items():
        if note != last:  # Most steps send everyone the same note.
            last, packed = note, ServerNote(**note).pack()
        notes[subject] = packed
    result = exchange(notes, tuple(vectors or ()))
    replies = dict.fromkeys(notes.keys() & result.notes.keys(), DeviceNote())
    for subject in replies:
        with suppress(ValueError):
            replies[subject] = DeviceNote.unpack(result.notes[subject])
    return replies, result.total


class _Round:
    """Holds the public values of one sum. A round without a cohort asks nothing of anyone."""

    def __init__(self, cohort: Sequence[str], roster: Roster, colluders: int) -> None:
        if cohort:
            try:
                check_cohort(cohort, roster)
            except Refusal as refusal:
                raise ValueError(str(refusal)) from None
        self.cohort = tuple(sorted(cohort))
        self.needed = min(quorum(len(cohort), colluders), len(cohort))
        self.adverts: dict[str, Advert] = {}
        self.boxes: dict[str, dict[str, bytes]] = {}  # By dealer, then by recipient.
        self._request = KeyRequest(
            nonce=os.urandom(KEY_BYTES), cohort=self.cohort, threshold=self.needed
        )
        self._roster = roster

    def serves(self, other: "_Round") -> bool:
        return (self.cohort, self.needed) == (other.cohort, other.needed)

    def request_keys(self) -> _Step:
        return {subject: {"key_request": self._request} for subject in self.cohort}

    def take_adverts(self, replies: _Replies) -> None:
        sent = {s: advert for s in self.cohort if s in replies and (advert := replies[s].advert)}
        self.adverts = keys.sound_adverts(self._request, sent, self._roster)

    def deal(self) -> _Step:
        if len(self.adverts) < self.needed:
            return {}  # Devices would refuse, and with that their part in the round before.
        return {subject: {"adverts": self.adverts} for subject in self.adverts}

    def take_boxes(self, replies: _Replies) -> None:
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

    def signatures(
        self, survivors: Sequence[str], digest: bytes, replies: _Replies
    ) -> dict[str, bytes]:
        """Returns the sound signatures of the survivor list. Devices would refuse any other."""
        adverts_hash = keys.adverts_hash(self._request, self.adverts)
        statement = keys.survivors_statement(adverts_hash, digest, survivors)
        return {
            subject: signature
            for subject in survivors
            if subject in replies
            and (signature := replies[subject].signature)
            and is_signed(self._roster[subject], statement, signature)
        }

    def remove_masks(
        self, total: Vector, survivors: Sequence[str], replies: _Replies, digest: bytes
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

    def _recover(self, survived: Collection[str], replies: _Replies) -> dict[str, bytes]:
        """Returns each survivor's seed and each dropout's mask secret, checked by its advert."""
        dealers = sorted(self.boxes)
        shares = [
            (holder, replies[subject].shares)
            for holder, subject in enumerate(self.cohort)
            if subject in replies and len(replies[subject].shares) == KEY_BYTES * len(dealers)
        ]
        _require(shares, self.needed)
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
        raise TooFewDevices(self.needed - 1, self.needed)
