"""Everything that a study needs to go on from where it stopped."""

import hashlib
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import model_validator

from fedwear_common.learning import format_1
from fedwear_common.learning.model import Model
from fedwear_common.learning.model_file import MODEL_FILE
from fedwear_common.learning.spec import Snapshot
from fedwear_common.record import Record
from fedwear_common.storage import write_atomically
from fedwear_common.stored import MIB, reading
from fedwear_server.study.differencing import Groups
from fedwear_server.study.history import CHECKPOINT_FILE, Charge, Pooled, Row

_LARGEST_FILE = 2048 * MIB


class Cursor(Record):
    """The next round of the current step, and what its optimiser remembers.

    `usable` has each target's count of usable units, the expected count and the count's noise, from
    `counted` releases.
    """

    round: int = 0
    velocity: bytes = b""
    tail: bytes = b""
    tail_rounds: int = 0
    usable: tuple[tuple[float, float, float], ...] = ()
    counted: int = 0
    best: bytes = b""
    best_score: float | None = None


class Checkpoint(Record):
    format: Literal[1, 2] = 2
    step: int = 0
    cursor: Cursor = Cursor()
    model: Snapshot
    linear: Snapshot | None = None
    anchors: tuple[str, ...] = ()
    asked: tuple[str, ...] = ()
    summed_together: Groups = ()
    history: tuple[Row, ...] = ()
    charges: tuple[Charge, ...] = ()
    segments: dict[str, int] = {}
    pooled: dict[str, Pooled] = {}
    scores: dict[str, dict[str, tuple[float, ...]]] = {}
    seconds: float = 0.0

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, fields: Any) -> Any:
        match fields:
            case {"format": 1, "model": {"spec": spec}, "cursor": {"best": best} as cursor}:
                cursor = {**cursor, "best": format_1.weights(spec, best)}
                return fields | {"format": 2, "cursor": cursor, "scores": {}}
        return fields

    def save(self, folder: Path) -> None:
        packed = self.pack()
        write_atomically(folder / CHECKPOINT_FILE, hashlib.sha256(packed).digest() + packed)

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        """Returns None if the study has yet to save one. A finished study must have one."""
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
            Model.restore(checkpoint.model)  # Its weights must fit this version's layers.
        return checkpoint
