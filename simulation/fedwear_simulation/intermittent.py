"""A simulated federation whose devices come and go, on a virtual clock."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from fedwear_client.backends.pytorch.local_data import seeded
from fedwear_common.errors import StudyError
from fedwear_common.protocol.instruction import Instruction
from fedwear_common.protocol.messages import Link, Request, Response
from fedwear_common.protocol.secure_aggregation.roster import MIN_COHORT, Roster, threshold
from fedwear_server.aggregation.federation import Federation, Total
from fedwear_server.aggregation.helper_sum import HelperLink, HelperSum
from fedwear_server.aggregation.responses import BeforeAsking
from fedwear_server.results.run_folder import VirtualClock
from fedwear_server.study.design import Design
from fedwear_simulation.presence import DAY, PATTERNS, Presence

_ROUND_SECONDS = 30.0  # For the devices that are online to compute and answer.
_DROPOUT = 0.02  # The chance that a device is cut off in a round that it has begun.
_LONGEST_WAIT = 90 * DAY


class IntermittentFederation(Federation):
    """Waits for devices as a deployment does with its default options.

    Held-out devices are scored at no cost in time, as a server does once the study has ended.
    """

    def __init__(
        self, link: Link, roster: Roster, helper: HelperLink | None, design: Design, folder: Path
    ) -> None:
        super().__init__(self._carry, roster, helper)
        self._pattern = design.settings.federation.availability
        self._presence = Presence(PATTERNS[self._pattern], design.settings.seed)
        self._hosts, self._folder, self._seed = link, folder, design.settings.seed
        self._colluders = design.settings.privacy.colluders if design.private else 0
        self._clock = VirtualClock.read(folder) or VirtualClock()
        self._absent: set[str] = set()
        self._cut_off: set[str] = set()

    def attending(self, cohort: tuple[str, ...], *, wait: bool = True) -> tuple[str, ...]:
        if self._helper:
            return cohort
        if wait:
            self._await(cohort, min(self.minimum(len(cohort), True), len(cohort)))
        return self._online(cohort)

    def minimum(self, size: int, private: bool) -> int:
        return max(threshold(size), MIN_COHORT, self._colluders + 1)

    def sum(
        self,
        instruction: Instruction,
        upcoming: Sequence[str] = (),
        before_asking: BeforeAsking | None = None,
    ) -> Total:
        if not self._helper:
            cohort = instruction.cohort
            self._await(cohort, instruction.mechanism.fewest)
            self._absent = set(cohort).difference(self._online(cohort))
            self._cut_off = {name for name in cohort if self._drops(name, self._clock.seconds)}
        try:
            return super().sum(instruction, upcoming, before_asking)
        finally:
            self._absent, self._cut_off = set(), set()
            self._advance(self._clock.seconds + _ROUND_SECONDS)
            self._clock.write(self._folder)

    def collect(self, pending: HelperSum) -> None:
        """Takes answers in their order of arrival, until the round has its minimum."""
        arrivals = {name: self._arrival(name) for name in pending.cohort}
        closes = sorted(arrivals.values())[pending.minimum - 1]
        came = [name for name in pending.cohort if arrivals[name] <= closes]
        for response in self._hosts(pending.request(came)):
            pending.add(response)
        if self._presence.pattern.once:
            left = {name: self._presence.session(name, arrivals[name])[1] for name in came}
            self._clock = self._clock.replace(away_until=self._clock.away_until | left)
        self._advance(closes)

    def _arrival(self, subject: str) -> float:
        """Returns when the subject's answer comes. One that is cut off sends it next time."""
        time = max(self._clock.seconds, self._clock.away_until.get(subject, 0))
        while True:
            start, end = self._presence.session(subject, time)
            if not self._drops(subject, max(start, time)):
                return max(start, time)
            time = end

    def _await(self, cohort: Sequence[str], needed: int) -> None:
        """Moves the clock to the first moment at which so many of the cohort are online."""
        limit = self._clock.seconds + _LONGEST_WAIT
        while len(self._online(cohort)) < needed:
            now = self._clock.seconds
            if now > limit:
                raise StudyError(
                    f"With devices online {self._pattern}, {needed} of {len(cohort)} were not "
                    f"online together in {_LONGEST_WAIT / DAY:g} days. Add --set "
                    "federation.aggregation=helper, with which they need not be."
                )
            sessions = [self._presence.session(name, now) for name in cohort]
            self._advance(min(start if start > now else end for start, end in sessions))

    def _online(self, cohort: Sequence[str]) -> tuple[str, ...]:
        now = self._clock.seconds
        return tuple(name for name in cohort if self._presence.session(name, now)[0] <= now)

    def _drops(self, subject: str, time: float) -> bool:
        return seeded(subject, self._seed, 0, int(time)).random() < _DROPOUT

    def _advance(self, seconds: float) -> None:
        self._clock = self._clock.model_copy(update={"seconds": seconds})

    def _carry(self, request: Request) -> Iterable[Response]:
        """Leaves out the absent, and from the moment that they are asked, those who are cut off."""
        self._absent |= self._cut_off.intersection(request.contributors)
        return self._hosts(request.only([s for s in request.notes if s not in self._absent]))
