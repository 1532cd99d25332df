"""Keeps a running study's status up to date on disk."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from math import inf
from pathlib import Path

from fedwear_common.errors import StudyError
from fedwear_common.privacy.events import merge
from fedwear_server.deployment.status import StudyFolder, StudyStatus
from fedwear_server.study.checkpoint import Checkpoint
from fedwear_server.study.history import Row
from fedwear_server.study.progress import Phase, Progress

_WRITE_SECONDS = 1.0


def asking_rounds(phases: Iterable[Phase]) -> int:
    """Counts the rounds of these phases, apart from the steps that the server takes alone."""
    return sum(phase.rounds for phase in phases if phase.cost)


class Tracker:
    """A `Progress` that records what it hears, and passes it on to `progress`.

    Attributes:
        last_seen: Goes into the status whenever that is written.
        away_seconds: How long a device that is not connected is given to connect.
    """

    def __init__(self, folder: StudyFolder, status: StudyStatus, progress: Progress) -> None:
        self.folder, self.status, self._progress = folder, status, progress
        self.last_seen = dict(status.last_seen)
        self.away_seconds = status.patience.deadline
        self._phases: Sequence[Phase] = ()
        self._first, self._asked = (time.time(), 0), False
        self._written, self._said, self._changed = -inf, "", False

    def plan(self, title: str, phases: Sequence[Phase], studies_after: int) -> None:
        self._phases = phases
        # A finished study comes here again to score the devices that it missed.
        state = "finished" if self.status.state == "finished" else "running"
        self.update(state=state, rounds=asking_rounds(phases))
        self._progress.plan(title, phases, studies_after)

    def advance(self, phase: int, rounds_done: int, row: Row | None) -> None:
        done, ends = asking_rounds(self._phases[:phase]) + rounds_done, None
        # The pace is measured from the first round that had to ask anyone.
        if not self._asked:
            self._first = time.time(), done
        began, before = self._first
        if done > before:
            left = (time.time() - began) / (done - before) * (self.status.rounds - done)
            ends = datetime.now(UTC) + timedelta(seconds=left)
        self._change(stage=self._phases[phase].name, rounds_done=done, ends=ends)
        state = Checkpoint.load(Path(self.status.run)) if self.status.budget else None
        if state and state.charges:
            turns = Counter(name for charge in state.charges for name in charge.cohort)
            most = max(turns, key=turns.__getitem__, default="")
            self._change(events=merge(c.event for c in state.charges if most in c.cohort))
        self.tick()
        self._progress.advance(phase, rounds_done, row)

    def note(self, text: str) -> None:
        self._progress.note(text)

    def say(self, text: str) -> None:
        """Passes on a note unless it repeats the last one."""
        if text != self._said:
            self.note(text)
        self._said = text

    def open_round(self, answered: Iterable[str], awaited: Mapping[str, str], needed: int) -> None:
        self._asked = self.status.state == "running" and bool(self._phases)
        self._change(answered=tuple(answered), awaited=dict(awaited), needed=needed)
        self.tick()

    def tick(self) -> None:
        """Writes what has changed, now and then. Raises StudyError if the study is to stop."""
        if self._changed and time.monotonic() - self._written > _WRITE_SECONDS:
            self.update()
        if self.folder.stop_file.exists():
            raise StudyError("The study was stopped with `fedwear server stop`.")

    def update(self, **changes: object) -> None:
        """Changes the status, and writes it at once."""
        self._change(last_seen=self.last_seen, **changes)
        self.folder.save(self.status)
        self._written, self._changed = time.monotonic(), False

    def _change(self, **changes: object) -> None:
        if any(getattr(self.status, name) != value for name, value in changes.items()):
            self.status, self._changed = self.status.replace(**changes), True
