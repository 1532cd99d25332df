"""Federated DP-SGD: one clipped, noisy gradient step a round."""

from functools import partial
from math import ceil

import torch

from fedwear_common.learning.model import assign, flatten
from fedwear_common.protocol.tasks import Gradient, LossSpec
from fedwear_common.settings.schema import PrivateTraining
from fedwear_server.study.design import Design
from fedwear_server.study.rounds import Rounds
from fedwear_server.study.stages.fedavg import remembered
from fedwear_server.study.stages.step import Step


def dp_sgd_step(design: Design, stage: str, loss: LossSpec, training: PrivateTraining) -> Step:
    cost = 1 if loss.encoder else 0.2
    turns = design.cohorts.most_turns(training.rounds)
    return Step(stage, partial(_dp_sgd, stage, loss, training), training.rounds, cost, turns)


def _dp_sgd(stage: str, loss: LossSpec, training: PrivateTraining, rounds: Rounds) -> None:
    weights = rounds.model.trainable(loss)
    encoder = set(rounds.model.encoder.parameters())
    slower = 1 if loss.objective else rounds.settings.finetune.encoder_rate
    rates = flatten([torch.full_like(w, slower if w in encoder else 1) for w in weights])
    first_averaged = training.rounds - ceil(training.average * training.rounds)

    # Of the units that took part, the public share expected to give a vector.
    giving = 1.0
    if rounds.settings.privacy.unit == "segment":
        share = (
            1 / rounds.settings.privacy.pretrain.group
            if loss.objective
            else rounds.settings.data.label_fraction
        )
        giving = training.sample_rate * share

    for index in rounds.remaining(training.rounds):
        total = rounds.round(stage, Gradient(loss=loss), index, training.clip)
        cursor = rounds.state.cursor
        if total:
            gradient = (total.vector / (rounds.units(total) * giving * training.clip)).float()
            velocity = training.momentum * remembered(cursor.velocity, gradient) + gradient
            assign(weights, flatten(weights) - training.learning_rate * rates * velocity)
            cursor = cursor.replace(velocity=velocity.numpy().tobytes())
            if index >= first_averaged:
                tail = remembered(cursor.tail, gradient) + flatten(weights)
                cursor = cursor.replace(
                    tail=tail.numpy().tobytes(), tail_rounds=cursor.tail_rounds + 1
                )
        rounds.finish_round(rounds.record(stage, index, total), cursor)

    cursor = rounds.state.cursor
    if cursor.tail_rounds:  # The mean of the last iterates has less noise than any one of them.
        assign(weights, remembered(cursor.tail, rates) / cursor.tail_rounds)
