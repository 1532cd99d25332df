"""Everything that a study needs to go on from where it stopped."""

import hashlib
from pathlib import Path
from typing import Literal, Self

from fedwear_common.errors import InputError
from fedwear_common.learning.model import Snapshot
from fedwear_common.privacy.events import Event
from fedwear_common.record import Record
from fedwear_common.settings import TaskName
from fedwear_common.storage import write_atomically

CHECKPOINT_FILE = "checkpoint.msgpack"


class Row(Record):
    """One round. Under DP there is no loss or spread, since either would be a release."""

    stage: str
    round: int
    subjects: int
    seconds: float
    loss: float | None = None
    spread: float | None = None
    validation: float | None = None


class Charge(Record):
    """Everyone who was asked counts as charged, whether or not an answer came back."""

    event: Event
    cohort: tuple[str, ...]
    group: int = 0


class Pooled(Record):
    """The mean of some subjects' `Score`s, the deviation of its noise, and what it cost each."""

    subjects: tuple[str, ...]
    mean: float | None = None
    noise: float = 0.0
    event: Event | None = None


class Cursor(Record):
    """The next round of the current step, and what its optimiser remembers."""

    round: int = 0
    velocity: bytes = b""
    tail: bytes = b""
    tail_rounds: int = 0
    best: bytes = b""
    best_score: float | None = None


class Checkpoint(Record):
    format: Literal[1] = 1
    step: int = 0
    cursor: Cursor = Cursor()
    model: Snapshot
    linear: Snapshot | None = None
    anchors: tuple[str, ...] = ()
    history: tuple[Row, ...] = ()
    charges: tuple[Charge, ...] = ()
    segments: dict[str, int] = {}
    pooled: dict[TaskName, Pooled] = {}
    scores: dict[str, dict[str, tuple[float, ...]]] = {}
    seconds: float = 0.0

    def save(self, folder: Path) -> None:
        packed = self.pack()
        write_atomically(folder / CHECKPOINT_FILE, hashlib.sha256(packed).digest() + packed)

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        path = folder / CHECKPOINT_FILE
        if not path.exists():
            return None
        stored = path.read_bytes()
        try:
            if hashlib.sha256(stored[32:]).digest() != stored[:32]:
                raise ValueError("its checksum is wrong")
            return cls.unpack(stored[32:])
        except ValueError as error:
            raise InputError(
                f"{path}: the checkpoint is damaged, or from a newer fedwear. "
                "Restore it from a copy, or start a new run."
            ) from error
