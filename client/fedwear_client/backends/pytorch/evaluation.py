"""A model's errors on this subject's labelled windows."""

import numpy as np
import torch

from fedwear_client.backends.pytorch.context import Blocks, TaskContext, whole
from fedwear_client.backends.pytorch.examples import chunks
from fedwear_client.recordings.windows import UNLABELLED
from fedwear_common.protocol.tasks import Evaluate, Score
from fedwear_common.targets.f1 import f1_scores
from fedwear_common.targets.kinds import Classification
from fedwear_common.targets.tallies import Confusion, Errors, Tally


def _tally(name: str, context: TaskContext, *, padded: bool) -> Tally:
    model, examples = context.model, context.examples(name)
    target, known = examples.target, examples.classes != UNLABELLED
    # When padded, the time taken does not show how many windows have a label.
    indices = examples.everything if padded else np.flatnonzero(known)
    parts = [model.answer(name, examples.inputs(model, chunk)) for chunk in chunks(indices, 4096)]
    if not parts:
        return Confusion.empty(target.classes) if isinstance(target, Classification) else Errors()
    answers = torch.cat(parts).numpy(force=True)[known[indices]]
    if isinstance(target, Classification):
        return Confusion.of(target.classes, examples.classes[known], answers)
    baseline = float(model.score_scaling(name).centre)
    return Errors.of(examples.labels.numpy()[known], answers, baseline, target.limits)


def evaluate(task: Evaluate, context: TaskContext) -> Blocks:
    tally = _tally(task.target, context, padded=context.mechanism.noise is not None)
    if isinstance(tally, Confusion):
        vector = tally.vector()
    else:
        vector = tally.vector(float(context.model.score_scaling(task.target).scale))
    yield whole(torch.from_numpy(vector))


@torch.no_grad()
def own_scores(target: str, context: TaskContext) -> dict[str, float]:
    """Returns the scores that a device shows its owner, or none if it has no labels."""
    if not (windows := (tally := _tally(target, context, padded=True)).windows):
        return {}
    if isinstance(tally, Confusion):
        right = int(tally.counts.trace())
        return {"f1_weighted": f1_scores(tally.counts)[0], "accuracy": right / windows}
    return {"mae": tally.absolute / windows, "baseline_mae": tally.baseline_absolute / windows}


def score(task: Score, context: TaskContext) -> Blocks:
    own = own_scores(task.target, context)
    errors = own.get("mae", 0) + own.get("baseline_mae", 0)
    value = own["mae"] / errors if errors else own.get("f1_weighted", 0.5)
    yield whole(torch.tensor(value - 0.5, dtype=torch.float64))
