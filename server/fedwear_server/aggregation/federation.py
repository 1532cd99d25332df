"""The one primitive: send an instruction to a cohort, and get back the sum of its vectors."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fedwear_common.protocol.instruction import HelperRound, Instruction
from fedwear_common.protocol.messages import Link
from fedwear_common.protocol.secure_aggregation.coordinator import (
    Coordinator,
    ExchangeResult,
    TooFewDevices,
    UnmaskedSum,
)
from fedwear_common.protocol.secure_aggregation.roster import MIN_COHORT, Roster
from fedwear_server.aggregation.helper_sum import HelperLink, HelperSum, usual_minimum
from fedwear_server.aggregation.responses import BeforeAsking, Inbox


class RoundLost(Exception):
    """No usable sum came back. The text says why.

    Attributes:
        asked: Those who were sent the instruction, and so may have been charged. If there are
            none, the round cost nothing and can be tried again.
        absent: Those who were silent or refused, and would probably do so again.
    """

    def __init__(
        self, reason: str, asked: tuple[str, ...] = (), absent: Collection[str] = ()
    ) -> None:
        super().__init__(reason)
        self.asked, self.absent = asked, absent


@dataclass(frozen=True)
class Total:
    """The result of a round.

    Attributes:
        vector: The sum, of shape (dimension,) and type float64.
        subjects: Those whose vectors are in it.
        segments: The public number of segments of each, under the segment unit.
        variance: That of the noise which is left in each coordinate.
    """

    vector: Tensor
    subjects: tuple[str, ...]
    segments: dict[str, int]
    variance: float


class Federation:
    """The server's view of the devices. Here all are present; a deployment overrides that.

    Args:
        link: Carries requests to the devices.
        roster: The devices' public keys.
        helper: With one, every masked sum goes through the helper. Without, it is among peers.
    """

    def __init__(self, link: Link, roster: Roster, helper: HelperLink | None = None) -> None:
        self._link, self._roster, self._helper = link, roster, helper
        self._coordinator = Coordinator(roster)

    def attending(self, cohort: tuple[str, ...], *, wait: bool = True) -> tuple[str, ...]:
        """Returns those of a planned cohort who can be asked now."""
        return cohort

    def sharing(self, subjects: Sequence[str]) -> Sequence[str]:
        """Returns those who can be asked for their own score."""
        return subjects

    def pooling(self, subjects: Sequence[str]) -> tuple[str, ...]:
        """Returns the cohort whose scores are added up, since they may not leave on their own."""
        return ()

    def minimum(self, size: int, private: bool) -> int:
        """Returns how many of `size` devices a round with a helper needs.

        Shares of noise are sized for this many, so each answer beyond it adds needless noise.
        """
        return usual_minimum(size, private)

    def collect(self, pending: HelperSum) -> None:
        """Gathers the answers to a round with a helper. Here that takes one exchange."""
        for response in self._link(pending.request(pending.cohort)):
            pending.add(response)

    def prepare(self, instruction: Instruction, *, exact: bool = False) -> Instruction:
        """Returns the instruction with the terms of its aggregation, on which its price depends.

        Args:
            instruction: It may already be prepared.
            exact: The sum is of the whole cohort, or devices and helper unmask nothing. Two sums
                that differ by one contributor would show that contributor's vector.
        """
        size = len(instruction.cohort)
        if exact:
            instruction = instruction.replace(minimum=size)
        masked = instruction.disclosure == "masked"
        if not (self._helper and masked) or instruction.helper or size < MIN_COHORT:
            return instruction
        minimum = instruction.minimum or self.minimum(size, instruction.noise is not None)
        unnamed = HelperRound(round=bytes(32), size=size)
        instruction = instruction.replace(minimum=max(minimum, MIN_COHORT), helper=unnamed)
        round_id = self._helper.round_id(instruction)
        return instruction.replace(helper=unnamed.replace(round=round_id))

    def sum(
        self,
        instruction: Instruction,
        upcoming: Sequence[str] = (),
        before_asking: BeforeAsking | None = None,
    ) -> Total:
        """Asks the instruction's cohort, and returns the sum of the vectors that came.

        Args:
            instruction: It is prepared here, if it has not been.
            upcoming: The likely next cohort, whose keys among peers then ride on this round.
            before_asking: Records the charge of those to whom the instruction is about to go.

        Raises:
            RoundLost: Too few devices answered, or honest ones could not have made the sum.
        """
        instruction = self.prepare(instruction)
        inbox, mechanism = Inbox(instruction, before_asking), instruction.mechanism
        try:
            if instruction.disclosure != "masked":
                summed = self._without_masks(instruction, inbox)
            elif instruction.helper:
                summed = self._with_helper(instruction, inbox)
            else:
                summed = self._among_peers(instruction, inbox, upcoming)
            count = len(summed.survivors)
            total, variance = mechanism.remove_surplus(
                summed.total, count, summed.noise_seeds.values()
            )
            vector = mechanism.decode(total)
            if np.linalg.norm(vector) > mechanism.largest_norm(count, inbox.segments, variance):
                raise ValueError("the sum is longer than honest devices could have made it")
        except (TooFewDevices, ValueError) as error:
            raise _lost(error, inbox) from error
        return Total(torch.from_numpy(vector), summed.survivors, inbox.segments, variance)

    def each(self, instruction: Instruction) -> dict[str, Tensor]:
        """Returns the own vector of each subject that shares it, or raises RoundLost."""
        inbox, cohort, mechanism = Inbox(instruction), instruction.cohort, instruction.mechanism
        shared = inbox.exchange(self._link, dict.fromkeys(cohort, b""), cohort).individual
        if not shared:
            raise _lost("no device shared a score", inbox)
        try:
            vectors = {s: np.frombuffer(shared[s], "<u8") for s in cohort if s in shared}
            return {s: torch.from_numpy(mechanism.decode(v)) for s, v in vectors.items()}
        except ValueError as error:
            raise _lost(error, inbox) from error

    def _among_peers(
        self, instruction: Instruction, inbox: Inbox, upcoming: Sequence[str]
    ) -> UnmaskedSum:
        def exchange(notes: Mapping[str, bytes], contributors: Collection[str]) -> ExchangeResult:
            response = inbox.exchange(self._link, notes, contributors)
            return ExchangeResult(response.notes, response.words)

        digest, mechanism = hashlib.sha256(inbox.packed).digest(), instruction.mechanism
        return self._coordinator.collect(
            instruction.cohort, digest, exchange, upcoming, mechanism.fewest, mechanism.colluders
        )

    def _with_helper(self, instruction: Instruction, inbox: Inbox) -> UnmaskedSum:
        assert self._helper is not None
        pending = HelperSum(instruction, self._roster, inbox)
        self.collect(pending)
        return UnmaskedSum(pending.unmask(self._helper), pending.subjects, {})

    def _without_masks(self, instruction: Instruction, inbox: Inbox) -> UnmaskedSum:
        cohort, fewest = instruction.cohort, instruction.mechanism.fewest
        response = inbox.exchange(self._link, dict.fromkeys(cohort, b""), cohort)
        subjects = tuple(subject for subject in cohort if subject in response.notes)
        if len(subjects) < fewest:
            raise TooFewDevices(len(subjects), fewest)
        return UnmaskedSum(response.words, subjects, {})


def _lost(reason: object, inbox: Inbox) -> RoundLost:
    return RoundLost("; ".join([str(reason), *inbox.causes()]), tuple(inbox.asked), inbox.absent)
