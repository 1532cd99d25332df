"""What the server asks of a cohort: one vector from each subject."""

import hashlib
from typing import Literal, Self

from pydantic import Field, model_validator

from fedwear_common.learning.spec import ModelSpec
from fedwear_common.plugins import Group, installed
from fedwear_common.privacy.mechanism import Mechanism, Noise
from fedwear_common.protocol.resolution import resolution
from fedwear_common.protocol.secure_aggregation.notes import Key
from fedwear_common.protocol.secure_aggregation.roster import MIN_COHORT
from fedwear_common.protocol.secure_aggregation.sealing import (
    MAX_DEVICES,
    MAX_DIMENSION,
    RoundTerms,
)
from fedwear_common.protocol.tasks import Gradient, Task, Train
from fedwear_common.record import Record
from fedwear_common.settings.schema import Fraction
from fedwear_common.signals.sensors import Preparation

Disclosure = Literal["masked", "summed", "individual"]


class Labelling(Record):
    """A study may keep only a `fraction` of labels. `anchors` keep one of each of their classes."""

    fraction: Fraction = 1.0
    anchors: tuple[str, ...] = ()


class HelperRound(Record):
    """A round with a helper has an identifier, and a size in place of a list of names."""

    round: Key
    size: int = Field(ge=MIN_COHORT, le=MAX_DEVICES)


class Instruction(Record):
    """Asks each subject of a cohort for the vector of a task, which has `dimension` values.

    Attributes:
        cohort: Those who are asked. In a round with a helper, devices are not sent it.
        disclosure: "masked" is secure aggregation. "summed" leaves the masks out, and "individual"
            asks for a subject's own score.
        minimum: The fewest contributors whose sum may be unmasked, or 0 for the protocol's own.
        helper: Set if the masks go through the helper, and not among peers.
        weights: Those of the model that `spec` describes, as little-endian float32.
        seed, draw: They fix training without noise. A device ignores them under `noise`.
    """

    stage: str = Field(max_length=64)
    cohort: tuple[str, ...]
    disclosure: Disclosure = "masked"
    minimum: int = Field(default=0, ge=0)
    helper: HelperRound | None = None
    spec: ModelSpec
    weights: bytes
    task: Task
    dimension: int = Field(ge=1, le=MAX_DIMENSION)
    noise: Noise | None = None
    labelling: Labelling = Labelling()
    seed: int = Field(default=0, ge=0)
    draw: int = Field(default=0, ge=0)

    @model_validator(mode="after")
    def _helper_masks(self) -> Self:
        if self.helper and (self.disclosure != "masked" or self.minimum < MIN_COHORT):
            raise ValueError(f"a round with a helper is masked, among at least {MIN_COHORT}")
        return self

    def for_devices(self) -> bytes:
        """Returns the bytes that devices get. With a helper, they do not grow with the cohort."""
        return (self.replace(cohort=()) if self.helper else self).pack()

    def digest(self) -> bytes:
        """Returns the hash of those bytes."""
        return hashlib.sha256(self.for_devices()).digest()

    def helper_terms(self, digest: bytes) -> RoundTerms:
        """Returns what devices sign for the helper, given the hash of the bytes that they got."""
        assert self.helper is not None
        return RoundTerms(
            digest=digest, round=self.helper.round, minimum=self.minimum, dimension=self.dimension
        )

    @property
    def plugins(self) -> set[str]:
        """The installed plug-ins whose code it would run."""
        used: list[tuple[Group, str]] = [("encoders", self.spec.architecture.encoder)]
        if isinstance(self.task, Train | Gradient):
            loss = self.task.loss
            used += [("views", view) for view in loss.views.apply]
            used += [("objectives", loss.objective)] if loss.objective else []
            used += [("encoders", loss.teacher.spec.architecture.encoder)] if loss.teacher else []
        return {name for group, name in used if name in installed(group)}

    @property
    def mechanism(self) -> Mechanism:
        """The clip, grid, noise and price that follow from it."""
        coupled = isinstance(self.task, Gradient) and self.task.loss.objective is not None
        size = self.helper.size if self.helper else len(self.cohort)
        known = resolution(self.task, self.spec.contract)
        return Mechanism(
            self.dimension, size, self.noise, coupled, self.minimum, bool(self.helper), known
        )

    @property
    def preparation(self) -> Preparation:
        """How a device reads its files for it. Under noise, no value or label makes that fail."""
        segments = self.noise is not None and self.noise.unit == "segment"
        usual = self.spec.contract.preparation(segments=segments)
        return usual.replace(private=self.noise is not None)

    @property
    def segment_seconds(self) -> float:
        """The length of a segment, which is that of the model's window."""
        return self.spec.contract.window / self.spec.contract.rate
