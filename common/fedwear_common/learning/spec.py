"""What a model takes, what it answers, and how it is built."""

from typing import Annotated

from pydantic import Field

from fedwear_common.record import Record
from fedwear_common.settings.schema import Architecture, TaskName, Width
from fedwear_common.signals.sensors import SENSORS, Preparation, SensorName

MIN_WINDOW, MAX_WINDOW = 8, 60_000
Samples = Annotated[int, Field(ge=MIN_WINDOW, le=MAX_WINDOW)]


class FatigueContract(Record):
    """With a cut-off, the answer is the probability that the score is at least that."""

    window: Samples
    cutoff: float | None = None
    range: tuple[float, float] | None = None

    @property
    def limits(self) -> tuple[float, float] | None:
        return self.range if self.cutoff is None else (0.0, 1.0)


class Contract(Record):
    """The input that a model accepts. Lengths are in samples."""

    sensors: tuple[SensorName, ...] = Field(min_length=1, max_length=len(SENSORS))
    rate: float = Field(ge=10, le=1000)
    window: Samples
    hop: int = Field(ge=1, le=MAX_WINDOW)
    classes: tuple[str, ...] = Field(default=(), max_length=200)
    fatigue: FatigueContract | None = None

    @property
    def units(self) -> dict[SensorName, str]:
        return {name: SENSORS[name].unit for name in self.sensors}

    @property
    def tasks(self) -> tuple[TaskName, ...]:
        present: dict[TaskName, object] = {"activity": self.classes, "fatigue": self.fatigue}
        return tuple(task for task, described in present.items() if described)

    def framing(self, task: TaskName | None) -> tuple[int, int]:
        """The length and hop of a task's windows. Pretraining, None, uses the short ones."""
        if task == "fatigue" and self.fatigue:
            return self.fatigue.window, self.fatigue.window
        return self.window, self.hop

    def preparation(self, *, segments: bool = False) -> Preparation:
        segment = self.window if segments else None
        return Preparation(sensors=self.sensors, rate=self.rate, segment=segment)


class ModelSpec(Record):
    contract: Contract
    architecture: Architecture
    fatigue_hidden: Width = 0
