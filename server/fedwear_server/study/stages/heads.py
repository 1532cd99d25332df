"""Linear heads on a frozen encoder."""

from functools import partial
from itertools import product

import torch
from torch import Tensor

from fedwear_common.learning.model import Model, assign, flatten
from fedwear_common.learning.ridge import solve_ridge
from fedwear_common.protocol.tasks import Gram, LabelCounts, LeaveOut, LossSpec, Train
from fedwear_server.study.design import Design
from fedwear_server.study.rounds import Rounds
from fedwear_server.study.stages.classifier import fit_discriminant, self_train, sum_gram
from fedwear_server.study.stages.dp_sgd import dp_sgd_step
from fedwear_server.study.stages.fedavg import fedavg_step
from fedwear_server.study.stages.statistics import input_steps
from fedwear_server.study.stages.step import Step

# Least squares answers near 0 or 1. This turns such answers into logits of usable confidence.
_SHARPNESS = 8.0
_USUAL_RIDGE = 0.03
# From all but predicting the mean to all but no shrinkage, so that a tie goes to the cautious one.
_PENALTIES = tuple(product((1e6, 100.0, 10.0, 1.0), (1e6, 30.0, 3.0, 0.3, 0.03, 0.003)))


def label_steps(design: Design) -> list[Step]:
    if design.private or design.settings.data.label_fraction == 1:
        return []
    targets = [t.name for t in design.spec.contract.targets if t.kind == "classification"]
    return [Step("statistics", partial(_keep_each_class, target)) for target in targets]


def head_steps(design: Design, target: str, stage: str = "linear") -> list[Step]:
    settings, loss = design.settings, LossSpec(targets=(target,))
    steps = input_steps(design, target)
    if design.private:
        if settings.privacy.shares.linear:
            steps.append(dp_sgd_step(design, stage, loss, settings.privacy.linear))
    elif settings.linear.method == "sgd":
        train = Train(loss=loss, training=settings.linear.shared())
        steps.append(fedavg_step(design, stage, train, select=True))
    elif design.spec.contract.target(target).kind == "regression":
        steps.append(Step(stage, partial(_regression, stage, target)))
    else:
        solve = fit_discriminant if settings.linear.discriminant else _least_squares
        steps.append(Step(stage, partial(solve, stage, target), cost=2))
    return steps


def _keep_each_class(target: str, rounds: Rounds) -> None:
    """Devices thin their labels alone. If a class is lost, more of them keep one of each."""
    everyone = [subject for cohort in rounds.design.cohorts.census() for subject in cohort]
    while True:
        total = rounds.census("statistics", LabelCounts(target=target))
        assert total is not None
        present, kept = (total.vector > 0.5).chunk(2)
        anchors = len(rounds.state.anchors)
        if torch.equal(present, kept) or anchors == len(everyone):
            return
        rounds.state = rounds.state.replace(anchors=tuple(everyone[: 2 * anchors or 1]))


def _fit(model: Model, target: str, gram: Tensor, penalty: tuple[float, float]) -> None:
    solution = solve_ridge(gram, model.heads[target].width, model.width, penalty)
    solution *= _SHARPNESS if model.spec.contract.target(target).kind == "classification" else 1
    assign(list(model.heads[target].parameters()), flatten([solution[:-1].T, solution[-1]]))


def _regression(stage: str, target: str, rounds: Rounds) -> None:
    summed = sum_gram(stage, Gram(target=target), rounds)
    # Windows share their recording's score, so only other subjects show what generalises.
    trial = LeaveOut(target=target, gram=summed.packed("<f8"), penalties=_PENALTIES)
    errors = rounds.census(stage, trial, among=summed.subjects)
    assert errors is not None
    _fit(rounds.model, target, summed.gram, _PENALTIES[int(errors.vector.argmin())])


def _least_squares(stage: str, target: str, rounds: Rounds) -> None:
    ridge = rounds.settings.linear.ridge or _USUAL_RIDGE
    fit = partial(_fit, rounds.model, target, penalty=(ridge, ridge))
    fit(self_train(stage, target, rounds, fit, smoothed=False).gram)
