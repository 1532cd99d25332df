"""What both ways of aggregating have in common when the devices are real."""

import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from itertools import count
from pathlib import Path

from fedwear_common.errors import StudyError
from fedwear_common.flower.envelope import parts_of
from fedwear_common.flower.internals import LARGEST_MESSAGE
from fedwear_common.learning.model_file import MODEL_FILE
from fedwear_common.protocol.greeting import Role
from fedwear_common.protocol.instruction import Instruction
from fedwear_common.protocol.messages import Request, Response
from fedwear_common.protocol.secure_aggregation.roster import MIN_COHORT, threshold
from fedwear_server.aggregation.federation import Federation
from fedwear_server.aggregation.helper_sum import HelperLink
from fedwear_server.deployment.availability import Availability
from fedwear_server.deployment.fleet import Fleet
from fedwear_server.deployment.tracker import Tracker
from fedwear_server.privacy.participants import Participants
from fedwear_server.study.design import Design

PAUSE = 0.5  # Seconds between two looks at who is connected.
_NOTE_BYTES, _FRAMING_BYTES = 4096, 1 << 16  # Upper bounds, for each peer and for each message.
# A device that has restarted lacks its keys, and its peers' until it is greeted. That is no fault.
_RESTARTED = ("no_keys", "unknown_peer")


class LiveFederation(Federation, ABC):
    """A federation of real devices, which come and go.

    Attributes:
        unscored: The held-out devices that were away when they could have been scored.
    """

    def __init__(
        self,
        fleet: Fleet,
        availability: Availability,
        design: Design,
        tracker: Tracker,
        helper: HelperLink | None = None,
    ) -> None:
        super().__init__(self._carry, fleet.roster, helper)
        self._fleet, self._availability, self._design = fleet, availability, design
        self._tracker, self._patience = tracker, tracker.status.patience
        self._trainers = frozenset(design.split.train)
        self.unscored: set[str] = set()
        self._dismissed: dict[str, str] = {}

    @abstractmethod
    def assemble(self) -> int:
        """Waits until training can begin, and returns how many devices are likely to train."""

    def deliver(self, run: Path, subjects: Sequence[str]) -> list[str]:
        """Sends the run's model to these devices, and returns those that are still to get it."""
        self._availability.refresh(insist=True)
        model, trained = (run / MODEL_FILE).read_bytes(), Participants.read(run).trainers
        wanted = [name for name in subjects if self.can_use_model(name)]
        parts = {n: {"model": model, "trained": bytes([n in trained])} for n in wanted}
        replies = self._fleet.ask("evaluate", parts)
        return [n for n in wanted if n not in replies or "kept" not in parts_of(replies[n])]

    def can_use_model(self, name: str) -> bool:
        """Returns False for a device that has left, or that lacks the model's sensors."""
        greeting = self._availability.greetings.get(name)
        lacking = greeting is not None and "sensor" in greeting.refusals.values()
        return name in self._fleet.cards and not lacking

    def dismiss(self, subjects: Collection[str] | None = None) -> None:
        """Tells these devices, or all, that they may leave for now. Each hears it once a session.

        It is a message of its own, because Flower drops the unread reply of a device that has left.
        """
        sessions = self._fleet.sessions
        names = sessions.keys() & (sessions if subjects is None else subjects)
        new = {
            name: sessions[name] for name in names if self._dismissed.get(name) != sessions[name]
        }
        self._dismissed |= new
        self._fleet.ask("query", {name: {"last": b""} for name in new})

    def _unspent(self, subjects: Sequence[str]) -> list[str]:
        """Leaves out those who paid in an earlier run, since pooling takes the whole budget."""
        return [name for name in subjects if not self._design.inherited.get(name)]

    def _check_sensors(self, cohort: Sequence[str]) -> None:
        """Stops a study that names a sensor with which none of these devices has recorded."""
        if missing := self._availability.missing_sensors(
            cohort, self._design.spec.contract.sensors
        ):
            raise self._cannot_go_on(f"no device has recorded {missing[0]}. Change --sensors")

    def _with_late_joiners(self, planned: tuple[str, ...]) -> tuple[str, ...]:
        everyone = self._trainers == set(planned)
        return tuple(sorted((*planned, *self._availability.late))) if everyone else planned

    def _carry(self, request: Request) -> Iterator[Response]:
        silent = set(request.notes)
        for response in self._fleet.link(request):
            restarted = (name for name, code in response.refusals.items() if code in _RESTARTED)
            silent -= {*response.notes, *restarted}
            yield response
        self._availability.missed(silent)

    def _fewest(self, *, masked: bool = True) -> int:
        """Returns the size of the smallest cohort that the protocol allows."""
        return next(n for n in count(MIN_COHORT if masked else 1) if threshold(n) > self._colluders)

    @property
    def _colluders(self) -> int:
        privacy = self._design.settings.privacy
        return privacy.colluders if self._design.private and privacy.trust == "distributed" else 0

    def _pause(self, seconds: float = PAUSE) -> None:
        self._tracker.tick()
        time.sleep(seconds)

    def _cannot_go_on(self, shortage: str, codes: Sequence[str | None] = ()) -> StudyError:
        plain = "policy" in codes and not self._design.private
        hint = " A device's default policy needs --epsilon." if plain else ""
        return StudyError(f"The study cannot go on: {shortage}.{hint}")


def role_in(instruction: Instruction) -> Role:
    return "pool" if instruction.stage == "evaluate" else "train"


def check_size(instruction: Instruction) -> None:
    """Raises StudyError if the instruction, or an answer to it, would not fit in a message."""
    notes = 0 if instruction.helper else _NOTE_BYTES * len(instruction.cohort)
    largest = max(8 * instruction.dimension, len(instruction.for_devices()))
    if largest + notes + _FRAMING_BYTES > LARGEST_MESSAGE:
        raise StudyError(
            f"A round needs a message of over {LARGEST_MESSAGE >> 20} MB, which devices and "
            "the server refuse. Choose a smaller model."
        )
