"""Which devices can be asked now, and why the others cannot."""

import time
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import get_args

from flwr.app import RecordDict

from fedwear_common.errors import RefusalCode
from fedwear_common.flower.envelope import parts_of, unwrap
from fedwear_common.protocol.greeting import Greeting, Role
from fedwear_server.aggregation.responses import MEANINGS
from fedwear_server.deployment.fleet import Fleet
from fedwear_server.deployment.proposals import Proposer

TOO_SMALL = MEANINGS["small_cohort"]
_LONGEST_REST = 32  # Rounds.
_AWAKE_SECONDS = 5  # A device that has replied within this time is taken to be awake.


class Availability:
    """Greets devices as they connect, and keeps track of those that decline or fail.

    Attributes:
        greetings: Each device's last answer to the study's proposal.
        late: The devices that have joined since the run began. They train.
        synthetic: Set once the run is recorded as wholly synthetic or wholly real, after which the
            other kind of data may not enter it.
    """

    def __init__(self, fleet: Fleet, proposer: Proposer) -> None:
        self._fleet, self._proposer = fleet, proposer
        self._greeted: dict[str, str] = {}
        self.greetings: dict[str, Greeting] = {}
        self.late: tuple[str, ...] = ()
        self.synthetic: bool | None = None
        self._strikes: Counter[str] = Counter()
        self._rests: Counter[str] = Counter()

    def refresh(self, *, insist: bool = False) -> None:
        """Greets whoever has connected. Only `insist` makes it wait again for a resting device."""
        fleet, proposer = self._fleet, self._proposer
        fleet.refresh()
        late = proposer.late_joiners(fleet.cards)
        if proposer.among_peers and set(late) - set(self.late):
            self._greeted.clear()  # Every peer needs the newcomers' certificates.
        self.late, new = late, []
        for name in fleet.sessions.keys() & {*proposer.subjects, *late}:
            # Among peers, a device that has restarted must hear again who the others are.
            if not proposer.among_peers and name in self._greeted and self._willing(name):
                self._greeted[name] = fleet.sessions[name]
            elif fleet.sessions[name] != self._greeted.get(name):
                new += [name] * (insist or not self._rests[name])
        if not new:
            return
        sessions, proposals = fleet.sessions, proposer.propose(new, late, fleet.cards)
        replies = fleet.ask("query", {n: {"proposal": p.pack()} for n, p in proposals.items()})
        for name in replies:
            self._greeted[name], self.greetings[name] = sessions[name], _read(replies[name])
        self.missed(name for name in new if name not in replies)

    def roll_call(self, subjects: Iterable[str]) -> bool:
        """Returns whether they are all awake. A sleeping device looks connected for a while."""
        since = time.monotonic() - _AWAKE_SECONDS
        quiet = [name for name in subjects if self._fleet.heard.get(name, since) <= since]
        asleep = set(quiet) - self._fleet.ask("query", {name: {} for name in quiet}).keys()
        self.forget(asleep)
        return not asleep

    def forget(self, subjects: Iterable[str]) -> None:
        """Makes these devices absent until they have answered another greeting."""
        for name in subjects:
            self._greeted.pop(name, None)

    def missed(self, subjects: Iterable[str]) -> None:
        """Counts a failure. After two in a row, a device sits out more and more rounds."""
        for name in subjects if self._fleet.up else ():
            self._strikes[name] += 1
            self._rests[name] = min(2 ** self._strikes[name] - 2, _LONGEST_REST)

    def round_done(self, contributors: Iterable[str]) -> None:
        self._rests -= Counter(self._rests.keys())
        for name in contributors:
            del self._strikes[name], self._rests[name]

    def refusal(self, name: str, role: Role) -> RefusalCode | None:
        return self.greetings[name].refusals.get(role) if name in self.greetings else None

    def declined(self, name: str, role: Role) -> bool:
        """Returns whether a device has left, or said that it will not take this role."""
        return name not in self._fleet.cards or self.refusal(name, role) is not None

    def absence(self, name: str, role: Role, *, rest: bool = False) -> str | None:
        """Says why a device cannot be asked now. With `rest`, one that keeps failing cannot."""
        if name not in self._fleet.cards:
            return "withdrawn" if name in self._fleet.withdrawn else "revoked"
        if code := self.refusal(name, role):
            return MEANINGS[code]
        if name not in self._fleet.sessions:
            return "not connected"
        if name in self.greetings and self.synthetic not in (None, self.greetings[name].synthetic):
            return (
                "real data in a synthetic study"
                if self.synthetic
                else "synthetic data in a real study"
            )
        if self._greeted.get(name) != self._fleet.sessions[name] or (rest and self._rests[name]):
            return "slow or failing"
        return None

    def absences(self, subjects: Sequence[str], role: Role, *, rest: bool) -> dict[str, str]:
        """Says why each of these devices cannot be in a cohort with the others."""
        absent = {s: why for s in subjects if (why := self.absence(s, role, rest=rest))}
        while role != "score" and (
            misfit := self._misfit([s for s in subjects if s not in absent])
        ):
            absent |= misfit
        return absent

    def missing_sensors(self, subjects: Iterable[str], sensors: Sequence[str]) -> list[str]:
        """Returns the sensors that none of these devices said it has."""
        had = {sensor for name in subjects for sensor in self.greetings[name].sensors}
        return [sensor for sensor in sensors if sensor not in had]

    def _willing(self, name: str) -> bool:
        return not self.greetings[name].refusals.keys() & {"train", "pool"}

    def _misfit(self, cohort: Collection[str]) -> dict[str, str]:
        """Picks the device in the most distrustful pairs, or else those that want more peers."""
        distrust: Counter[str] = Counter()
        for name in cohort:
            for stranger in set(self.greetings[name].strangers).intersection(cohort):
                distrust.update((name, stranger))
        if distrust:
            worst = max(sorted(distrust), key=distrust.__getitem__)
            return {worst: "owners must approve the newest invitation"}
        wanting = (name for name in cohort if self.greetings[name].smallest_cohort > len(cohort))
        return dict.fromkeys(wanting, TOO_SMALL)


def _read(reply: RecordDict) -> Greeting:
    try:
        return Greeting.unpack(unwrap(reply, "greeting"))
    except ValueError:
        code: RefusalCode = "version" if b"version" in parts_of(reply).values() else "protocol"
        return Greeting(refusals=dict.fromkeys(get_args(Role), code))
