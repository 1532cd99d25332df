"""Moments, label counts and the statistics of a closed-form head."""

import numpy as np
import torch
from torch import Tensor

from fedwear_client.backends.pytorch.context import Blocks, TaskContext, whole
from fedwear_client.backends.pytorch.examples import Examples
from fedwear_client.recordings.windows import Indices
from fedwear_common.learning.discriminant import ClassStatistics, HeldOut, input_groups
from fedwear_common.learning.model import Model
from fedwear_common.learning.ridge import pack_gram, solve_ridge, unpack_gram
from fedwear_common.protocol.tasks import CrossValidate, Gram, LabelCounts, LeaveOut, Moments

_GUESSED = 0.75  # The share of unlabelled windows in a pass of self-training.
_VOTE = 6.0  # The spread that logits are brought to, before a window's neighbours vote.
_LABEL_VOTES = 3.0
_SMOOTHING_PASSES = 2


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
    names = ("mean", "square") if task.moment == "both" else (task.moment,)
    parts = [power[name](values) for name in names] + [present.to(values)] * task.counted
    return [part.sum(1) / rows for part in parts]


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


def _smoothed_guesses(examples: Examples, context: TaskContext) -> Tensor:
    """Guesses a class for each window, with the votes of those beside it and of their labels."""
    model, indices = context.model, context.sample(examples)
    head = model.heads[examples.target.name]
    logits = head.forward(examples.inputs(model, indices)).cpu()
    votes = (logits * _VOTE / logits.std(1).mean().clamp(min=1e-6)).softmax(1)
    known = np.flatnonzero(examples.labelled[indices])
    votes[known] = _LABEL_VOTES * head.encode(examples.labels[indices[known]])
    beside = (np.diff(examples.windows.stretch[indices]) == 0) & (np.diff(indices) <= 2)
    joined = torch.from_numpy(beside)[:, None]
    for _ in range(_SMOOTHING_PASSES):
        later, earlier = votes[1:] * joined, votes[:-1] * joined
        votes[:-1] += later
        votes[1:] += earlier
    guesses = torch.zeros_like(examples.labels)
    guesses[indices] = votes.argmax(1)
    return guesses


def _design(task: Gram, context: TaskContext) -> Tensor:
    """Returns the design matrix, whose rows are [scaled inputs, 1, encoded label]."""
    examples, head = context.examples(task.target), context.model.heads[task.target]
    guessing = task.guess and examples.target.kind == "classification"
    indices = context.sample(examples, examples.labelled)
    indices = indices[examples.labelled[indices]]
    if guessing:
        indices = _to_guess(examples, context, task.guess)
    if not len(indices):
        return torch.zeros(0, head.width + 1 + head.outputs).double()
    inputs, labels = head.scaling(examples.inputs(context.model, indices)), examples.labels[indices]
    if guessing and task.smoothed:
        labels = _smoothed_guesses(examples, context)[indices]
    elif guessing:
        labels = head.layers(inputs).argmax(1)
    encoded = head.encode(labels.to(inputs.device))
    return torch.cat([inputs, torch.ones_like(inputs[:, :1]), encoded], 1).cpu().double()


def gram(task: Gram, context: TaskContext) -> Blocks:
    design = _design(task, context)
    yield whole(pack_gram(design.T @ design))


def _without(design: Tensor, packed: bytes, dtype: str) -> Tensor:
    """Returns the cohort's Gram matrix less this subject's rows."""
    everyone = unpack_gram(torch.tensor(np.frombuffer(packed, dtype)).double(), design.shape[1])
    return everyone.addmm_(design.T, design, alpha=-1)


def leave_out(task: LeaveOut, context: TaskContext) -> Blocks:
    design = _design(Gram(target=task.target), context)
    if len(design):
        others, width = _without(design, task.gram, "<f8"), context.model.heads[task.target].width
        heads = [solve_ridge(others, width, context.model.width, pair) for pair in task.penalties]
        yield whole((design[:, :-1] @ torch.cat(heads, 1) - design[:, -1:]).abs().mean(0))


def cross_validate(task: CrossValidate, context: TaskContext) -> Blocks:
    designs = [_design(part, context) for part in task.parts]
    width = context.model.heads[task.target].width
    others = ClassStatistics.of(_without(torch.cat(designs), task.gram, "<f4"), width)
    inputs, labels = designs[0][:, :width].float(), designs[0][:, width + 1 :].argmax(1)
    groups = input_groups(context.model, task.target)
    yield whole(HeldOut.measure(others, groups, task.candidates, inputs, labels).vector())
