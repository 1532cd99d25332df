"""A gradient for each unit: a subject, a segment, or a random group of segments."""

from collections.abc import Iterable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from fedwear_client.examples import chunks
from fedwear_client.tasks.job import Job, Units, whole
from fedwear_client.tasks.losses import head_losses, pretraining_loss, training
from fedwear_common.privacy.randomness import Stream
from fedwear_common.tasks import Goal, Gradient

_CONTRAST = 64  # Windows that a subject contrasts with each other at once.
_MOST_ENCODED = 256  # Windows that a subject puts through a training encoder in one step.
_PER_SAMPLE = 32  # Keeps per-sample gradients in cache, and their float32 sum accurate.


def gradient(task: Gradient, job: Job) -> Units:
    with training(task.goal, job) as weights:
        if not job.mechanism.by_segment:
            yield _added(_subject_losses(task.goal, job), weights)
        elif task.goal.objective:
            yield from _by_group(task.goal, job, weights)
        else:
            yield from _by_segment(task.goal, job, weights)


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
    groups = Stream().integers(len(indices), job.mechanism.groups(len(examples.windows)))
    order = groups.argsort(kind="stable")
    for members in np.split(indices[order], np.flatnonzero(np.diff(groups[order])) + 1):
        if len(members) > 1:
            yield _added([pretraining_loss(goal, job, members).value], weights)


def _by_segment(goal: Goal, job: Job, weights: list[nn.Parameter]) -> Units:
    from fedwear_client.tasks.per_sample import per_sample_gradients  # Opacus is slow to import.

    for chunk in chunks(job.sample(job.examples("activity"), labelled=True), _PER_SAMPLE):
        losses = partial(head_losses, goal, job, "activity", chunk)
        yield per_sample_gradients(job.model, weights, losses)
