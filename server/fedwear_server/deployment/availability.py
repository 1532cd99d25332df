"""Which devices can be asked now, and why the others cannot."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from typing import get_args

from flwr.app import RecordDict

from fedwear_common.errors import RefusalCode
from fedwear_common.flower.envelope import unwrap
from fedwear_common.protocol.greeting import Greeting, Proposal, Role
from fedwear_server.aggregation.responses import MEANINGS
from fedwear_server.deployment.fleet import Fleet

_LONGEST_REST = 32  # Rounds.


class Availability:
    """A device is greeted each time that it connects, since its owner may have changed its mind."""

    def __init__(
        self,
        fleet: Fleet,
        subjects: Sequence[str],
        propose: Callable[[Iterable[str]], dict[str, Proposal]],
    ) -> None:
        self._fleet, self._subjects, self._propose = fleet, subjects, propose
        self._greeted: dict[str, str] = {}
        self.greetings: dict[str, Greeting] = {}
        self.real = False
        """Set once the run is recorded as real, after which synthetic data may not enter it."""
        self._strikes: Counter[str] = Counter()
        self._rests: Counter[str] = Counter()

    def refresh(self, *, insist: bool = False) -> None:
        """Unless it is to `insist`, it does not wait again for a device that is resting."""
        self._fleet.refresh()
        sessions = self._fleet.sessions
        new = [
            name
            for name in self._subjects
            if sessions.get(name) not in (None, self._greeted.get(name))
            and (insist or not self._rests[name])
        ]
        if not new:
            return
        parts = {name: {"proposal": each.pack()} for name, each in self._propose(new).items()}
        replies = self._fleet.ask("query", parts)
        for name in new:
            self.greetings.pop(name, None)
            if name in replies:
                self._greeted[name], self.greetings[name] = sessions[name], _read(replies[name])
        self.missed(name for name in new if name not in replies)

    def missed(self, subjects: Iterable[str]) -> None:
        """A device that fails twice running sits out ever more rounds, so as not to slow each."""
        for name in subjects if self._fleet.up else ():
            self._strikes[name] += 1
            self._rests[name] = min(2 ** self._strikes[name] - 2, _LONGEST_REST)

    def round_done(self, contributors: Iterable[str]) -> None:
        self._rests -= Counter(self._rests.keys())
        for name in contributors:
            del self._strikes[name], self._rests[name]

    def declined(self, name: str, role: Role) -> bool:
        greeting = self.greetings.get(name)
        return name not in self._fleet.cards or (greeting is not None and role in greeting.refusals)

    def absences(self, subjects: Sequence[str], role: Role, *, rest: bool) -> dict[str, str]:
        """Why each of these cannot be in a cohort with the remainder. `rest` spares the failing."""
        absent = {s: why for s in subjects if (why := self._absence(s, role, rest))}
        while role != "score" and (
            misfit := self._misfit([s for s in subjects if s not in absent])
        ):
            absent |= misfit
        return absent

    def _absence(self, name: str, role: Role, rest: bool) -> str | None:
        if name not in self._fleet.cards:
            return "revoked"
        if self.declined(name, role):
            return MEANINGS[self.greetings[name].refusals[role]]
        if name not in self._fleet.sessions:
            return "not connected"
        if self.real and name in self.greetings and self.greetings[name].synthetic:
            return "synthetic data in a real study"
        if self._greeted.get(name) != self._fleet.sessions[name] or (rest and self._rests[name]):
            return "slow or failing"
        return None

    def _misfit(self, cohort: Collection[str]) -> dict[str, str]:
        """The one in the most pairs that have not approved each other, or else the choosy."""
        quarrels: Counter[str] = Counter()
        for name in cohort:
            for stranger in set(self.greetings[name].strangers).intersection(cohort):
                quarrels.update((name, stranger))
        if quarrels:
            worst = max(sorted(quarrels), key=quarrels.__getitem__)
            return {worst: "owners must approve the newest invitation"}
        choosy = (name for name in cohort if self.greetings[name].smallest_cohort > len(cohort))
        return dict.fromkeys(choosy, MEANINGS["small_cohort"])


def described(absences: dict[str, str]) -> str:
    groups: defaultdict[str, list[str]] = defaultdict(list)
    for name, why in absences.items():
        groups[why].append(name)
    return "; ".join(f"{listed(names)}: {why}" for why, names in groups.items())


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:20]) + (f" and {len(names) - 20} more" if len(names) > 20 else "")


def _read(reply: RecordDict) -> Greeting:
    try:
        return Greeting.unpack(unwrap(reply, "greeting"))
    except ValueError:
        code: RefusalCode = "protocol"
    with suppress(ValueError):
        code = "version" if unwrap(reply, "refusal") == b"version" else code
    return Greeting(refusals=dict.fromkeys(get_args(Role), code))
