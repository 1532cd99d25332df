"""A round with a helper that is waiting for answers. It is on disk, since that may take days."""

import hashlib
from typing import Literal, Self

from fedwear_common.protocol.instruction import HelperRound, Instruction
from fedwear_common.record import Record
from fedwear_common.storage import write_atomically
from fedwear_common.stored import MIB, reading
from fedwear_server.deployment.status import StudyFolder

_FILE = "round.msgpack"


class OpenRound(Record):
    """All that is needed to send the same instruction again, and to keep the answers so far.

    Attributes:
        question: The hash of the instruction, apart from whom it asks.
        cohort, minimum, helper: The rest of the instruction.
        exclusive: Only the cohort may answer, and no late joiner in place of one of them.
        opened: Its Unix time.
        asked: Those who were sent the instruction. Each is written here first.
        partial_sum: What `HelperSum.save` returned. It is masked.
        closed: Its charge has gone to the run's checkpoint, or is about to.
        abandoned: It stands in for a paid round whose instruction could not be made again, as
            after an upgrade. It is charged to those who were asked, and counts as lost.
    """

    format: Literal[1] = 1
    question: bytes
    stage: str
    draw: int
    cohort: tuple[str, ...]
    minimum: int
    helper: HelperRound
    exclusive: bool
    opened: float
    asked: tuple[str, ...] = ()
    partial_sum: bytes = b""
    closed: bool = False
    abandoned: bool = False

    @staticmethod
    def question_of(instruction: Instruction) -> bytes:
        bare = instruction.replace(cohort=(), minimum=0, helper=None)
        return hashlib.sha256(bare.pack()).digest()

    @classmethod
    def load(cls, folder: StudyFolder) -> Self | None:
        if not (path := folder.path / _FILE).exists():
            return None
        with reading(path, 512 * MIB, "Restore it: it says who has paid for the open round."):
            return cls.unpack(path.read_bytes())

    def save(self, folder: StudyFolder) -> None:
        write_atomically(folder.path / _FILE, self.pack())

    @staticmethod
    def delete(folder: StudyFolder) -> None:
        (folder.path / _FILE).unlink(missing_ok=True)
