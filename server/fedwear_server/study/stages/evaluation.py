"""Each unseen subject's device scores the model on its own recordings."""

from collections.abc import Sequence

from fedwear_common.learning.model import Model
from fedwear_common.protocol.tasks import Evaluate
from fedwear_common.targets.f1 import f1_scores
from fedwear_server.results.scores import (
    Confusion,
    Errors,
    Tallies,
    pool_confusions,
    pool_errors,
)
from fedwear_server.study.rounds import Rounds


def evaluate(
    rounds: Rounds, model: Model, subjects: Sequence[str], *, keep: bool = True
) -> Tallies:
    """A subject with no labels for a task has no score for it."""
    activity, fatigue, classes = {}, {}, model.spec.contract.classes
    for task in model.spec.contract.tasks if subjects else ():
        for subject, vector in rounds.each(Evaluate(of=task), model, subjects, keep=keep).items():
            if task == "activity" and vector.sum() > 0.5:
                counts = vector.round().long().view(-1, len(classes)).numpy()
                activity[subject] = Confusion(classes, counts)
            elif task == "fatigue" and vector[0] > 0.5:
                fatigue[subject] = Errors(*(vector / Evaluate(of=task).scales(model)).tolist())
    return Tallies(activity, fatigue)


def validation_score(rounds: Rounds, model: Model) -> float:
    """On the validation subjects: weighted F1, less fatigue's error relative to the baseline's."""
    tallies, score = evaluate(rounds, model, rounds.design.split.validation, keep=False), 0.0
    if tallies.activity:
        score += f1_scores(pool_confusions(tallies.activity.values()).counts)[0]
    if tallies.fatigue:
        errors = pool_errors(tallies.fatigue.values())
        score -= errors.absolute / max(errors.baseline_absolute, 1e-9)
    return score
