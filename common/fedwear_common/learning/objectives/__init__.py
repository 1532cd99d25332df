"""Objectives that need no label: a model and windows to a loss."""

from collections.abc import Callable
from dataclasses import dataclass

from fedwear_common.learning.model import Model
from fedwear_common.learning.objectives import distil, masked, simclr, transformations
from fedwear_common.learning.objectives.batch import Batch, Loss
from fedwear_common.protocol.tasks import LossSpec
from fedwear_common.settings.schema import ObjectiveName

Widths = tuple[int, ...]


@dataclass(frozen=True)
class Objective:
    """`projection` shapes the layers on the embedding, given the widths of `model.projection`."""

    loss: Callable[[Model, Batch, LossSpec], Loss]
    projection: Callable[[Model, LossSpec, Widths], Widths] = lambda model, goal, widths: widths


OBJECTIVES: dict[ObjectiveName, Objective] = {
    "simclr": Objective(simclr.loss),
    "transformations": Objective(transformations.loss, transformations.projection),
    "masked": Objective(masked.loss, masked.projection),
    "distil": Objective(distil.loss, distil.projection),
}
