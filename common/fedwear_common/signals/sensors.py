"""The sensors that fedwear knows, and the form in which a study wants them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import PositiveFloat, PositiveInt

from fedwear_common.record import Record

SensorName = Literal["acc", "gyro", "ppg", "eda", "temp"]


@dataclass(frozen=True)
class Sensor:
    """`centre` and `spread` are textbook magnitudes: the public scale of a private study."""

    channels: tuple[str, ...]
    unit: str
    centre: float
    spread: float

    @property
    def is_vector(self) -> bool:
        return len(self.channels) == 3


# Acceleration includes gravity and has Core Motion's sign: a phone lying face up reads z = -1.
SENSORS: dict[SensorName, Sensor] = {
    "acc": Sensor(("acc_x", "acc_y", "acc_z"), "g", 0.0, 1.0),
    "gyro": Sensor(("gyro_x", "gyro_y", "gyro_z"), "rad/s", 0.0, 2.0),
    "ppg": Sensor(("ppg",), "arbitrary", 0.0, 50.0),
    "eda": Sensor(("eda",), "microsiemens", 2.0, 3.0),
    "temp": Sensor(("temp",), "Celsius", 33.0, 2.0),
}


def columns(sensors: Sequence[SensorName]) -> dict[SensorName, slice]:
    """Where each sensor sits on the channel axis of a signal that holds `sensors` in order."""
    placed, first = {}, 0
    for name in sensors:
        placed[name] = slice(first, first := first + len(SENSORS[name].channels))
    return placed


def channel_count(sensors: Sequence[SensorName]) -> int:
    return sum(len(SENSORS[name].channels) for name in sensors)


class Preparation(Record):
    """How a device turns its files into signals.

    With `segment`, each recording is first cut on its own clock into disjoint pieces of that many
    samples, and no output sample depends on a value or a label outside its piece.
    """

    sensors: tuple[SensorName, ...]
    rate: PositiveFloat
    segment: PositiveInt | None = None
