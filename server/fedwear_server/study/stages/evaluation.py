"""Each unseen subject's device scores the model on its own recordings."""

from collections.abc import Sequence
from functools import reduce
from operator import add

from fedwear_common.learning.model import Model
from fedwear_common.protocol.tasks import Evaluate
from fedwear_common.targets.f1 import f1_scores
from fedwear_common.targets.kinds import Classification
from fedwear_common.targets.tallies import Confusion, Errors, Tallies, Tally
from fedwear_server.study.rounds import Rounds


def evaluate(
    rounds: Rounds, model: Model, subjects: Sequence[str], *, keep: bool = True
) -> Tallies:
    """Returns each subject's tally for each target that they have labels for."""
    tallies: Tallies = {}
    for target in model.spec.contract.targets if subjects else ():
        name = target.name
        for subject, vector in rounds.each(
            Evaluate(target=name), model, subjects, keep=keep
        ).items():
            tally: Tally
            if isinstance(target, Classification):
                tally = Confusion.from_vector(target.classes, vector)
            else:
                tally = Errors.from_vector(vector, float(model.score_scaling(name).scale))
            if tally.windows > 0.5:
                tallies.setdefault(name, {})[subject] = tally
    return tallies


def validation_score(rounds: Rounds, model: Model) -> float:
    """Adds up each classification's F1, less each regression's error over its baseline's."""
    score = 0.0
    for own in evaluate(rounds, model, rounds.design.split.validation, keep=False).values():
        if isinstance(pooled := reduce(add, own.values()), Confusion):
            score += f1_scores(pooled.counts)[0]
        else:
            score -= pooled.absolute / max(pooled.baseline_absolute, 1e-9)
    return score
