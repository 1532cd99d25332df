"""A gradient for each unit: a subject, a segment, or a random group of segments."""

from collections.abc import Iterable
from functools import partial

import torch
from torch import Tensor, nn

from fedwear_client.examples import chunks
from fedwear_client.tasks.job import Job, Units, apart, split_by, whole
from fedwear_client.tasks.losses import head_losses, pretraining_loss, training
from fedwear_client.windows import Indices
from fedwear_common.privacy.randomness import Stream
from fedwear_common.tasks import Goal, Gradient

_CONTRAST = 64  # Windows that a subject contrasts with each other at once.
_MOST_ENCODED = 256  # Windows that a subject puts through a training encoder in one step.


def gradient(task: Gradient, job: Job) -> Units:
    with training(task.goal, job) as weights:
        if not job.mechanism.by_segment:
            yield _added(_subject_losses(task.goal, job), weights)
            return
        # No dropout: torch keeps 32 bits of a seed, and given those, whether one segment is in
        # would decide the masks of all that follow it.
        job.model.eval()
        yield from (_by_group if task.goal.objective else _by_segment)(task.goal, job, weights)


def _added(losses: Iterable[Tensor], weights: list[nn.Parameter]) -> list[Tensor]:
    for weight in weights:
        weight.grad = torch.zeros_like(weight)
    for loss in losses:
        loss.backward()
    return whole(*(weight.grad for weight in weights if weight.grad is not None))


def _subject_losses(goal: Goal, job: Job) -> Iterable[Tensor]:
    """Pieces of the subject's mean loss."""
    for task in goal.tasks or ("activity",):
        examples = job.examples(task)
        indices = job.sample(examples, labelled=goal.objective is None)
        size = max(1, len(indices))
        if "encoder" in goal.parts:
            share = job.model.spec.contract.window / examples.windows.length
            indices = job.rng.permutation(indices)[: max(1, int(_MOST_ENCODED * share))]
            size = max(1, int(_CONTRAST * share))
        for chunk in chunks(indices, size):
            if goal.objective:
                yield pretraining_loss(goal, job, chunk).value * len(chunk) / len(indices)
            else:
                yield head_losses(goal, job, task, chunk).sum() / len(indices)


def _by_group(goal: Goal, job: Job, weights: list[nn.Parameter]) -> Units:
    """Each segment draws its group independently, so it changes that group's gradient alone."""
    examples = job.examples("activity")
    indices = job.sample(examples)
    count = len(examples.windows)
    groups = Stream().integers(count, job.mechanism.groups(count))[indices]
    yield from apart(
        lambda members: _added([pretraining_loss(goal, job, members).value], weights),
        (members for members in split_by(groups, indices) if len(members) > 1),
    )


def _by_segment(goal: Goal, job: Job, weights: list[nn.Parameter]) -> Units:
    from fedwear_client.tasks.per_sample import per_sample_gradients  # Opacus is slow to import.

    def gradients(batch: Indices) -> list[Tensor]:
        losses = partial(head_losses, goal, job, "activity", batch)
        return per_sample_gradients(job.model, weights, losses)

    yield from job.by_segment(job.sample(job.examples("activity"), labelled=True), gradients)
