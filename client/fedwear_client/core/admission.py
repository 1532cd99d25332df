"""An instruction, unpacked and checked once for all the subjects that a node hosts."""

import hashlib
from dataclasses import dataclass
from typing import Self

from fedwear_common.errors import Refusal
from fedwear_common.privacy.mechanism import Mechanism
from fedwear_common.protocol.instruction import Instruction


@dataclass(frozen=True)
class Order:
    instruction: Instruction
    digest: bytes
    mechanism: Mechanism

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        try:
            instruction = Instruction.unpack(packed)
            return cls(instruction, hashlib.sha256(packed).digest(), instruction.mechanism)
        except ValueError as error:
            raise Refusal("protocol", f"the instruction is malformed: {error}") from error
