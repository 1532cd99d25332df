"""A federation of real devices, which come and go."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

from torch import Tensor

from fedwear_common.errors import StudyError
from fedwear_common.flower.internals import LARGEST_MESSAGE
from fedwear_common.protocol.greeting import Role
from fedwear_common.protocol.instruction import Instruction
from fedwear_common.protocol.messages import Request, Response
from fedwear_common.protocol.secure_aggregation.roster import MAX_COHORT, MIN_COHORT, threshold
from fedwear_server.aggregation.federation import Federation, RoundLost, Total
from fedwear_server.aggregation.responses import BeforeAsking
from fedwear_server.deployment.availability import Availability, described, listed
from fedwear_server.deployment.fleet import Fleet
from fedwear_server.study.design import Design
from fedwear_server.study.progress import Progress

_PAUSE = 0.5


@dataclass(frozen=True)
class Patience:
    """In seconds: the `deadline` of one exchange, and the longest `wait` for enough devices.

    A round starts with `quorum` devices, or else over two thirds of those that may be asked.
    """

    deadline: float
    wait: float
    quorum: int | None


class LiveFederation(Federation):
    def __init__(
        self,
        fleet: Fleet,
        availability: Availability,
        design: Design,
        patience: Patience,
        progress: Progress,
    ) -> None:
        roster = {name: bytes.fromhex(card.identity) for name, card in fleet.cards.items()}
        super().__init__(self._carry, roster)
        self._fleet, self._availability, self._design = fleet, availability, design
        self._patience, self._progress = patience, progress
        self._said, self._awaited = "", set[str]()

    def assemble(self) -> None:
        """Gives every device one deadline to connect, and then waits only for enough of them."""
        split = self._design.split
        self._await((*split.train, *split.validation, *split.test))
        self._awaited.clear()
        self._progress.note(f"Connected: {listed(list(self._fleet.sessions)) or 'nobody'}.")
        self.attending(self._design.cohorts.of_round(0))

    def attending(self, cohort: tuple[str, ...], *, wait: bool = True) -> tuple[str, ...]:
        if wait:
            return self._gather(cohort, "train", fixed=False)
        absent = self._availability.absences(cohort, "train", rest=True)
        return tuple(name for name in cohort if name not in absent)

    def sharing(self, subjects: Sequence[str]) -> Sequence[str]:
        self._await(subjects)
        absent = self._availability.absences(subjects, "score", rest=False)
        if away := {
            s: why for s, why in absent.items() if not self._availability.declined(s, "score")
        }:
            self._say(f"Not scored: {described(away)}. --resume scores them later.")
        return [name for name in subjects if name not in absent]

    def pooling(self, subjects: Sequence[str]) -> tuple[str, ...]:
        self._await(subjects)
        private = [s for s in subjects if self._availability.declined(s, "score")]
        if not private:
            return ()
        # A shared score could be subtracted from the sum, and its ledger takes no charge.
        asked = private[:MAX_COHORT]
        absent = self._availability.absences(asked, "pool", rest=False)
        if len(asked) - len(absent) >= self._fewest(masked=True):
            return tuple(sorted(name for name in asked if name not in absent))
        self._say(
            f"No score for {listed(private)}: without --share-score it leaves a device only in a "
            f"mean over {self._fewest(masked=True)} or more. {described(absent)}".strip()
        )
        return ()

    def sum(
        self,
        instruction: Instruction,
        upcoming: Sequence[str] = (),
        before_asking: BeforeAsking | None = None,
    ) -> Total:
        """A round that is tried again has the same cohort, and so waits for its threshold."""
        if max(8 * instruction.dimension, len(instruction.weights)) > LARGEST_MESSAGE:
            raise StudyError(
                f"A round needs a message of over {LARGEST_MESSAGE >> 20} MB, which devices and "
                "the server refuse. Choose a smaller model."
            )
        role: Role = "pool" if instruction.stage == "evaluate" else "train"
        self._gather(instruction.cohort, role, fixed=True)
        total = super().sum(instruction, upcoming, before_asking)
        self._availability.round_done(total.subjects)
        return total

    def each(self, instruction: Instruction) -> dict[str, Tensor]:
        """Whoever was lost while being scored gets one more deadline to return."""
        shared: dict[str, Tensor] = {}
        with suppress(RoundLost):
            shared = super().each(instruction)
        # Nobody is asked twice for an answer that came, since a device has only so many.
        if missing := tuple(name for name in instruction.cohort if name not in shared):
            self._await(missing)
            try:
                shared |= super().each(instruction.replace(cohort=missing))
            except RoundLost as lost:
                if not shared:
                    raise
                self._say(f"Not scored: {listed(missing)}: {lost}.")
        return shared

    def _carry(self, request: Request) -> Iterator[Response]:
        silent = set(request.notes)
        for response in self._fleet.link(request):
            # Lacking keys after a restart is no fault.
            silent -= {
                *response.notes,
                *(s for s, c in response.refusals.items() if c == "no_keys"),
            }
            yield response
        self._availability.missed(silent)

    def _fewest(self, *, masked: bool) -> int:
        privacy = self._design.settings.privacy
        shares_noise = self._design.private and privacy.trust == "distributed"
        colluders = privacy.colluders if shares_noise else 0
        return next(n for n in count(MIN_COHORT if masked else 1) if threshold(n) > colluders)

    def _gather(self, planned: tuple[str, ...], role: Role, *, fixed: bool) -> tuple[str, ...]:
        """Waits until enough of them can be asked. Nothing is charged meanwhile."""
        availability, began, enough_since = self._availability, time.monotonic(), 0.0
        fewest, waited = self._fewest(masked=self._design.settings.federation.secure_sum), False
        while True:
            availability.refresh(insist=waited)
            willing = sum(not availability.declined(name, role) for name in planned)
            quorum = min(self._patience.quorum or threshold(willing), willing)
            needed = threshold(len(planned)) if fixed else max(quorum, fewest)
            absent = availability.absences(planned, role, rest=not fixed)
            if len(planned) - len(absent) < needed:
                absent = availability.absences(planned, role, rest=False)
            present, now = tuple(name for name in planned if name not in absent), time.monotonic()
            why = described(absent) if self._fleet.up else "the SuperLink is down"
            if len(present) >= needed:
                # After an outage, those who return first would leave no room for a dropout.
                enough_since = enough_since or now
                if not waited or len(present) == willing or now - enough_since > 10 * _PAUSE:
                    if absent and not fixed:
                        self._say(f"Going on with {len(present)} of {len(planned)} devices. {why}.")
                    return present
            else:
                short = f"{len(present)} devices are ready, and a round needs {needed} ({why})"
                if willing < needed or now - began > self._patience.wait:
                    plain = willing < needed and not self._design.private
                    hint = " A device's default policy needs --epsilon." if plain else ""
                    raise StudyError(f"The study cannot go on: {short}.{hint}")
                self._say(f"Waiting: {short}.")
            time.sleep(_PAUSE)
            waited = True

    def _await(self, subjects: Sequence[str]) -> None:
        """Gives those who are not connected one deadline, once."""
        end = time.monotonic() + self._patience.deadline
        wanted = [s for s in subjects if s in self._fleet.cards and s not in self._awaited]
        self._availability.refresh(insist=True)
        while (away := [s for s in wanted if s not in self._fleet.sessions]) and (
            time.monotonic() < end
        ):
            self._say(f"Waiting up to {self._patience.deadline:g} s for: {listed(away)}.")
            time.sleep(_PAUSE)
            self._availability.refresh(insist=True)
        self._awaited.update(away)

    def _say(self, text: str) -> None:
        if text != self._said:
            self._progress.note(text)
        self._said = text
