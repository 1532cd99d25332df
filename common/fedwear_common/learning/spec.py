"""What a model takes, what it answers, and how it is built. Nothing here imports torch."""

from typing import Any, Self

from pydantic import Field, model_validator

from fedwear_common.learning import format_1
from fedwear_common.record import Record
from fedwear_common.settings.schema import INVARIANT_ENCODER, Architecture, Width
from fedwear_common.signals.sensors import SENSORS, Preparation, SensorName, lowest_motion_rates
from fedwear_common.targets.kinds import (
    MAX_TARGETS,
    Hop,
    Samples,
    Target,
    TargetName,
)

_MOTION = ["acceleration"], ["acceleration", "rotation"]


class Contract(Record):
    """The input that a model accepts, and the targets that it answers. Lengths are in samples.

    The encoder works on pieces of `window` samples. A target may have a longer window of its own.
    `lowest_rate` is the slowest motion that the model is right on. If it is not set, that is half
    of `rate`, and 20 Hz at most.
    """

    sensors: tuple[SensorName, ...] = Field(min_length=1, max_length=len(SENSORS))
    rate: float = Field(ge=10, le=1000)
    lowest_rate: float | None = Field(default=None, gt=0, le=1000)
    window: Samples
    hop: Hop
    targets: tuple[Target, ...] = Field(default=(), max_length=MAX_TARGETS)

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, fields: Any) -> Any:
        return format_1.contract(fields)

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        if len(set(self.tasks)) < len(self.targets):
            raise ValueError("two targets have the same name")
        return self

    @property
    def units(self) -> dict[SensorName, str]:
        return {name: SENSORS[name].unit for name in self.sensors}

    @property
    def tasks(self) -> tuple[str, ...]:
        """The targets' names."""
        return tuple(target.name for target in self.targets)

    def target(self, name: str) -> Target:
        """Raises KeyError if the model has no such target."""
        return dict(zip(self.tasks, self.targets, strict=True))[name]

    def framing(self, name: str | None) -> tuple[int, int]:
        """Returns the length and hop of a target's windows, or with None, of pretraining's."""
        own = self if name is None else self.target(name)
        return own.window, own.hop

    def preparation(self, *, segments: bool = False) -> Preparation:
        segment = self.window if segments else None
        targets = tuple((target.name, target.kind) for target in self.targets)
        lowest = lowest_motion_rates(self.sensors, self.lowest_rate)
        return Preparation(
            sensors=self.sensors,
            rate=self.rate,
            segment=segment,
            targets=targets,
            lowest_rates=lowest,
        )


class ModelSpec(Record):
    """All that is needed to build a model, but its weights.

    Attributes:
        hidden: The hidden width of each target's head. If it is empty, all are linear.
        components: The heads learn on a few components of their inputs, as under DP.
        familiar: The classifications for which the model knows what its training data was like.
    """

    contract: Contract
    architecture: Architecture
    hidden: tuple[Width, ...] = ()
    components: bool = False
    familiar: tuple[TargetName, ...] = Field(default=(), max_length=MAX_TARGETS)

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, fields: Any) -> Any:
        return format_1.spec(fields)

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if len(self.hidden) not in (0, len(self.contract.targets)):
            raise ValueError("hidden needs one width for each target")
        if sum(self.hidden) > 8192:  # With the other limits, this bounds the size of a model.
            raise ValueError("the heads have over 8192 hidden units between them")
        if not set(self.encoder_sensors) <= set(self.contract.sensors):
            raise ValueError("the encoder needs a sensor that the model does not take")
        families = [SENSORS[name].features for name in self.encoder_sensors]
        if self.architecture.encoder == INVARIANT_ENCODER and families not in _MOTION:
            raise ValueError("the invariant encoder takes acceleration, and rotation or nothing")
        classified = {t.name for t in self.contract.targets if t.kind == "classification"}
        if not set(self.familiar) <= classified:
            raise ValueError("only a classification can tell what is unfamiliar")
        return self

    @property
    def encoder_sensors(self) -> tuple[SensorName, ...]:
        """The sensors that the encoder sees. The others reach the heads as fixed features."""
        sensors = self.architecture.sensors or self.contract.sensors
        if self.architecture.encoder == INVARIANT_ENCODER:
            return tuple(name for name in sensors if SENSORS[name].features in _MOTION[-1])
        return sensors


class Snapshot(Record):
    """A model as it is sent and checkpointed. The weights are little-endian float32."""

    spec: ModelSpec
    weights: bytes

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, fields: Any) -> Any:
        return format_1.snapshot(fields)
