"""A gradient for each unit: a subject, a segment, or a random group of segments."""

from collections.abc import Iterable
from functools import partial

import torch
from torch import Tensor, nn

from fedwear_client.backends.examples import chunks
from fedwear_client.backends.pytorch.context import TaskContext, Units, apart, split_by, whole
from fedwear_client.backends.pytorch.losses import head_losses, pretraining_loss, training
from fedwear_client.recordings.windows import Indices
from fedwear_common.privacy.randomness import Stream
from fedwear_common.protocol.tasks import Gradient, LossSpec

_CONTRAST = 64  # Windows that a subject contrasts with each other at once.
_MOST_ENCODED = 256  # Windows that a subject puts through a training encoder in one step.


def gradient(task: Gradient, context: TaskContext) -> Units:
    with training(task.goal, context) as weights:
        if not context.mechanism.by_segment:
            yield _added(_subject_losses(task.goal, context), weights)
            return
        # No dropout: torch keeps 32 bits of a seed, and given those, whether one segment is in
        # would decide the masks of all that follow it.
        context.model.eval()
        yield from (_by_group if task.goal.objective else _by_segment)(task.goal, context, weights)


def _added(losses: Iterable[Tensor], weights: list[nn.Parameter]) -> list[Tensor]:
    for weight in weights:
        weight.grad = torch.zeros_like(weight)
    for loss in losses:
        loss.backward()
    return whole(*(weight.grad for weight in weights if weight.grad is not None))


def _subject_losses(goal: LossSpec, context: TaskContext) -> Iterable[Tensor]:
    """Pieces of the subject's mean loss."""
    for task in goal.tasks or ("activity",):
        examples = context.examples(task)
        indices = context.sample(examples, labelled=goal.objective is None)
        size = max(1, len(indices))
        if "encoder" in goal.parts:
            share = context.model.spec.contract.window / examples.windows.length
            indices = context.rng.permutation(indices)[: max(1, int(_MOST_ENCODED * share))]
            size = max(1, int(_CONTRAST * share))
        for chunk in chunks(indices, size):
            if goal.objective:
                yield pretraining_loss(goal, context, chunk).value * len(chunk) / len(indices)
            else:
                yield head_losses(goal, context, task, chunk).sum() / len(indices)


def _by_group(goal: LossSpec, context: TaskContext, weights: list[nn.Parameter]) -> Units:
    """Each segment draws its group independently, so it changes that group's gradient alone."""
    examples = context.examples("activity")
    indices = context.sample(examples)
    count = len(examples.windows)
    groups = Stream().integers(count, context.mechanism.groups(count))[indices]
    yield from apart(
        lambda members: _added([pretraining_loss(goal, context, members).value], weights),
        (members for members in split_by(groups, indices) if len(members) > 1),
    )


def _by_segment(goal: LossSpec, context: TaskContext, weights: list[nn.Parameter]) -> Units:
    from fedwear_client.backends.pytorch.per_sample import (
        per_sample_gradients,  # Opacus is slow to import.
    )

    def gradients(batch: Indices) -> list[Tensor]:
        losses = partial(head_losses, goal, context, "activity", batch)
        return per_sample_gradients(context.model, weights, losses)

    yield from context.by_segment(
        context.sample(context.examples("activity"), labelled=True), gradients
    )
