"""The public description of each thing that a device can be asked to compute.

`learning/dimensions.py` gives the length of each task's vector, and a backend computes it.
"""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fedwear_common.learning.spec import Contract, Snapshot
from fedwear_common.plugins import PluginName
from fedwear_common.record import Record
from fedwear_common.settings.schema import (
    FeatureGroup,
    Fraction,
    Momentum,
    Passes,
    Positive,
    Precision,
    Reach,
    Training,
    Unit,
    Views,
)
from fedwear_common.targets.kinds import MAX_TARGETS, TargetName

TRAINING_EXTRAS = 3  # Without DP, an update ends with its weight, loss and spread.


HeadCandidate = tuple[Positive, tuple[FeatureGroup, ...]]


class LossSpec(Record):
    """Which loss to minimise, and over which weights.

    Attributes:
        objective: A loss without labels, which trains the projection. Without one, the loss is
            that of the heads of `targets`.
        encoder: Whether the encoder trains too, but for its first `frozen_layers`.
        neighbours: How many hops away a window's second view may be taken.
        smoothing: The label smoothing of classification heads.
        teacher: The model that distillation learns from.
    """

    objective: PluginName | None = None
    targets: tuple[TargetName, ...] = Field(default=(), max_length=MAX_TARGETS)
    encoder: bool = False
    frozen_layers: int = Field(default=0, ge=0)
    views: Views = Views(apply=())
    temperature: Positive = 0.1
    neighbours: Reach = 0
    smoothing: Momentum = 0.0
    teacher: Snapshot | None = None

    @model_validator(mode="after")
    def _one_loss(self) -> Self:
        if bool(self.objective) == bool(self.targets) or len(set(self.targets)) < len(self.targets):
            raise ValueError("a loss has an objective, or distinct targets")
        return self


class _Task(Record):
    def is_private(self, unit: Unit, contract: Contract) -> bool:
        """Says whether private studies ask for this task under that unit.

        Such a task yields one vector for each unit or group, from that unit alone, and its work
        depends on public sizes alone.
        """
        return False


def _within_segments(contract: Contract, *names: str) -> bool:
    """Says whether each target has one label for each segment. A score spans many."""
    return all(
        target.kind == "classification" and contract.framing(target.name) == contract.framing(None)
        for target in contract.targets
        if target.name in names
    )


class Moments(_Task):
    """A mean over windows: of the scaled channels, or of a target's scaled inputs or scores.

    The moment `both` is the mean, then the mean square. If `counted`, it is followed by the share
    of windows in which each value is present.
    """

    kind: Literal["moments"] = "moments"
    of: Literal["channels", "inputs", "scores"]
    target: TargetName | None = None
    moment: Literal["mean", "absolute", "square", "both"]
    counted: bool = False

    @model_validator(mode="after")
    def _has_target(self) -> Self:
        if (self.of == "channels") != (self.target is None):
            raise ValueError("inputs and scores belong to a target, and channels to none")
        return self

    def is_private(self, unit: Unit, contract: Contract) -> bool:
        if self.target is None or self.moment == "both":
            return False
        return unit == "subject" or _within_segments(contract, self.target)


class LabelCounts(_Task):
    """For each class, the labelled windows there are, and then those that the study keeps."""

    kind: Literal["labels"] = "labels"
    target: TargetName


class Gram(_Task):
    """The upper triangle of AᵀA, where A's rows are a head's scaled inputs, 1, and the labels.

    `guess` counts the passes of self-training. In those the rows are unlabelled windows, with the
    class that the model gives them, or if `smoothed`, gives them and their neighbours in time.
    """

    kind: Literal["gram"] = "gram"
    target: TargetName
    guess: Passes = 0
    smoothed: bool = False


class LeaveOut(_Task):
    """The regression error of each ridge penalty, fitted to the cohort's `gram` less the device's.

    A penalty is a pair: on the embedding, and on the fixed features.
    """

    kind: Literal["leave_out"] = "leave_out"
    target: TargetName
    gram: bytes
    penalties: tuple[tuple[Positive, Positive], ...] = Field(min_length=1, max_length=64)


class CrossValidate(_Task):
    """How classifiers do on the device's labelled windows when it is left out of the cohort's sums.

    `learning/discriminant.py` lays out the vector.

    Attributes:
        gram: The sum of the `Gram` tasks in `parts`, as little-endian float32.
        candidates: Each one's ridge penalty, and the groups of inputs that it uses.
    """

    kind: Literal["cross_validate"] = "cross_validate"
    target: TargetName
    gram: bytes
    parts: tuple[Gram, ...] = Field(min_length=1, max_length=2)
    candidates: tuple[HeadCandidate, ...] = Field(min_length=1, max_length=32)


class Train(_Task):
    """Local training for FedAvg.

    Its vector is the change of the weights times the windows seen, and then the sums over those
    windows of 1, the loss, and the measure of collapse.
    """

    kind: Literal["train"] = "train"
    loss: LossSpec
    training: Training
    encoder_rate: Fraction = 1.0
    precision: Precision = "full"


class Gradient(_Task):
    """One step of DP-SGD: a gradient for each unit."""

    kind: Literal["gradient"] = "gradient"
    loss: LossSpec

    def is_private(self, unit: Unit, contract: Contract) -> bool:
        return unit == "subject" or _within_segments(contract, *self.loss.targets)


class HeadStatistic(_Task):
    """One release of the private heads, for every target at once (`learning/head_statistics.py`).

    Attributes:
        of: The count of units that have labels, or else the mean of the heads' components, their
            second moments, or the gradient of the heads' weights.
        count_share: The share of the squared length that carries that count beside the statistic.
    """

    kind: Literal["head"] = "head"
    of: Literal["count", "centre", "scatter", "gradient"]
    count_share: Momentum = 0.0

    def is_private(self, unit: Unit, contract: Contract) -> bool:
        return unit == "subject" or _within_segments(contract, *contract.tasks)


class Evaluate(_Task):
    """The tallies of a model's answers for one target, as in `targets/tallies.py`."""

    kind: Literal["evaluate"] = "evaluate"
    target: TargetName


class Score(_Task):
    """One number from 0 to 1, less a half, which is short enough to survive noise.

    For a classification it is the weighted F1. For a regression it is the model's share of its own
    and the baseline's absolute error. Without labels it is a half.
    """

    kind: Literal["score"] = "score"
    target: TargetName

    def is_private(self, unit: Unit, contract: Contract) -> bool:
        return unit == "subject"


Task = Annotated[
    Moments
    | LabelCounts
    | Gram
    | LeaveOut
    | CrossValidate
    | Train
    | Gradient
    | HeadStatistic
    | Evaluate
    | Score,
    Field(discriminator="kind"),
]
