"""A run's progress in the terminal."""

import time
from collections.abc import Callable, Sequence
from math import inf
from typing import Self

from rich import progress as bars
from rich.console import Console
from rich.table import Column
from rich.text import Text

from fedwear_server.reports import wording
from fedwear_server.reports.console import printable
from fedwear_server.reports.pace import Pace
from fedwear_server.study.history import Row
from fedwear_server.study.progress import Phase

_QUIET_SECONDS = 10


class TerminalProgress:
    """Draws a bar on stderr, or writes a line now and then where that is no terminal.

    If `write` is given, it gets those lines instead, without their line breaks.
    """

    def __init__(
        self,
        write: Callable[[str], None] | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        console = Console(stderr=True)
        self._write = write or (lambda text: console.print(Text(text), soft_wrap=True))
        self._clock, self._pace = clock, Pace()
        self._phases: Sequence[Phase] = ()
        self._announced: set[int] = set()
        self._last_line = -inf
        self._bar = bars.Progress(
            bars.BarColumn(bar_width=20),
            bars.TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True)),
            console=console,
            transient=True,
            refresh_per_second=4,
            disable=write is not None or not console.is_interactive,
        )
        self._task = self._bar.add_task("", total=1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def plan(self, title: str, phases: Sequence[Phase], studies_after: int) -> None:
        self._phases, self._announced = phases, set()
        self._pace.plan(phases, studies_after, self._clock())
        self.note(f"Training on {title}.")
        self._bar.start()  # Not before, since a download draws a bar of its own.

    def advance(self, phase: int, rounds_done: int, row: Row | None) -> None:
        now, current = self._clock(), self._phases[phase]
        self._pace.advance(phase, rounds_done, now)
        parts = [f"{self._pace.fraction:4.0%} {wording.stage_name(current.name)}"]
        if current.rounds > 1:
            parts.append(f"round {rounds_done}/{current.rounds}")
        if row and row.loss is not None:
            parts.append(f"loss {row.loss:.3f}")
        if (left := self._pace.seconds_left) is not None:
            parts.append(f"about {wording.duration(_rough(left))} left")
        status = ", ".join(parts)
        self._bar.update(self._task, completed=self._pace.fraction, description=status)
        news = row is not None and phase not in self._announced
        if self._bar.disable and (news or now - self._last_line >= _QUIET_SECONDS):
            self._write(status)
            self._last_line = now
        if row:
            self._announced.add(phase)

    def note(self, text: str) -> None:
        self._write(printable(text))


def _rough(seconds: float) -> float:
    """Rounds an estimate, so that it shows no more digits than it has."""
    step = 1 if seconds < 30 else 5 if seconds < 120 else 30
    return max(1, round(seconds / step)) * step
