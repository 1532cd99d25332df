"""Linear heads on a frozen encoder."""

from functools import partial
from itertools import product

import torch
from torch import Tensor

from fedwear_common.errors import InputError
from fedwear_common.learning.model import Model, assign, flatten
from fedwear_common.learning.ridge import solve_ridge, unpack_gram
from fedwear_common.protocol.tasks import Gram, LabelCounts, LeaveOut, LossSpec, Train
from fedwear_common.settings.schema import TaskName
from fedwear_server.aggregation.federation import Total
from fedwear_server.study.design import Design
from fedwear_server.study.rounds import Rounds
from fedwear_server.study.stages.dp_sgd import dp_sgd_step
from fedwear_server.study.stages.fedavg import fedavg_step
from fedwear_server.study.stages.statistics import input_steps
from fedwear_server.study.stages.step import Step

# Least squares answers near 0 or 1. This turns such answers into logits of usable confidence.
_SHARPNESS = 8.0
# Labelled windows for each of a head's inputs. With more, its own guesses cost it accuracy.
_SCARCE = 3
# From all but predicting the mean to all but no shrinkage, so that a tie goes to the cautious one.
_PENALTIES = tuple(product((1e6, 100.0, 10.0, 1.0), (1e6, 30.0, 3.0, 0.3, 0.03, 0.003)))


def label_steps(design: Design) -> list[Step]:
    thinned = design.settings.data.label_fraction < 1 and design.spec.contract.classes
    return [Step("statistics", _keep_each_class)] if thinned and not design.private else []


def head_steps(design: Design, task: TaskName, stage: str = "linear") -> list[Step]:
    settings, goal = design.settings, LossSpec(parts=(task,))
    steps = input_steps(design, task)
    if design.private:
        if settings.privacy.shares.linear:
            steps.append(dp_sgd_step(design, stage, goal, settings.privacy.linear))
    elif settings.linear.method == "sgd":
        train = Train(goal=goal, training=settings.linear.shared())
        steps.append(fedavg_step(design, stage, train, select=True))
    else:
        steps.append(Step(stage, partial(_solve, stage, task)))
    return steps


def _keep_each_class(rounds: Rounds) -> None:
    """Devices thin their labels alone. If a class is lost, more of them keep one of each."""
    everyone = [subject for cohort in rounds.design.cohorts.census() for subject in cohort]
    while True:
        total = rounds.census("statistics", LabelCounts())
        assert total is not None
        present, kept = (total.vector > 0.5).chunk(2)
        anchors = len(rounds.state.anchors)
        if torch.equal(present, kept) or anchors == len(everyone):
            return
        rounds.state = rounds.state.replace(anchors=tuple(everyone[: 2 * anchors or 1]))


def _gram(stage: str, asked: Gram, rounds: Rounds) -> tuple[Total, Tensor]:
    total = rounds.census(stage, asked)
    assert total is not None
    rounds.record(stage, asked.guess, total)
    return total, unpack_gram(total.vector, asked.side(rounds.model))


def _fit(model: Model, task: TaskName, gram: Tensor, penalty: tuple[float, float]) -> None:
    solution = solve_ridge(gram, model.heads[task].width, model.width, penalty)
    solution *= _SHARPNESS if task == "activity" else 1
    assign(model.trainable([task]), flatten([solution[:-1].T, solution[-1]]))


def _solve(stage: str, task: TaskName, rounds: Rounds) -> None:
    model, linear, width = rounds.model, rounds.settings.linear, rounds.model.heads[task].width
    total, gram = _gram(stage, Gram(of=task), rounds)
    labelled = float(gram[width, width])
    if labelled < 0.5:
        raise InputError(
            f"No training subject has a window labelled with {task}. Check the labels with "
            "`fedwear data check`, shorten the window, or change data.tasks."
        )
    penalty = linear.ridge, linear.ridge
    if task == "fatigue":
        # Windows share their recording's score, so only other subjects show what generalises.
        trial = LeaveOut(gram=total.vector.numpy().astype("<f8").tobytes(), penalties=_PENALTIES)
        errors = rounds.census(stage, trial, among=total.subjects)
        assert errors is not None
        penalty = _PENALTIES[int(errors.vector.argmin())]
    _fit(model, task, gram, penalty)
    if task == "activity" and labelled < _SCARCE * width:
        for guess in range(1, linear.self_training + 1):
            _, guessed = _gram(stage, Gram(of=task, guess=guess), rounds)
            if guessed[width, width] < 0.5:  # Every window has a label.
                return
            _fit(model, task, gram + guessed, penalty)
