"""An instruction, unpacked and checked once for all the subjects that a node hosts."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import torch

from fedwear_common.errors import Refusal
from fedwear_common.learning.model import Model
from fedwear_common.learning.spec import ModelSpec
from fedwear_common.privacy.mechanism import Mechanism
from fedwear_common.protocol.instruction import Instruction

_MOST_VALUES = 2**24


@lru_cache(maxsize=2)
def _model(spec: ModelSpec) -> Model:
    """Validating a spec has bounded the size of its model."""
    return Model(spec).to("cuda" if torch.cuda.is_available() else "cpu")


@dataclass(frozen=True)
class Order:
    instruction: Instruction
    digest: bytes
    mechanism: Mechanism

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        try:
            instruction = Instruction.unpack(packed)
            mechanism = instruction.mechanism(_model(instruction.spec).load(instruction.weights))
        except (ValueError, RuntimeError, KeyError, AttributeError) as error:
            raise Refusal("protocol", f"the instruction is malformed: {error}") from error
        if mechanism.dimension > _MOST_VALUES:
            raise Refusal("protocol", f"a vector has at most {_MOST_VALUES} values")
        return cls(instruction, hashlib.sha256(packed).digest(), mechanism)

    def model(self) -> Model:
        """With the server's weights. It is shared, so it lasts until the next call."""
        return _model(self.instruction.spec).load(self.instruction.weights)
