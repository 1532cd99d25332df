"""Local training for FedAvg, in a study without differential privacy."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch

from fedwear_client.backends.pytorch.context import Blocks, TaskContext, whole
from fedwear_client.backends.pytorch.losses import head_losses, pretraining_loss
from fedwear_client.recordings.windows import Indices
from fedwear_common.learning.losses import training
from fedwear_common.learning.model import flatten
from fedwear_common.learning.objectives.batch import Loss
from fedwear_common.protocol.tasks import Train


def _batches(task: Train, context: TaskContext, indices: Indices, size: int) -> list[Indices]:
    def epochs() -> Iterator[Indices]:
        for _ in range(task.training.epochs if len(indices) else 0):
            count = max(1, round(len(indices) / size))
            yield from np.array_split(context.rng.permutation(indices), count)

    return list(islice(epochs(), task.training.steps))


def _losses(task: Train, context: TaskContext) -> Iterator[tuple[Loss, int]]:
    """Yields each step's loss, and how many windows it covers."""
    spec, size = task.loss, task.training.batch_size
    if spec.objective:
        for batch in _batches(task, context, context.examples(None).everything, size):
            if len(batch) > 1:
                yield pretraining_loss(spec, context, batch), len(batch)
        return
    plans = {}
    for name in spec.targets:
        examples = context.examples(name)
        # A batch holds the same length of signal for each task.
        share = context.model.spec.contract.window / examples.windows.length
        plans[name] = _batches(
            task, context, np.flatnonzero(examples.labelled), max(2, int(size * share))
        )
    for step in range(max(map(len, plans.values()))):
        losses = [head_losses(spec, context, n, p[step]) for n, p in plans.items() if step < len(p)]
        yield Loss(torch.stack([loss.mean() for loss in losses]).sum()), sum(map(len, losses))


def train(task: Train, context: TaskContext) -> Blocks:
    with training(
        task.loss, context.model, context.rng, mixed=task.precision == "mixed"
    ) as weights:
        before, rate = flatten(weights), task.training.learning_rate
        encoder = set(context.model.encoder.parameters())
        groups = [
            {"params": [w for w in weights if w in encoder], "lr": rate * task.encoder_rate},
            {"params": [w for w in weights if w not in encoder], "lr": rate},
        ]
        kind = torch.optim.Adam if task.training.optimiser == "adam" else torch.optim.SGD
        optimiser, totals = kind(groups, fused=True), np.zeros(3)
        for loss, windows in _losses(task, context):
            optimiser.zero_grad()
            loss.value.backward()
            optimiser.step()
            totals += np.array([1, loss.value.item(), loss.spread]) * windows
        change = (flatten(weights) - before).cpu().double()
    yield whole(change * totals[0], torch.from_numpy(totals))
