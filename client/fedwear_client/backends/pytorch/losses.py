"""The loss that a goal names, on some of a subject's windows."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedwear_client.backends.pytorch.context import TaskContext
from fedwear_client.recordings.windows import Indices
from fedwear_common.learning.objectives import OBJECTIVES
from fedwear_common.learning.objectives.batch import Batch, Loss
from fedwear_common.protocol.tasks import LossSpec
from fedwear_common.settings.schema import TaskName
from fedwear_common.signals.views import Augmenter


@contextmanager
def training(
    goal: LossSpec, context: TaskContext, *, mixed: bool = False
) -> Iterator[list[nn.Parameter]]:
    """Unfreezes the goal's weights alone, and seeds dropout without disturbing the caller.

    With `mixed`, convolutions use bfloat16 on a processor that has instructions for it.
    """
    weights = context.model.trainable(goal.parts, goal.frozen_layers)
    context.model.requires_grad_(False).train("encoder" in goal.parts)
    for weight in weights:
        weight.requires_grad_()
    brief = mixed and weights[0].is_cpu and torch.cpu.get_capabilities().get("avx512_bf16")
    context.model.encoder.precision = torch.bfloat16 if brief else torch.float32
    with torch.random.fork_rng(), torch.enable_grad():
        # `torch.manual_seed` spends half a millisecond on accelerators that are not there.
        seed = torch.default_generator.manual_seed if weights[0].is_cpu else torch.manual_seed
        seed(int(context.rng.integers(2**63)))
        try:
            yield weights
        finally:
            context.model.eval().zero_grad()
            context.model.encoder.precision = torch.float32


def _augmenter(goal: LossSpec, context: TaskContext) -> Augmenter:
    return Augmenter(goal.views, context.model.spec.contract.sensors, context.rng)


def pretraining_loss(goal: LossSpec, context: TaskContext, indices: Indices) -> Loss:
    assert goal.objective is not None
    examples = context.examples("activity")
    windows = neighbours = examples.take(context.model, indices)
    if goal.neighbours and not context.mechanism.by_segment:  # A segment's views stay inside it.
        near = examples.windows.nearby(indices, goal.neighbours, context.rng)
        neighbours = examples.take(context.model, near)
    batch = Batch(windows, neighbours, _augmenter(goal, context))
    return OBJECTIVES[goal.objective].loss(context.model, batch, goal)


def head_losses(goal: LossSpec, context: TaskContext, task: TaskName, indices: Indices) -> Tensor:
    """(windows,). Each depends on its own window and label alone."""
    model, examples = context.model, context.examples(task)
    if "encoder" in goal.parts:
        embedded = model.embed(examples.take(model, indices), _augmenter(goal, context))
        inputs = torch.cat([embedded, examples.features(model, indices)], 1)
    else:
        inputs = examples.inputs(model, indices)
    outputs, targets = model.heads[task](inputs), examples.targets[indices].to(inputs.device)
    if task == "fatigue":
        return functional.mse_loss(outputs[:, 0], model.scores(targets), reduction="none") / 2
    return functional.cross_entropy(
        outputs, targets, reduction="none", label_smoothing=goal.smoothing
    )
