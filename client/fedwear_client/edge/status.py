"""Decides from one window alone whether its sensors are faulty or off the skin.

`stillness` holds the rules that need more time than a window. `phone/status.js` repeats the rules
for motion sensors, with the limits that export copies from here.
"""

from collections.abc import Mapping, Sequence
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from fedwear_client.edge.predictor import Array
from fedwear_client.edge.stillness import STILL_DEVIATION
from fedwear_common.signals.sensors import SENSORS, SensorName, columns

WindowFlags = NDArray[np.bool_]
Signals = Mapping[SensorName, Array]


class Status(IntEnum):
    """Whether an answer can be relied on. Where several apply, the later one holds."""

    ok = 0
    unfamiliar = 1
    not_worn = 2
    faulty = 3


# The size that no body keeps up for `LARGE_SHARE` of a window. Gravity in m/s² exceeds it.
LARGEST = {"acc": 6.0, "gyro": 35.0, "eda": 200.0, "temp": 60.0}
LARGE_SHARE = 0.25
ZERO, ZERO_SHARE = 0.005, 0.1
WEIGHTLESS = 0.3  # In g. No jump or fall lasts a second.
MOVING_DEVIATION = 0.05  # In g.
_DRY = 0.05  # In microsiemens (Böttcher et al. 2022).
_COLD = 26.0  # In Celsius (Zhou et al. 2015).


def accelerometer(sensors: Sequence[SensorName]) -> slice | None:
    """Returns the channels that the rules of `stillness` apply to, if there are any."""
    return columns(sensors).get("acc")


def judge(
    windows: Array, sensors: Sequence[SensorName], rate: float
) -> tuple[NDArray[np.int8], WindowFlags]:
    """Judges (windows, time, channels), in which an absent sensor is NaN.

    Returns:
        Each window's `Status`, which is never `unfamiliar`, and whether its skin conductance shows
        that the device is worn.
    """
    by_channel = np.ascontiguousarray(windows.transpose(2, 0, 1))
    signals = {name: by_channel[place] for name, place in columns(sensors).items()}
    absent = np.full((1, len(windows), 1), np.nan, np.float32)
    deviation = signals.get("acc", absent).std(2).max(0)
    conductance, warmth = (signals.get(name, absent)[0].mean(1) for name in ("eda", "temp"))
    # Comparisons with NaN are false, so an absent sensor gives no sign of its own.
    still, dry, cold = ~(deviation >= STILL_DEVIATION), conductance < _DRY, warmth < _COLD
    on_skin = conductance >= _DRY
    status = np.zeros(len(windows), np.int8)
    status[(dry & (still | cold)) | (cold & still & ~on_skin)] = Status.not_worn
    status[_faulty(signals, deviation > MOVING_DEVIATION, rate)] = Status.faulty
    return status, on_skin & ~cold


def _faulty(signals: Signals, moving: WindowFlags, rate: float) -> WindowFlags:
    faulty = np.zeros_like(moving)
    for name, signal in signals.items():
        size = np.sqrt(np.einsum("cwt,cwt->wt", signal, signal))
        faulty |= (size > LARGEST.get(name, np.inf)).mean(1) > LARGE_SHARE
        if SENSORS[name].zero_is_missing:
            faulty |= (size < ZERO).mean(1) > ZERO_SHARE
        if name == "acc" and size.shape[1] >= rate:
            faulty |= size.mean(1) < WEIGHTLESS
        if name == "gyro":  # At rest, some gyroscopes do report zero.
            faulty |= moving & (size.max(1) == 0)
    return faulty
