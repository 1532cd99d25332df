"""The public description of each thing that a device can be asked to compute."""

from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor

from fedwear_common.learning.model import Model, Part, Snapshot
from fedwear_common.record import Record
from fedwear_common.settings.schema import (
    Fraction,
    Momentum,
    ObjectiveName,
    Passes,
    Positive,
    Precision,
    Reach,
    TaskName,
    Training,
    Views,
)

TRAINING_EXTRAS = 3  # Without DP, an update ends with its weight, loss and spread.
FATIGUE_TOTALS = ("windows", "absolute", "squared", "baseline_absolute", "baseline_squared")
FATIGUE_CALLS = ("hits", "false_alarms", "misses", "baseline_right")


class Moments(Record):
    """A mean, over windows, of scaled channels, fatigue scores or a head's scaled inputs.

    If `counted`, it is followed by the share of windows in which each value is present.
    """

    kind: Literal["moments"] = "moments"
    of: Literal["channels", "scores"] | TaskName
    moment: Literal["mean", "absolute", "square"]
    counted: bool = False

    def width(self, model: Model) -> int:
        if self.of == "channels":
            return len(model.scaling.centre)
        return 1 if self.of == "scores" else model.heads[self.of].width

    def dimension(self, model: Model) -> int:
        return self.width(model) * (1 + self.counted)


class LabelCounts(Record):
    """For each class, the labelled windows there are, and then those that the study keeps."""

    kind: Literal["labels"] = "labels"

    def dimension(self, model: Model) -> int:
        return 2 * len(model.spec.contract.classes)


class Gram(Record):
    """The upper triangle of AᵀA, where A's rows are a head's scaled inputs, 1, and the targets.

    `guess` counts the passes of self-training. In those the rows are unlabelled windows, with the
    activity that the model gives them.
    """

    kind: Literal["gram"] = "gram"
    of: TaskName
    guess: Passes = 0

    def side(self, model: Model) -> int:
        return model.heads[self.of].width + 1 + model.heads[self.of].outputs

    def dimension(self, model: Model) -> int:
        return self.side(model) * (self.side(model) + 1) // 2


class LeaveOut(Record):
    """The fatigue error of each penalty, fitted to the cohort's `gram` less the device's own.

    A penalty is a pair: on the embedding, and on the fixed features.
    """

    kind: Literal["leave_out"] = "leave_out"
    gram: bytes
    penalties: tuple[tuple[Positive, Positive], ...] = Field(min_length=1, max_length=64)

    def dimension(self, model: Model) -> int:
        return len(self.penalties)


class LossSpec(Record):
    """What to minimise, and over which weights. With no `objective`, the loss of the heads."""

    objective: ObjectiveName | None = None
    parts: tuple[Part, ...] = Field(min_length=1, max_length=4)
    frozen_layers: int = Field(default=0, ge=0)
    views: Views = Views(apply=())
    temperature: Positive = 0.1
    neighbours: Reach = 0
    smoothing: Momentum = 0.0
    teacher: Snapshot | None = None

    @property
    def tasks(self) -> tuple[TaskName, ...]:
        return tuple(part for part in self.parts if part == "activity" or part == "fatigue")

    def dimension(self, model: Model) -> int:
        return sum(weight.numel() for weight in model.trainable(self.parts, self.frozen_layers))


class Train(Record):
    """Local training: the change of the weights times their weight, then `TRAINING_EXTRAS`."""

    kind: Literal["train"] = "train"
    goal: LossSpec
    training: Training
    encoder_rate: Fraction = 1.0
    precision: Precision = "full"

    def dimension(self, model: Model) -> int:
        return self.goal.dimension(model) + TRAINING_EXTRAS


class Gradient(Record):
    """One step of DP-SGD: a gradient for each unit."""

    kind: Literal["gradient"] = "gradient"
    goal: LossSpec

    def dimension(self, model: Model) -> int:
        return self.goal.dimension(model)


class Evaluate(Record):
    """Activity: a confusion matrix, with a last row for classes that the model does not know.

    Fatigue: `FATIGUE_TOTALS`, then `FATIGUE_CALLS` at the cut-off.
    """

    kind: Literal["evaluate"] = "evaluate"
    of: TaskName

    def dimension(self, model: Model) -> int:
        classes = len(model.spec.contract.classes)
        fatigue = len(FATIGUE_TOTALS) + len(FATIGUE_CALLS)
        return (classes + 1) * classes if self.of == "activity" else fatigue

    def scales(self, model: Model) -> Tensor:
        """What each value is sent times, so that errors on any scale fit the sum's grid."""
        scales = torch.ones(self.dimension(model), dtype=torch.float64)
        if self.of == "fatigue":
            scales[1 : len(FATIGUE_TOTALS)] = float(model.scores.scale) ** scales.new([1, 2, 1, 2])
        return scales


class Score(Record):
    """One number from 0 to 1, less a half, which is short enough to survive noise.

    Activity: weighted F1. Fatigue: the model's share of its own and the baseline's absolute error.
    Without labels it is a half.
    """

    kind: Literal["score"] = "score"
    of: TaskName

    def dimension(self, model: Model) -> int:
        return 1


Task = Annotated[
    Moments | LabelCounts | Gram | LeaveOut | Train | Gradient | Evaluate | Score,
    Field(discriminator="kind"),
]
