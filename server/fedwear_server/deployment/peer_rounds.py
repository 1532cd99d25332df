"""Rounds among peers, for which enough devices must be connected together."""

import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from torch import Tensor

from fedwear_common.protocol.greeting import Role
from fedwear_common.protocol.instruction import Instruction
from fedwear_common.protocol.secure_aggregation.roster import MAX_COHORT, threshold
from fedwear_server.aggregation.federation import RoundLost, Total
from fedwear_server.aggregation.responses import BeforeAsking
from fedwear_server.deployment.availability import TOO_SMALL
from fedwear_server.deployment.federation import LiveFederation, check_size, role_in
from fedwear_server.deployment.listing import described, listed

_USUAL_WAIT = 3600.0
_STRAGGLER_SECONDS = 5.0


class PeerFederation(LiveFederation):
    """A round's cohort is those of its planned devices that are connected and awake."""

    def assemble(self) -> int:
        """Gives every device one deadline to connect, and then waits only for enough of them."""
        split = self._design.split
        self._await((*split.train, *split.validation, *split.test))
        self._awaited.clear()
        self._tracker.note(f"Connected: {listed(list(self._fleet.sessions)) or 'nobody'}.")
        self.attending(self._design.cohorts.of_round(0))
        trainers = self._with_late_joiners(split.train)
        ready = [name for name in trainers if self._availability.absence(name, "train") is None]
        self._check_sensors(ready)
        return len(ready)

    def attending(self, cohort: tuple[str, ...], *, wait: bool = True) -> tuple[str, ...]:
        if wait:
            return self._gather(cohort, "train")
        cohort = self._with_late_joiners(cohort)
        absent = self._availability.absences(cohort, "train", rest=True)
        return tuple(name for name in cohort if name not in absent)

    def sharing(self, subjects: Sequence[str]) -> Sequence[str]:
        self._await(subjects)
        absent = self._availability.absences(subjects, "score", rest=False)
        away = {s: why for s, why in absent.items() if not self._availability.declined(s, "score")}
        if away:
            self.unscored.update(away)
            self._tracker.say(f"Not scored: {described(away)}. They are scored when they return.")
        return [name for name in subjects if name not in absent]

    def pooling(self, subjects: Sequence[str]) -> tuple[str, ...]:
        subjects = self._unspent(subjects)
        self._await(subjects)
        # A shared score could be subtracted from the sum, and its ledger takes no charge.
        private = [s for s in subjects if self._availability.declined(s, "score")][:MAX_COHORT]
        absent = self._availability.absences(private, "pool", rest=False)
        if len(private) - len(absent) >= self._fewest():
            return tuple(sorted(name for name in private if name not in absent))
        if private:
            self._tracker.say(
                f"No score for {listed(private)}: without --share-score it leaves a device only "
                f"in a mean over {self._fewest()} or more. {described(absent)}".strip()
            )
        return ()

    def sum(
        self,
        instruction: Instruction,
        upcoming: Sequence[str] = (),
        before_asking: BeforeAsking | None = None,
    ) -> Total:
        check_size(instruction)
        self._gather(instruction.cohort, role_in(instruction), instruction.mechanism.fewest)
        total = super().sum(instruction, upcoming, before_asking)
        self._availability.round_done(total.subjects)
        return total

    def each(self, instruction: Instruction) -> dict[str, Tensor]:
        """Gives a device that was lost while being scored one more deadline to return."""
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
                self._tracker.say(f"Not scored: {listed(missing)}: {lost}.")
            self.unscored.update(name for name in missing if name not in shared)
        return shared

    @cached_property
    def _awaited(self) -> set[str]:
        """The devices that have had their one deadline to connect."""
        return set()

    def _gather(self, cohort: tuple[str, ...], role: Role, fixed: int = 0) -> tuple[str, ...]:
        """Waits until enough of a cohort can be asked, and returns those. Nothing is charged.

        `fixed` is how many are needed of a cohort that is already in an instruction.
        """
        availability, began, enough_since = self._availability, time.monotonic(), 0.0
        fewest, waited = self._fewest(masked=self._design.settings.federation.secure_sum), False
        limit = _USUAL_WAIT if self._patience.wait is None else self._patience.wait
        while True:
            availability.refresh(insist=waited)
            planned = cohort if fixed else self._with_late_joiners(cohort)
            willing = sum(not availability.declined(name, role) for name in planned)
            quorum = min(self._patience.quorum or threshold(willing), willing)
            needed = fixed or max(quorum, fewest)
            absent = availability.absences(planned, role, rest=not fixed)
            if len(planned) - len(absent) < needed:
                absent = availability.absences(planned, role, rest=False)
            present, now = tuple(name for name in planned if name not in absent), time.monotonic()
            self._tracker.open_round(present, absent, needed)
            if len(present) >= needed:
                # After an outage, those who return first would leave no room for a dropout.
                enough_since = enough_since or now
                go = not waited or len(present) == willing
                go = go or now - enough_since > _STRAGGLER_SECONDS
                if go and availability.roll_call(present):
                    if absent and not fixed:
                        going = f"Going on with {len(present)} of {len(planned)} devices."
                        self._tracker.say(f"{going} {described(absent)}.")
                    return present
            else:
                shortage = self._shortage(len(present), absent, needed, 0 if fixed else fewest)
                if willing < needed or now - began > limit:
                    codes = [availability.refusal(n, role) for n in planned if willing < needed]
                    raise self._cannot_go_on(shortage, codes)
                self._tracker.say(f"Waiting: {shortage}.")
            self._pause()
            waited = True

    def _shortage(self, present: int, absent: dict[str, str], needed: int, fewest: int) -> str:
        """Says how many devices are ready. `fewest` is the least to which a quorum could be cut."""
        if not self._fleet.up:
            return "the SuperLink is down"
        # A device that only wants more company is ready, and is no cause of the shortage.
        causes = {name: why for name, why in absent.items() if why != TOO_SMALL}
        ready = present + len(absent) - len(causes)
        if ready >= needed:
            return f"{ready} devices are ready, and some want more than that ({described(absent)})"
        count = "1 device is" if ready == 1 else f"{ready} devices are"
        shortage = f"{count} ready, and a round needs {needed} ({described(causes)})"
        if 0 < fewest < needed:
            shortage += f". To go on with fewer, add --quorum {max(ready, fewest)}"
        return shortage

    def _await(self, subjects: Sequence[str]) -> None:
        """Gives each device that is not connected one deadline to connect, once."""
        deadline = self._tracker.away_seconds
        wanted = [s for s in subjects if s in self._fleet.cards and s not in self._awaited]
        end = time.monotonic() + deadline
        self._availability.refresh(insist=True)
        while (away := [s for s in wanted if s not in self._fleet.sessions]) and (
            time.monotonic() < end
        ):
            self._tracker.say(f"Waiting up to {deadline:g} s for: {listed(away)}.")
            self._pause()
            self._availability.refresh(insist=True)
        self._awaited.update(away)
