"""The server's side of secure aggregation with a helper. Its cost is linear in the cohort."""

import hashlib
import os
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from functools import cache
from math import ceil

import numpy as np

from fedwear_common.protocol.instruction import Instruction
from fedwear_common.protocol.messages import Request, Response
from fedwear_common.protocol.secure_aggregation.coordinator import TooFewDevices
from fedwear_common.protocol.secure_aggregation.enrolment import Certificate, certify
from fedwear_common.protocol.secure_aggregation.helper import (
    Helper,
    HelperAnswer,
    HelperQuery,
    HelperRefusal,
)
from fedwear_common.protocol.secure_aggregation.keys import derive
from fedwear_common.protocol.secure_aggregation.masks import Vector
from fedwear_common.protocol.secure_aggregation.roster import (
    MIN_COHORT,
    Roster,
    new_identity,
    public_identity,
    threshold,
)
from fedwear_common.protocol.secure_aggregation.round_records import MemoryRecord
from fedwear_common.protocol.secure_aggregation.sealing import (
    SealedSeed,
    helper_public_key,
    new_helper_key,
)
from fedwear_common.record import Record
from fedwear_server.aggregation.responses import Inbox

_REFUSALS: dict[HelperRefusal, str] = {
    "malformed": "could not read the query",
    "too_few": "found too few devices",
    "not_enrolled": "did not accept a device's certificate; it may trust another enrolment key",
    "bad_seed": "could not open a seed; a device may have pinned another helper's key",
    "answered": "has already answered for other devices in this round",
    "record": "could not use its record of rounds",
}
# Shares of noise that are sized for this part of a cohort add up to 2.6% more than is needed.
_PRIVATE_ATTENDANCE = 0.95


def usual_minimum(size: int, private: bool) -> int:
    """Returns how many of `size` devices a round needs, where nearly all are expected to answer."""
    return max(ceil(_PRIVATE_ATTENDANCE * size) if private else threshold(size), MIN_COHORT)


@dataclass(frozen=True)
class HelperLink:
    """How the server reaches the helper.

    Attributes:
        ask: Carries a packed query to the helper, and returns its answer or raises OSError.
        certificate: Returns an enrolled device's certificate.
        run: A random identifier that is stored with the run. With it, an instruction belongs to the
            same round after a crash. Without it, every round gets a new identifier.
    """

    ask: Callable[[bytes], bytes]
    certificate: Callable[[str], Certificate]
    run: bytes | None = None

    def round_id(self, instruction: Instruction) -> bytes:
        """Returns the identifier of the round in which this instruction is asked."""
        return derive(self.run, "round", instruction.digest()) if self.run else os.urandom(32)


def local_helper(roster: Roster) -> tuple[HelperLink, bytes]:
    """Starts a helper in this process, for a simulation.

    Returns:
        The server's link to it, and the public key that the devices are to pin.
    """
    secret, enrolment = new_helper_key(), new_identity()
    helper = Helper(secret, public_identity(enrolment), MemoryRecord())
    certificate = cache(lambda name: certify(enrolment, name, roster[name]))
    return HelperLink(helper.answer, certificate), helper_public_key(secret)


class _SavedSum(Record):
    digest: bytes
    total: bytes
    seeds: dict[str, SealedSeed]
    segments: dict[str, int]


class HelperSum:
    """One round's masked vectors, added up as they arrive. Devices need not be online together.

    Attributes:
        cohort: Those whom the round was planned for. Another enrolled device may take an
            absent one's place, unless the round needs everyone.
        round: The round's identifier.
        minimum: The fewest answers for which the helper gives the sum of the masks.
    """

    def __init__(self, instruction: Instruction, roster: Roster, inbox: Inbox) -> None:
        self._inbox, self._roster = inbox, roster
        self._terms = instruction.helper_terms(hashlib.sha256(inbox.packed).digest())
        self.cohort = instruction.cohort
        self.round, self.minimum = self._terms.round, self._terms.minimum
        everyone = self.minimum == len(self.cohort)
        self._admitted: Container[str] = set(self.cohort) if everyone else roster
        self._total = np.zeros(self._terms.dimension, np.uint64)
        self._seeds: dict[str, SealedSeed] = {}

    @property
    def subjects(self) -> tuple[str, ...]:
        """Those whose vectors are in the sum so far."""
        return tuple(sorted(self._seeds))

    def request(self, subjects: Iterable[str]) -> Request:
        """Returns the request for those of these subjects that have yet to answer."""
        missing = dict.fromkeys((s for s in subjects if s not in self._seeds), b"")
        return self._inbox.request(missing, missing)

    def add(self, response: Response) -> bool:
        """Adds a response's vectors, and returns whether it fits the round.

        One that repeats a subject, or whose seeds the helper would refuse, is left out whole: a
        vector cannot be taken out again.
        """
        named = response.notes.keys() | response.refusals
        fresh = all(s not in self._seeds and s in self._admitted for s in named)
        if not fresh or len(self._seeds) + len(response.notes) > len(self.cohort):
            return False
        try:
            seeds = {subject: SealedSeed.unpack(note) for subject, note in response.notes.items()}
        except ValueError:
            return False
        signed = all(seed.verify(self._terms, s, self._roster[s]) for s, seed in seeds.items())
        if not (signed and self._inbox.accept(response, contributors=named)):
            return False
        if seeds:
            self._seeds |= seeds
            self._total += response.words
        return True

    def save(self) -> bytes:
        """Returns the sum so far. It is masked, and so shows only who has answered."""
        return _SavedSum(
            digest=self._terms.digest,
            total=self._total.astype("<u8", copy=False).tobytes(),
            seeds=self._seeds,
            segments=self._inbox.segments,
        ).pack()

    def restore(self, packed: bytes) -> None:
        """Goes on from what `save` returned. Raises ValueError if that is not of this round."""
        saved = _SavedSum.unpack(packed)
        if saved.digest != self._terms.digest or len(saved.total) != self._total.nbytes:
            raise ValueError("it belongs to another round")
        self._total, self._seeds = np.frombuffer(saved.total, "<u8").copy(), dict(saved.seeds)
        self._inbox.segments |= saved.segments
        self._inbox.note_asked(saved.seeds)

    def unmask(self, helper: HelperLink) -> Vector:
        """Asks the helper for the sum of the masks, and returns the sum of the vectors.

        Raises:
            TooFewDevices: Fewer than the minimum have answered. The helper is not asked.
            ValueError: The helper cannot be reached, refuses, or gives a malformed answer.
        """
        if len(self._seeds) < self.minimum:
            raise TooFewDevices(len(self._seeds), self.minimum)
        seeds = tuple((helper.certificate(name), seed) for name, seed in self._seeds.items())
        query = HelperQuery(terms=self._terms, seeds=seeds).pack()
        try:
            answer = HelperAnswer.unpack(helper.ask(query))
        except OSError as error:
            raise ValueError(f"the helper cannot be reached ({error})") from error
        except ValueError:
            answer = HelperAnswer()
        if answer.refusal:
            raise ValueError(f"the helper {_REFUSALS[answer.refusal]}")
        if len(answer.total) != self._total.nbytes:
            raise ValueError("the helper's answer is malformed")
        total: Vector = self._total - np.frombuffer(answer.total, "<u8")
        return total
