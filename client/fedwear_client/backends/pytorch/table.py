"""Which function answers which task."""

from collections.abc import Callable
from typing import Any

import torch

from fedwear_client.backends.pytorch import evaluation, gradients, statistics, training
from fedwear_client.backends.pytorch.context import TaskContext, Units
from fedwear_common.protocol.tasks import Task

_TASKS: dict[str, Callable[[Any, TaskContext], Units]] = {
    "moments": statistics.moments,
    "labels": statistics.label_counts,
    "gram": statistics.gram,
    "leave_out": statistics.leave_out,
    "train": training.train,
    "gradient": gradients.gradient,
    "evaluate": evaluation.evaluate,
    "score": evaluation.score,
}


def units(task: Task, context: TaskContext) -> Units:
    with torch.no_grad():
        yield from _TASKS[task.kind](task, context)
