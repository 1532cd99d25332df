"""A model's errors on this subject's labelled windows."""

import numpy as np
import torch
from torch import Tensor

from fedwear_client.backends.examples import chunks
from fedwear_client.backends.pytorch.context import TaskContext, Units, whole
from fedwear_client.recordings.windows import UNLABELLED
from fedwear_common.protocol.tasks import FATIGUE_TOTALS, Evaluate, Score
from fedwear_common.targets.f1 import f1_scores


def _confusion(truth: Tensor, probabilities: Tensor) -> Tensor:
    classes = probabilities.shape[1]
    return (truth * classes + probabilities.argmax(1)).bincount(minlength=(classes + 1) * classes)


def _errors(truth: Tensor, answers: Tensor, baseline: float) -> Tensor:
    error, naive = (answers - truth).double(), (baseline - truth).double()
    fatigued, called = truth >= 0.5, answers >= 0.5
    totals = [torch.ones_like(error), error.abs(), error**2, naive.abs(), naive**2]
    calls = [
        fatigued & called,
        ~fatigued & called,
        fatigued & ~called,
        fatigued == (baseline >= 0.5),
    ]
    return torch.stack(totals + calls).sum(1)


def _totals(task: Evaluate, context: TaskContext) -> Tensor:
    model, examples = context.model, context.examples(task.of)
    total = torch.zeros(task.dimension(model), dtype=torch.float64)
    for chunk in chunks(np.flatnonzero(examples.classes != UNLABELLED), 4096):
        answers = model.answer(task.of, examples.inputs(model, chunk)).cpu()
        if task.of == "activity":
            total += _confusion(examples.targets[chunk], answers)
        else:
            total += _errors(examples.targets[chunk], answers, float(model.scores.centre))
    return total


def evaluate(task: Evaluate, context: TaskContext) -> Units:
    yield whole(_totals(task, context) * task.scales(context.model))


def own_scores(task: Evaluate, context: TaskContext) -> dict[str, float]:
    """Empty without labels."""
    total = _totals(task, context)
    if not total.any():
        return {}
    if task.of == "activity":
        counts = total.round().long().view(-1, len(context.model.spec.contract.classes)).numpy()
        windows, right = int(counts.sum()), int(counts.trace())
        return {"f1_weighted": f1_scores(counts)[0], "accuracy": right / windows}
    sums = dict(zip(FATIGUE_TOTALS, (total / total[0]).tolist(), strict=False))
    return {"mae": sums["absolute"], "baseline_mae": sums["baseline_absolute"]}


def score(task: Score, context: TaskContext) -> Units:
    own = own_scores(Evaluate(of=task.of), context)
    errors = own.get("mae", 0) + own.get("baseline_mae", 0)
    value = own["mae"] / errors if errors else own.get("f1_weighted", 0.5)
    yield whole(torch.tensor(value - 0.5, dtype=torch.float64))
