"""Moments, label counts and the statistics of a closed-form head."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedwear_client.examples import Examples
from fedwear_client.tasks.job import Job, Units, whole
from fedwear_client.windows import Indices
from fedwear_common.learning.model import Model
from fedwear_common.learning.ridge import pack_gram, solve_ridge, unpack_gram
from fedwear_common.settings import TaskName
from fedwear_common.tasks import Gram, LabelCounts, LeaveOut, Moments

_GUESSED = 0.75  # The share of unlabelled windows in a pass of self-training.


def _values(task: Moments, model: Model, examples: Examples, at: Indices) -> tuple[Tensor, Tensor]:
    """Scaled values (windows, rows, width), and where they are present."""
    if task.of == "channels":
        raw, scaling = examples.take(model, at), model.scaling
    elif task.of == "scores":
        raw, scaling = examples.targets[at].to(model.scores.centre)[:, None, None], model.scores
    else:
        raw = examples.inputs(model, at)[:, None]
        return model.heads[task.of].scaling(raw), raw.isfinite()
    # Not through the model's limit: these moments are what makes that limit generous.
    return ((raw.double() - scaling.centre) * scaling.scale).nan_to_num(0), raw.isfinite()


def _moment(task: Moments, values: Tensor, present: Tensor) -> list[Tensor]:
    """A row for each leading index, averaged over the next."""
    power = {"mean": torch.positive, "absolute": torch.abs, "square": torch.square}
    moment = power[task.moment](values).mean(1)
    return [moment, present.to(moment).mean(1)] if task.counted else [moment]


def moments(task: Moments, job: Job) -> Units:
    examples = job.examples("fatigue" if task.of in ("scores", "fatigue") else "activity")
    indices = job.sample(examples, labelled=task.of == "scores")
    if job.mechanism.by_segment:
        yield from job.by_segment(
            indices, lambda batch: _moment(task, *_values(task, job.model, examples, batch))
        )
    elif len(indices):
        values, present = _values(task, job.model, examples, indices)
        yield _moment(task, values.flatten(0, 1)[None].double(), present.flatten(0, 1)[None])


def label_counts(task: LabelCounts, job: Job) -> Units:
    examples, count = job.examples("activity"), len(job.model.spec.contract.classes)
    chosen = examples.classes[examples.classes >= 0], examples.classes[examples.labelled]
    counts = [np.bincount(classes, minlength=count)[:count] for classes in chosen]
    yield whole(torch.tensor(np.concatenate(counts)).double())


def _to_guess(examples: Examples, job: Job, guess: int) -> Indices:
    """Other windows in each pass. Were they the same, the difference between two passes' sums would
    show the few windows whose guess had changed."""
    rng, indices = job.rng.spawn(guess)[-1], job.sample(examples)
    unknown = ~examples.labelled[indices] & ~examples.foreign[indices]
    return indices[unknown & (rng.random(len(indices)) < _GUESSED)]


def _design(of: TaskName, job: Job, guess: int = 0) -> Tensor:
    """Rows of [scaled inputs, 1, targets]."""
    examples, head = job.examples(of), job.model.heads[of]
    guessing = guess and of == "activity"
    indices = _to_guess(examples, job, guess) if guessing else job.sample(examples, labelled=True)
    if not len(indices):
        return torch.zeros(0, head.width + 1 + head.outputs).double()
    inputs = head.scaling(examples.inputs(job.model, indices))
    targets = head.layers(inputs).argmax(1) if guessing else examples.targets[indices]
    targets = targets.to(inputs.device)
    if of == "activity":
        targets = functional.one_hot(targets, head.outputs)
    else:
        targets = job.model.scores(targets[:, None])
    return torch.cat([inputs, torch.ones_like(inputs[:, :1]), targets], 1).cpu().double()


def gram(task: Gram, job: Job) -> Units:
    design = _design(task.of, job, task.guess)
    yield whole(pack_gram(design.T @ design))


def leave_out(task: LeaveOut, job: Job) -> Units:
    design = _design("fatigue", job)
    if len(design):
        everyone = unpack_gram(torch.tensor(np.frombuffer(task.gram, "<f8")), design.shape[1])
        others, width = everyone - design.T @ design, job.model.heads["fatigue"].width
        heads = [solve_ridge(others, width, job.model.width, pair) for pair in task.penalties]
        yield whole((design[:, :-1] @ torch.cat(heads, 1) - design[:, -1:]).abs().mean(0))
