"""What a study tells whoever is watching it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from fedwear_server.study.history import Row


@dataclass(frozen=True)
class Phase:
    """`cost` is a rough guess at one round's time, relative to the other phases."""

    name: str
    rounds: int
    cost: float


class Progress(Protocol):
    def plan(self, title: str, phases: Sequence[Phase], studies_after: int) -> None:
        """A study begins. `studies_after` more like it follow: the other folds."""

    def advance(self, phase: int, rounds_done: int, row: Row | None) -> None:
        """All earlier phases are done. A resumed study starts in the middle."""

    def note(self, text: str) -> None: ...


class Silent:
    def plan(self, title: str, phases: Sequence[Phase], studies_after: int) -> None:
        pass

    def advance(self, phase: int, rounds_done: int, row: Row | None) -> None:
        pass

    def note(self, text: str) -> None:
        pass
