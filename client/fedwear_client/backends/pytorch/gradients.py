"""DP-SGD's gradient for each unit: a subject, a segment, or a random group of segments."""

from collections.abc import Iterable
from math import ceil

import numpy as np
import torch
from torch import Tensor, nn

from fedwear_client.backends.pytorch.context import Blocks, TaskContext, apart, split_by, whole
from fedwear_client.backends.pytorch.losses import head_losses, pretraining_loss
from fedwear_client.recordings.windows import Indices
from fedwear_common.learning.losses import training
from fedwear_common.privacy.randomness import RandomStream
from fedwear_common.protocol.tasks import Gradient, LossSpec

_CONTRAST = 64  # Windows that a subject contrasts with each other at once.
_MOST_ENCODED = 256  # Windows that a subject puts through a training encoder in one step.


def gradient(task: Gradient, context: TaskContext) -> Blocks:
    spec = task.loss
    with training(spec, context.model, context.rng) as weights:
        if not context.mechanism.by_segment:
            yield _backward(_subject_losses(spec, context), weights)
            return
        # No dropout: torch keeps 32 bits of a seed, and given those, whether one segment is in
        # would decide the masks of all that follow it.
        context.model.eval()
        yield from (_by_group if spec.objective else _by_segment)(spec, context, weights)


def _backward(losses: Iterable[Tensor], weights: list[nn.Parameter]) -> list[Tensor]:
    """Returns the gradient of the losses' sum, as one unit."""
    for weight in weights:
        weight.grad = torch.zeros_like(weight)
    for loss in losses:
        loss.backward()
    return whole(*(weight.grad for weight in weights if weight.grad is not None))


def _subject_losses(spec: LossSpec, context: TaskContext) -> Iterable[Tensor]:
    """Yields the pieces of the subject's mean loss."""
    for target in spec.targets or (None,):
        examples = context.examples(target)
        counts = examples.labelled if target else examples.everything >= 0
        indices = context.sample(examples, counts)
        size = max(1, len(indices))
        if spec.encoder:
            share = context.model.spec.contract.window / examples.windows.length
            indices, size = context.rng.permutation(indices), max(1, int(_CONTRAST * share))
            most = max(1, int(_MOST_ENCODED * share))
            indices = context.up_to(indices[counts[indices]], indices, most)
        windows = max(1, int(counts[indices].sum()))
        # Evenly, since an objective cannot contrast a lone window with anything.
        for chunk in np.array_split(indices, ceil(len(indices) / size)) if len(indices) else ():
            if target:
                yield head_losses(spec, context, target, chunk).sum() / windows
            elif len(chunk) > 1:
                yield pretraining_loss(spec, context, chunk).value * len(chunk) / windows


def _by_group(spec: LossSpec, context: TaskContext, weights: list[nn.Parameter]) -> Blocks:
    """Each segment draws its group independently, so it changes that group's gradient alone."""
    examples = context.examples(None)
    indices, count = context.sample(examples), len(examples.windows)
    groups = RandomStream().integers(count, context.mechanism.groups(count))[indices]
    yield from apart(
        lambda members: _backward([pretraining_loss(spec, context, members).value], weights),
        (members for members in split_by(groups, indices) if len(members) > 1),
    )


def _by_segment(spec: LossSpec, context: TaskContext, weights: list[nn.Parameter]) -> Blocks:
    from fedwear_common.learning.per_sample import per_sample_gradients  # Opacus is slow to import.

    def gradients(batch: Indices) -> list[Tensor]:
        def losses() -> Tensor:
            return torch.stack([head_losses(spec, context, t, batch) for t in spec.targets]).sum(0)

        return per_sample_gradients(context.model, weights, losses)

    yield from context.by_segment(context.sample(context.examples(None)), gradients)
