"""Moments, label counts and the statistics of a closed-form head."""

import numpy as np
import torch
from torch import Tensor

from fedwear_client.backends.pytorch.context import Blocks, TaskContext, whole
from fedwear_client.backends.pytorch.examples import Examples
from fedwear_client.recordings.windows import Indices
from fedwear_common.learning.model import Model
from fedwear_common.learning.ridge import pack_gram, solve_ridge, unpack_gram
from fedwear_common.protocol.tasks import Gram, LabelCounts, LeaveOut, Moments

_GUESSED = 0.75  # The share of unlabelled windows in a pass of self-training.


def _values(task: Moments, model: Model, examples: Examples, at: Indices) -> tuple[Tensor, Tensor]:
    """Returns scaled values, (windows, rows, width), and where they are present."""
    if task.target is None:
        raw, scaling = model.encoder_channels(examples.take(model, at)), model.scaling
    elif task.of == "scores":
        scaling, labelled = model.score_scaling(task.target), torch.tensor(examples.labelled[at])
        raw = examples.labels[at].where(labelled, torch.nan).to(scaling.centre)[:, None, None]
    else:
        raw = examples.inputs(model, at)[:, None]
        return model.heads[task.target].scaling(raw), raw.isfinite()
    # Not through the model's limit: these moments are what makes that limit generous.
    return ((raw.double() - scaling.centre) * scaling.scale).nan_to_num(0), raw.isfinite()


def _moment(task: Moments, values: Tensor, present: Tensor) -> list[Tensor]:
    """Returns a row for each leading index, averaged over the next."""
    power = {"mean": torch.positive, "absolute": torch.abs, "square": torch.square}
    rows = present.sum(1).clamp(min=1) if task.of == "scores" else values.shape[1]
    moment = power[task.moment](values).sum(1) / rows
    return [moment, present.to(moment).sum(1) / rows] if task.counted else [moment]


def moments(task: Moments, context: TaskContext) -> Blocks:
    examples = context.examples(task.target)
    indices = context.sample(examples, examples.labelled if task.of == "scores" else None)
    if context.mechanism.by_segment:
        yield from context.by_segment(
            indices, lambda batch: _moment(task, *_values(task, context.model, examples, batch))
        )
    elif len(indices):
        values, present = _values(task, context.model, examples, indices)
        yield _moment(task, values.flatten(0, 1)[None].double(), present.flatten(0, 1)[None])


def label_counts(task: LabelCounts, context: TaskContext) -> Blocks:
    examples = context.examples(task.target)
    chosen = examples.classes[examples.classes >= 0], examples.classes[examples.labelled]
    count = examples.target.outputs
    counts = [np.bincount(classes, minlength=count)[:count] for classes in chosen]
    yield whole(torch.tensor(np.concatenate(counts)).double())


def _to_guess(examples: Examples, context: TaskContext, guess: int) -> Indices:
    """Draws other windows in each pass. Were they the same, the difference between two passes'
    sums would show the few windows whose guess had changed."""
    rng, indices = context.rng.spawn(guess)[-1], context.sample(examples)
    unknown = ~examples.labelled[indices] & ~examples.foreign[indices]
    return indices[unknown & (rng.random(len(indices)) < _GUESSED)]


def _design(target: str, context: TaskContext, guess: int = 0) -> Tensor:
    """Returns the design matrix, whose rows are [scaled inputs, 1, encoded label]."""
    examples, head = context.examples(target), context.model.heads[target]
    guessing = guess and examples.target.kind == "classification"
    indices = context.sample(examples, examples.labelled)
    indices = (
        _to_guess(examples, context, guess) if guessing else indices[examples.labelled[indices]]
    )
    if not len(indices):
        return torch.zeros(0, head.width + 1 + head.outputs).double()
    inputs = head.scaling(examples.inputs(context.model, indices))
    labels = head.layers(inputs).argmax(1) if guessing else examples.labels[indices]
    encoded = head.encode(labels.to(inputs.device))
    return torch.cat([inputs, torch.ones_like(inputs[:, :1]), encoded], 1).cpu().double()


def gram(task: Gram, context: TaskContext) -> Blocks:
    design = _design(task.target, context, task.guess)
    yield whole(pack_gram(design.T @ design))


def leave_out(task: LeaveOut, context: TaskContext) -> Blocks:
    design = _design(task.target, context)
    if len(design):
        everyone = unpack_gram(torch.tensor(np.frombuffer(task.gram, "<f8")), design.shape[1])
        others, width = everyone - design.T @ design, context.model.heads[task.target].width
        heads = [solve_ridge(others, width, context.model.width, pair) for pair in task.penalties]
        yield whole((design[:, :-1] @ torch.cat(heads, 1) - design[:, -1:]).abs().mean(0))
