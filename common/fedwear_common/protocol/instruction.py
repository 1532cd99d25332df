"""What the server asks of a cohort: one vector from each subject."""

from typing import Literal

from pydantic import Field

from fedwear_common.learning.model import Model
from fedwear_common.learning.spec import ModelSpec
from fedwear_common.privacy.mechanism import Mechanism, Noise
from fedwear_common.protocol.tasks import Gradient, Task
from fedwear_common.record import Record
from fedwear_common.settings.schema import Fraction

Disclosure = Literal["masked", "summed", "individual"]


class Labelling(Record):
    """The share of labels to keep. `anchors` keep at least one of each class that they have."""

    fraction: Fraction = 1.0
    anchors: tuple[str, ...] = ()


class Instruction(Record):
    """`seed` and `draw` fix non-private training; a device ignores them under `noise`."""

    stage: str = Field(max_length=64)
    cohort: tuple[str, ...]
    disclosure: Disclosure = "masked"
    spec: ModelSpec
    weights: bytes
    task: Task
    noise: Noise | None = None
    labelling: Labelling = Labelling()
    seed: int = Field(default=0, ge=0)
    draw: int = Field(default=0, ge=0)

    def mechanism(self, model: Model) -> Mechanism:
        coupled = isinstance(self.task, Gradient) and self.task.goal.objective is not None
        return Mechanism(self.task.dimension(model), len(self.cohort), self.noise, coupled)

    @property
    def segment_seconds(self) -> float:
        return self.spec.contract.window / self.spec.contract.rate
