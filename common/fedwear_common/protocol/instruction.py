"""What the server asks of a cohort: one vector from each subject."""

from typing import Literal

from pydantic import Field

from fedwear_common.learning.spec import ModelSpec
from fedwear_common.plugins import Group, installed
from fedwear_common.privacy.mechanism import Mechanism, Noise
from fedwear_common.protocol.tasks import Gradient, Task, Train
from fedwear_common.record import Record
from fedwear_common.settings.schema import Fraction

MAX_DIMENSION = 2**24
Disclosure = Literal["masked", "summed", "individual"]


class Labelling(Record):
    """The share of labels to keep. `anchors` keep at least one of each class that they have."""

    fraction: Fraction = 1.0
    anchors: tuple[str, ...] = ()


class Instruction(Record):
    """Asks each subject of a cohort for the vector of a task, which has `dimension` values.

    `seed` and `draw` fix non-private training; a device ignores them under `noise`.
    """

    stage: str = Field(max_length=64)
    cohort: tuple[str, ...]
    disclosure: Disclosure = "masked"
    spec: ModelSpec
    weights: bytes
    task: Task
    dimension: int = Field(ge=1, le=MAX_DIMENSION)
    noise: Noise | None = None
    labelling: Labelling = Labelling()
    seed: int = Field(default=0, ge=0)
    draw: int = Field(default=0, ge=0)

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
        coupled = isinstance(self.task, Gradient) and self.task.loss.objective is not None
        return Mechanism(self.dimension, len(self.cohort), self.noise, coupled)

    @property
    def segment_seconds(self) -> float:
        return self.spec.contract.window / self.spec.contract.rate
