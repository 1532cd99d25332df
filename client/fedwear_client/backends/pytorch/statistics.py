"""Moments, label counts and the statistics of a closed-form head."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedwear_client.backends.examples import Examples
from fedwear_client.backends.pytorch.context import TaskContext, Units, whole
from fedwear_client.recordings.windows import Indices
from fedwear_common.learning.model import Model
from fedwear_common.learning.ridge import pack_gram, solve_ridge, unpack_gram
from fedwear_common.protocol.tasks import Gram, LabelCounts, LeaveOut, Moments
from fedwear_common.settings.schema import TaskName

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


def moments(task: Moments, context: TaskContext) -> Units:
    examples = context.examples("fatigue" if task.of in ("scores", "fatigue") else "activity")
    indices = context.sample(examples, labelled=task.of == "scores")
    if context.mechanism.by_segment:
        yield from context.by_segment(
            indices, lambda batch: _moment(task, *_values(task, context.model, examples, batch))
        )
    elif len(indices):
        values, present = _values(task, context.model, examples, indices)
        yield _moment(task, values.flatten(0, 1)[None].double(), present.flatten(0, 1)[None])


def label_counts(task: LabelCounts, context: TaskContext) -> Units:
    examples, count = context.examples("activity"), len(context.model.spec.contract.classes)
    chosen = examples.classes[examples.classes >= 0], examples.classes[examples.labelled]
    counts = [np.bincount(classes, minlength=count)[:count] for classes in chosen]
    yield whole(torch.tensor(np.concatenate(counts)).double())


def _to_guess(examples: Examples, context: TaskContext, guess: int) -> Indices:
    """Other windows in each pass. Were they the same, the difference between two passes' sums would
    show the few windows whose guess had changed."""
    rng, indices = context.rng.spawn(guess)[-1], context.sample(examples)
    unknown = ~examples.labelled[indices] & ~examples.foreign[indices]
    return indices[unknown & (rng.random(len(indices)) < _GUESSED)]


def _design(of: TaskName, context: TaskContext, guess: int = 0) -> Tensor:
    """Rows of [scaled inputs, 1, targets]."""
    examples, head = context.examples(of), context.model.heads[of]
    guessing = guess and of == "activity"
    indices = (
        _to_guess(examples, context, guess) if guessing else context.sample(examples, labelled=True)
    )
    if not len(indices):
        return torch.zeros(0, head.width + 1 + head.outputs).double()
    inputs = head.scaling(examples.inputs(context.model, indices))
    targets = head.layers(inputs).argmax(1) if guessing else examples.targets[indices]
    targets = targets.to(inputs.device)
    if of == "activity":
        targets = functional.one_hot(targets, head.outputs)
    else:
        targets = context.model.scores(targets[:, None])
    return torch.cat([inputs, torch.ones_like(inputs[:, :1]), targets], 1).cpu().double()


def gram(task: Gram, context: TaskContext) -> Units:
    design = _design(task.of, context, task.guess)
    yield whole(pack_gram(design.T @ design))


def leave_out(task: LeaveOut, context: TaskContext) -> Units:
    design = _design("fatigue", context)
    if len(design):
        everyone = unpack_gram(torch.tensor(np.frombuffer(task.gram, "<f8")), design.shape[1])
        others, width = everyone - design.T @ design, context.model.heads["fatigue"].width
        heads = [solve_ridge(others, width, context.model.width, pair) for pair in task.penalties]
        yield whole((design[:, :-1] @ torch.cat(heads, 1) - design[:, -1:]).abs().mean(0))
