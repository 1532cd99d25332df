"""FedAvg with server momentum (Hsu et al. 2019), for a study without DP."""

from functools import partial
from math import cos, pi

import numpy as np
import torch
from torch import Tensor

from fedwear_common.errors import InputError, StudyError
from fedwear_common.learning.model import assign, flatten
from fedwear_common.protocol.tasks import TRAINING_EXTRAS, Train
from fedwear_server.study.design import Design
from fedwear_server.study.rounds import Rounds
from fedwear_server.study.stages.evaluation import validation_score
from fedwear_server.study.stages.step import Step

_COLLAPSED = 1e-3  # The spread of unit vectors that all but coincide.
_PATIENCE = 3


def fedavg_step(design: Design, stage: str, task: Train, *, select: bool = False) -> Step:
    """Plans a stage of FedAvg. With `select`, it ends on the round that validates best."""
    cost = (2 if task.loss.objective else 1) if task.loss.encoder else 0.2
    run = partial(_average, stage, task, select and bool(design.split.validation))
    return Step(stage, run, task.training.rounds, cost, validations=int(select))


def remembered(stored: bytes, like: Tensor) -> Tensor:
    """Returns a vector from the checkpoint, or zeros before the first round."""
    return torch.tensor(np.frombuffer(stored, np.float32)) if stored else torch.zeros_like(like)


def _average(stage: str, task: Train, select: bool, rounds: Rounds) -> None:
    model, training = rounds.model, task.training
    weights = model.trainable(task.loss)
    for index in rounds.remaining(training.rounds):
        decay = (1 + cos(pi * index / training.rounds)) / 2 if training.schedule == "cosine" else 1
        total = rounds.round(
            stage,
            task.replace(training=training.replace(learning_rate=training.learning_rate * decay)),
            index,
        )
        assert total is not None
        cursor, measures = rounds.state.cursor, {}
        windows, loss, spread = total.vector[-TRAINING_EXTRAS:].tolist()
        if windows > 0.5:
            change = (total.vector[:-TRAINING_EXTRAS] / windows).float()
            velocity = training.server_momentum * remembered(cursor.velocity, change) + change
            assign(weights, flatten(weights) + velocity)
            cursor = cursor.replace(velocity=velocity.numpy().tobytes())
            measures["loss"] = loss / windows
            if task.loss.objective:
                measures["spread"] = spread / windows
        if select:
            measures["validation"] = score = validation_score(rounds, model)
            if cursor.best_score is None or score >= cursor.best_score:
                cursor = cursor.replace(best=model.weights(), best_score=score)
        row = rounds.record(stage, index, total, **measures)
        _check_collapse(rounds)
        rounds.finish_round(row, cursor)
    if all(row.loss is None for row in rounds.state.history[-training.rounds :]):
        raise InputError(
            f"No training subject has windows for the {stage} stage. Check the recordings and "
            "labels with `fedwear data check`, or shorten data.window."
        )
    if rounds.state.cursor.best:
        model.load(rounds.state.cursor.best)


def _check_collapse(rounds: Rounds) -> None:
    recent = [row.spread for row in rounds.state.history[-_PATIENCE:] if row.spread is not None]
    if len(recent) == _PATIENCE and max(recent) < _COLLAPSED:
        raise StudyError(
            f"The representation has collapsed: for {_PATIENCE} rounds, all windows have had "
            "nearly the same one. Lower pretrain.learning_rate, or check that the recordings vary."
        )
