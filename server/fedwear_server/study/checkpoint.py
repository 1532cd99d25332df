"""Everything that a study needs to go on from where it stopped."""

import hashlib
from pathlib import Path
from typing import Literal, Self

from fedwear_common.learning.model import Snapshot
from fedwear_common.learning.model_file import MODEL_FILE
from fedwear_common.privacy.events import Event
from fedwear_common.record import Record
from fedwear_common.settings.schema import TaskName
from fedwear_common.storage import write_atomically
from fedwear_common.stored import MIB, reading

CHECKPOINT_FILE = "checkpoint.msgpack"
_LARGEST_FILE = 2048 * MIB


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
        """None if the study has yet to save one. A finished one would be trained over anew."""
        path = folder / CHECKPOINT_FILE
        if not (path.exists() or (folder / MODEL_FILE).exists()):
            return None
        remedy = "Restore the checkpoint from a copy, or start a new run."
        with reading(path, _LARGEST_FILE, remedy, RuntimeError), path.open("rb") as file:
            checksum = file.read(32)
            if hashlib.file_digest(file, "sha256").digest() != checksum:
                raise ValueError("its checksum is wrong")
            file.seek(len(checksum))
            checkpoint = cls.unpack(file.read())
            checkpoint.model.model()  # Its weights must fit this version's layers.
        return checkpoint
