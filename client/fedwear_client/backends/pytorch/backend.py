"""Computes each kind of task with PyTorch."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch

from fedwear_client.backends.pytorch import (
    evaluation,
    gradients,
    private_heads,
    statistics,
    training,
)
from fedwear_client.backends.pytorch.context import Blocks, TaskContext
from fedwear_client.backends.pytorch.local_data import LocalData, seeded
from fedwear_client.backends.pytorch.spill import Spill
from fedwear_client.core.backend import Load, Units
from fedwear_common.errors import InputError, Refusal
from fedwear_common.learning.dimensions import dimension
from fedwear_common.learning.model import Model
from fedwear_common.learning.spec import ModelSpec
from fedwear_common.learning.trial import check_loss
from fedwear_common.protocol.instruction import Instruction
from fedwear_common.protocol.tasks import Gradient

_TASKS: dict[str, Callable[[Any, TaskContext], Blocks]] = {
    "moments": statistics.moments,
    "labels": statistics.label_counts,
    "gram": statistics.gram,
    "leave_out": statistics.leave_out,
    "cross_validate": statistics.cross_validate,
    "train": training.train,
    "gradient": gradients.gradient,
    "head": private_heads.head_statistic,
    "evaluate": evaluation.evaluate,
    "score": evaluation.score,
}


@lru_cache(maxsize=2)
def _shared_model(spec: ModelSpec) -> Model:
    """Validating a spec has bounded the size of its model."""
    return Model(spec).to("cuda" if torch.cuda.is_available() else "cpu")


class TorchBackend:
    """A `Backend`. `secret` never leaves the device; under DP it fixes which labels are kept."""

    def __init__(self, subject: str, load: Load, secret: bytes, spill: Spill | None = None) -> None:
        self.load, self._subject = load, subject
        self._data = LocalData(subject, load, secret, spill)

    def check(self, instruction: Instruction) -> None:
        task, spec = instruction.task, instruction.spec
        try:
            model = _shared_model(spec)
            size = 4 * sum(tensor.numel() for tensor in model.state_dict().values())
            if (len(instruction.weights), instruction.dimension) != (size, dimension(task, model)):
                raise ValueError("its weights or its dimension do not fit its model")
            if instruction.mechanism.by_segment and spec.architecture.personal:
                raise ValueError("a person's baseline would tie their segments together")
            if isinstance(task, Gradient) and task.loss.encoder:
                check_loss(spec, task.loss, by_segment=instruction.mechanism.by_segment)
        except (InputError, ValueError, RuntimeError, KeyError) as error:
            raise Refusal("protocol", f"the instruction cannot be computed: {error}") from error

    def count_segments(self, instruction: Instruction) -> int:
        return len(self._data.examples(instruction, None).windows)

    def compute(self, instruction: Instruction) -> Units:
        task = instruction.task
        with torch.no_grad():
            for blocks in _TASKS[task.kind](task, self.context(instruction)):
                yield [block.numpy(force=True) for block in blocks]

    def context(self, instruction: Instruction) -> TaskContext:
        """Its model is shared by all the subjects of a process, and lasts until the next call."""
        model = _shared_model(instruction.spec).load(instruction.weights)
        # With no seed, numpy takes one from the operating system.
        rng = np.random.default_rng()
        if instruction.noise is None:
            rng = seeded(self._subject, instruction.seed, instruction.draw)
        examples = partial(self._data.examples, instruction)
        return TaskContext(model, instruction.mechanism, examples, rng)
