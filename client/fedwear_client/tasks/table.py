"""Which function answers which task."""

from collections.abc import Callable
from typing import Any

import torch

from fedwear_client.tasks import evaluation, gradients, statistics, training
from fedwear_client.tasks.job import Job, Units
from fedwear_common.tasks import Task

_TASKS: dict[str, Callable[[Any, Job], Units]] = {
    "moments": statistics.moments,
    "labels": statistics.label_counts,
    "gram": statistics.gram,
    "leave_out": statistics.leave_out,
    "train": training.train,
    "gradient": gradients.gradient,
    "evaluate": evaluation.evaluate,
    "score": evaluation.score,
}


def units(task: Task, job: Job) -> Units:
    with torch.no_grad():
        yield from _TASKS[task.kind](task, job)
