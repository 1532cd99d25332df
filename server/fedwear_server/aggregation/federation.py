"""The one primitive: send an instruction to a cohort, and get back the sum of its vectors."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fedwear_common.errors import RefusalCode
from fedwear_common.privacy.mechanism import MAX_SEGMENTS, Mechanism
from fedwear_common.protocol.instruction import Instruction
from fedwear_common.protocol.messages import Link, Request, Response, combine
from fedwear_common.protocol.secure_aggregation.coordinator import (
    Answers,
    Coordinator,
    TooFewDevices,
)
from fedwear_common.protocol.secure_aggregation.roster import Roster, threshold

MEANINGS: dict[RefusalCode, str] = {
    "budget": "had no privacy budget left",
    "policy": "refused under their policy",
    "unmasked": "refused to answer without masks",
    "small_cohort": "found the cohort too small",
    "unknown_peer": "did not know a peer",
    "protocol": "could not follow the message",
    "no_keys": "had restarted",
    "ledger": "could not use their ledger",
    "not_finite": "computed values that are not finite (lower the learning rate)",
    "bad_data": "could not read their recordings",
    "failed": "failed (see their logs)",
    "version": "ran another version of fedwear",
}


class RoundLost(Exception):
    """No usable sum came back. The text says why."""


@dataclass(frozen=True)
class Total:
    """`variance` is that of the noise in each coordinate."""

    vector: Tensor
    subjects: tuple[str, ...]
    segments: dict[str, int]
    variance: float


class _Exchanges:
    """The exchanges of one round. A response that does not fit the request counts as absent."""

    def __init__(self, link: Link, instruction: Instruction, mechanism: Mechanism) -> None:
        self._link, self._size = link, 8 * mechanism.dimension
        self._individual = instruction.disclosure == "individual"
        self.packed = instruction.pack()
        self.refusals: dict[str, RefusalCode] = {}
        self.segments: dict[str, int] = {}

    def send(self, notes: Mapping[str, bytes], contributors: Collection[str]) -> Response:
        request = Request(
            notes=dict(notes),
            contributors=tuple(contributors),
            instruction=self.packed if contributors else b"",
        )
        response = combine(self._fitting(request))
        self.refusals = response.refusals | self.refusals
        self.segments |= response.segments
        return response

    def __call__(self, notes: Mapping[str, bytes], contributors: Collection[str]) -> Answers:
        response = self.send(notes, contributors)
        return Answers(response.notes, np.frombuffer(response.total, "<u8"))

    def _fitting(self, request: Request) -> Iterator[Response]:
        waiting, asked = set(request.notes), set(request.contributors)
        for response in self._link(request):
            named, gave = response.notes.keys() | response.refusals, asked & response.notes.keys()
            singles = gave if self._individual else set()
            if (
                named <= waiting
                and len(response.total) == (self._size if gave - singles else 0)
                and response.individual.keys() == singles
                and all(len(vector) == self._size for vector in response.individual.values())
                and all(s in gave and 0 <= n <= MAX_SEGMENTS for s, n in response.segments.items())
            ):
                waiting -= named
                yield response

    def lost(self, reason: object) -> RoundLost:
        causes = Counter(self.refusals.values()).most_common()
        return RoundLost("; ".join([str(reason), *(f"{n} {MEANINGS[c]}" for c, n in causes)]))


class Federation:
    """Everyone is present and shares their score. A deployment knows better."""

    def __init__(self, link: Link, roster: Roster) -> None:
        self._link, self._coordinator = link, Coordinator(roster)

    def attending(self, cohort: tuple[str, ...], *, wait: bool = True) -> tuple[str, ...]:
        """Those of a planned cohort who can be asked now."""
        return cohort

    def sharing(self, subjects: Sequence[str]) -> Sequence[str]:
        """Those who can be asked for their own score."""
        return subjects

    def pooling(self, subjects: Sequence[str]) -> tuple[str, ...]:
        """The cohort whose scores are to be added up, since some may not leave on their own."""
        return ()

    def sum(
        self, instruction: Instruction, mechanism: Mechanism, upcoming: Sequence[str] = ()
    ) -> Total:
        """`upcoming` is the likely next cohort, whose keys then ride on this round's messages."""
        exchanges, cohort = _Exchanges(self._link, instruction, mechanism), instruction.cohort
        try:
            if instruction.disclosure == "masked":
                digest = hashlib.sha256(exchanges.packed).digest()
                total, subjects = self._coordinator.collect(cohort, digest, exchanges, upcoming)
            else:
                response = exchanges.send(dict.fromkeys(cohort, b""), cohort)
                total = np.frombuffer(response.total, "<u8")
                subjects = tuple(subject for subject in cohort if subject in response.notes)
                if len(subjects) < threshold(len(cohort)):
                    raise TooFewDevices(len(subjects), threshold(len(cohort)), asked=True)
            vector = torch.from_numpy(mechanism.decode(total))
            variance = len(subjects) * mechanism.deviation**2
            return Total(vector, subjects, exchanges.segments, variance)
        except (TooFewDevices, ValueError) as error:
            raise exchanges.lost(error) from error

    def each(self, instruction: Instruction, mechanism: Mechanism) -> dict[str, Tensor]:
        """The own vector of each subject that shares it."""
        exchanges, cohort = _Exchanges(self._link, instruction, mechanism), instruction.cohort
        shared = exchanges.send(dict.fromkeys(cohort, b""), cohort).individual
        if not shared:
            raise exchanges.lost("no device shared a score")
        try:
            vectors = {s: np.frombuffer(shared[s], "<u8") for s in cohort if s in shared}
            return {s: torch.from_numpy(mechanism.decode(v)) for s, v in vectors.items()}
        except ValueError as error:
            raise exchanges.lost(error) from error
