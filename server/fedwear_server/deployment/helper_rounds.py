"""Rounds with a helper, in which each device answers whenever it connects."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import cache
from math import inf

from torch import Tensor

from fedwear_common.errors import RefusalCode
from fedwear_common.protocol.greeting import Role
from fedwear_common.protocol.instruction import Instruction
from fedwear_common.protocol.secure_aggregation.enrolment import certify
from fedwear_common.protocol.secure_aggregation.roster import MIN_COHORT, threshold
from fedwear_server.aggregation.federation import RoundLost, Total
from fedwear_server.aggregation.helper_sum import HelperLink, HelperSum
from fedwear_server.aggregation.responses import MEANINGS, BeforeAsking
from fedwear_server.deployment.availability import Availability
from fedwear_server.deployment.federation import PAUSE, LiveFederation, check_size, role_in
from fedwear_server.deployment.fleet import Fleet
from fedwear_server.deployment.listing import described, listed
from fedwear_server.deployment.open_round import OpenRound
from fedwear_server.deployment.tracker import Tracker
from fedwear_server.study.design import Design

_LIKELY_SECONDS = 7 * 86400  # A device that has been away for longer is not counted on.
_BATCH = 256  # Devices that are asked at once.
_RETRY_SECONDS, _LONGEST_RETRY = 5.0, 3600.0
# A device may get over these. Any other refusal is its last word on the round.
_PASSING: frozenset[RefusalCode] = frozenset({"ledger", "bad_data", "failed", "version"})


class HelperFederation(LiveFederation):
    """A round stays open, across restarts, until its minimum of devices have answered.

    Args:
        ask: Carries a query to the helper with this enrolment key, or raises ConnectionError.
    """

    def __init__(
        self,
        fleet: Fleet,
        availability: Availability,
        design: Design,
        tracker: Tracker,
        ask: Callable[[bytes, bytes], bytes],
        enrolment_secret: bytes,
    ) -> None:
        certificate = cache(lambda name: certify(enrolment_secret, name, fleet.roster[name]))
        link = HelperLink(lambda query: self._insist(ask, enrolment_secret, query), certificate)
        super().__init__(fleet, availability, design, tracker, link)
        self._round = OpenRound.load(tracker.folder)
        self._everyone: tuple[str, ...] = ()
        self._regulars: Collection[str] | None = None
        self._role: Role = "train"

    def assemble(self) -> int:
        """Waits for the first device that will train, whose data shows whether the run is real."""
        began, train = time.monotonic(), self._design.split.train
        while True:
            cohort = self.attending(train)
            if self._round or any(self._availability.absence(n, "train") is None for n in cohort):
                return len(cohort)
            self._tracker.open_round((), self._reasons(cohort, "train"), self._minimum(cohort))
            self._wait(began, "no device that would train has connected")

    def attending(self, cohort: tuple[str, ...], *, wait: bool = True) -> tuple[str, ...]:
        """Returns those who have not declined, whether or not they are connected."""
        self._refresh()
        planned, availability = self._with_late_joiners(cohort), self._availability
        willing = tuple(name for name in planned if not availability.declined(name, "train"))
        if wait:
            self._everyone = willing if self._trainers == set(cohort) else ()
            if len(willing) < self._least and not self._round:
                left = self._reasons([n for n in planned if n not in willing], "train")
                shortage = f"{len(willing)} devices may answer, and a round needs {self._least}"
                codes = [availability.refusal(name, "train") for name in planned]
                raise self._cannot_go_on(f"{shortage} ({described(left)})", codes)
            greeted = [name for name in willing if name in availability.greetings]
            if len(greeted) >= threshold(len(planned)) and not self._round:
                self._check_sensors(greeted)
        return willing

    def sharing(self, subjects: Sequence[str]) -> Sequence[str]:
        self._refresh()
        private = set(self._tracker.status.keeping_scores)
        return [s for s in subjects if s in self._fleet.cards and s not in private]

    def pooling(self, subjects: Sequence[str]) -> tuple[str, ...]:
        """Returns the test devices that are known to keep their own score, if there are enough."""
        self._refresh()
        if self._round and self._round.stage == "evaluate":
            return self._round.cohort
        private = [s for s in self._unspent(subjects) if s in self._tracker.status.keeping_scores]
        willing = [name for name in private if not self._availability.declined(name, "pool")]
        if len(willing) >= self._least:
            return tuple(sorted(willing))
        if private:
            self._tracker.say(
                f"No score for {listed(private)}: without --share-score it leaves a device only "
                f"in a mean over {self._least} or more."
            )
        return ()

    def prepare(self, instruction: Instruction, *, exact: bool = False) -> Instruction:
        """Gives a round that was open before a restart its own terms again, or plans a new one."""
        if instruction.helper:
            return instruction
        question, earlier = OpenRound.question_of(instruction), self._round
        if earlier is None or earlier.question != question:
            if not exact:
                instruction = instruction.replace(minimum=self._minimum(instruction.cohort))
            planned = super().prepare(instruction, exact=exact)
            if planned.helper is None:
                raise self._cannot_go_on(f"a round needs {MIN_COHORT} devices")
            self._round = OpenRound(
                question=question,
                stage=planned.stage,
                draw=planned.draw,
                cohort=planned.cohort,
                minimum=planned.minimum,
                helper=planned.helper,
                exclusive=exact or planned.cohort != self._everyone,
                opened=time.time(),
            )
            if earlier and earlier.asked and planned.noise and not earlier.closed:
                self._round = self._round.replace(asked=earlier.asked, abandoned=True)
        assert self._round is not None
        terms = self._round
        return instruction.replace(cohort=terms.cohort, minimum=terms.minimum, helper=terms.helper)

    def sum(
        self,
        instruction: Instruction,
        upcoming: Sequence[str] = (),
        before_asking: BeforeAsking | None = None,
    ) -> Total:
        """Runs a round, and charges it to the run once it has closed.

        Until then the open round's file says who was asked. A charge in the checkpoint would make
        a restart count the round as lost.
        """
        if self._round is None:  # It was lost, and is being asked anew.
            instruction = instruction.replace(helper=None)
        instruction = self.prepare(instruction)
        check_size(instruction)
        self._role = role_in(instruction)
        try:
            if self._round and self._round.abandoned:
                raise RoundLost("it was open at a restart, and cannot be asked again as it was")
            total = super().sum(instruction, upcoming, self._record_asked)
        except RoundLost as lost:
            lost.asked = self._close(before_asking)
            raise
        self._close(before_asking)
        self._regulars = frozenset(total.subjects)
        return total

    def collect(self, pending: HelperSum) -> None:
        """Asks each device as it connects. It returns when the round can close, or never will."""
        assert self._round is not None
        terms, role, began, attempts = self._round, self._role, time.monotonic(), _Attempts()
        if terms.partial_sum:
            pending.restore(terms.partial_sum)
        while True:
            self._refresh()
            answered = pending.subjects
            late = () if terms.exclusive else self._availability.late
            missing = sorted({*terms.cohort, *late}.difference(answered))
            awaited = self._reasons(missing, role) | attempts.excuses(self._fleet.sessions)
            self._tracker.open_round(answered, awaited, terms.minimum)
            room = min(_BATCH, terms.helper.size - len(answered))
            if ready := [name for name in missing if name not in awaited][:room]:
                self._ask(pending, ready, attempts)
                continue
            possible = [
                name
                for name in missing
                if not (self._availability.declined(name, role) or name in attempts.refused)
            ]
            if len(answered) + len(possible) < terms.minimum:
                return
            if len(answered) >= terms.minimum:
                if not room or not self._expects(possible, terms.opened):
                    return
                self.dismiss()
                self._pause()
            else:
                needs = f"{len(answered)} of the {terms.minimum} devices that the round needs"
                self._wait(began, f"{needs} have answered", awaited)

    def each(self, instruction: Instruction) -> dict[str, Tensor]:
        """Scores those who are connected. It waits only for validation devices, which choose."""
        shared: dict[str, Tensor] = {}
        tried: dict[str, str] = {}
        waits = not set(instruction.cohort).isdisjoint(self._design.split.validation)
        end = time.monotonic() + (self._open_seconds if waits else 0)
        while missing := [s for s in self.sharing(instruction.cohort) if s not in shared]:
            sessions, away = self._fleet.sessions, self._reasons(missing, "score")
            if ready := [s for s in missing if s not in away and tried.get(s) != sessions[s]]:
                tried |= {name: sessions[name] for name in ready}
                with suppress(RoundLost):
                    shared |= super().each(instruction.replace(cohort=tuple(ready)))
            elif time.monotonic() < end:
                self._tracker.open_round(shared, away, len(instruction.cohort))
                self.dismiss(self._fleet.sessions.keys() - set(instruction.cohort))
                self._pause()
            else:
                self.unscored.update(missing)
                self._tracker.say(f"Not scored yet: {listed(missing)}.")
                break
        return shared

    @property
    def _least(self) -> int:
        """The smallest minimum under which some of the noise is unknown to the colluders."""
        return max(MIN_COHORT, self._colluders + 1)

    @property
    def _open_seconds(self) -> float:
        keep_open = self._patience.keep_open
        return self._patience.deadline if keep_open is None else keep_open

    def _likely(self, subjects: Sequence[str]) -> list[str]:
        """Returns those who have connected, or were enrolled, within a week of the latest."""
        seen = {name: self._tracker.last_seen.setdefault(name, time.time()) for name in subjects}
        since = max(seen.values(), default=0) - _LIKELY_SECONDS
        return [name for name in subjects if seen[name] >= since]

    def _minimum(self, cohort: Sequence[str]) -> int:
        wanted = self._patience.quorum or threshold(len(self._likely(cohort)))
        return max(min(wanted, len(cohort)), self._least)

    def _expects(self, missing: Sequence[str], opened: float) -> bool:
        """Returns whether a round that has its minimum should stay open for these devices."""
        if time.time() > opened + self._open_seconds:
            return False
        likely = set(self._likely((*missing, *self._fleet.sessions))).intersection(missing)
        if self._patience.keep_open is None and self._regulars is not None:
            likely.intersection_update(self._regulars)  # One dead device must not slow each round.
        return bool(likely)

    def _refresh(self) -> None:
        availability, status = self._availability, self._tracker.status
        availability.refresh()
        self._tracker.last_seen |= dict.fromkeys(self._fleet.sessions, time.time())
        split, private = self._design.split, set(status.keeping_scores)
        for name in availability.greetings.keys() & {*split.test, *split.validation}:
            (private.add if availability.declined(name, "score") else private.discard)(name)
        if private != set(status.keeping_scores):
            self._tracker.update(keeping_scores=tuple(sorted(private)))

    def _reasons(self, subjects: Sequence[str], role: Role) -> dict[str, str]:
        return {s: why for s in subjects if (why := self._availability.absence(s, role))}

    def _ask(self, pending: HelperSum, subjects: Sequence[str], attempts: "_Attempts") -> None:
        """Sends the round to some connected devices, and puts their answers on disk."""
        assert self._round is not None
        sessions = {name: self._fleet.sessions[name] for name in subjects}
        refusals: dict[str, RefusalCode] = {}
        for response in self._fleet.link(pending.request(subjects)):
            if pending.add(response):
                refusals |= response.refusals
        self._round = self._round.replace(partial_sum=pending.save())
        self._round.save(self._tracker.folder)
        self.dismiss(sessions)
        for name in sessions.keys() - pending.subjects:
            attempts.failed(name, sessions[name], refusals.get(name))

    def _record_asked(self, asked: tuple[str, ...]) -> None:
        assert self._round is not None
        self._round = self._round.replace(asked=tuple(dict.fromkeys((*self._round.asked, *asked))))
        self._round.save(self._tracker.folder)

    def _close(self, charge: BeforeAsking | None) -> tuple[str, ...]:
        """Moves the open round's charge to the run, and returns those who were asked."""
        assert self._round is not None
        self._round.replace(closed=True).save(self._tracker.folder)
        asked, self._round = self._round.asked, None
        if charge and asked:
            charge(asked)
        OpenRound.delete(self._tracker.folder)
        self._tracker.open_round((), {}, 0)
        return asked

    def _wait(self, began: float, shortage: str, awaited: Mapping[str, str] | None = None) -> None:
        """Lets a moment pass, or stops the study if it has waited as long as it may."""
        if not self._fleet.up:
            shortage = "the SuperLink is down"
        if time.monotonic() - began > (inf if self._patience.wait is None else self._patience.wait):
            raise self._cannot_go_on(shortage + (f" ({described(awaited)})" if awaited else ""))
        self._tracker.say(f"Waiting: {shortage}.")
        self.dismiss()
        self._pause(PAUSE / 2)

    def _insist(self, ask: Callable[[bytes, bytes], bytes], secret: bytes, query: bytes) -> bytes:
        """Asks the helper until it answers. It gives the same answer however often it is asked."""
        assert self._round is not None
        began, pause = time.monotonic(), 1.0
        while True:
            try:
                return ask(secret, query)
            except ConnectionError as error:
                shortage = f"the helper cannot be reached ({error})"
            status, end = self._tracker.status, time.monotonic() + pause
            self._tracker.open_round(status.answered, {"the helper": "unreachable"}, status.needed)
            while time.monotonic() < end:
                self._refresh()
                self._wait(began, shortage)
            pause = min(2 * pause, 30)


class _Attempts:
    """Remembers who failed in a round, so that each is asked again only after a growing pause.

    `refused` holds those who will not answer this round at all.
    """

    def __init__(self) -> None:
        self.refused: dict[str, str] = {}
        self._failures: Counter[str] = Counter()
        self._paused: dict[str, tuple[str, float, str]] = {}

    def failed(self, name: str, session: str, code: RefusalCode | None) -> None:
        if code and code not in _PASSING:
            self.refused[name] = MEANINGS[code]
            return
        pause = min(_RETRY_SECONDS * 2 ** min(self._failures[name], 16), _LONGEST_RETRY)
        self._failures[name] += 1
        why = MEANINGS[code] if code else "slow or failing"
        self._paused[name] = session, time.monotonic() + pause, why

    def excuses(self, sessions: Mapping[str, str]) -> dict[str, str]:
        """Says why each device is not to be asked now. A new session ends a pause."""
        now = time.monotonic()
        return self.refused | {
            name: why
            for name, (session, until, why) in self._paused.items()
            if sessions.get(name) == session and now < until
        }
