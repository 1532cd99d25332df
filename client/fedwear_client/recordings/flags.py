"""Finds where a motion sensor did not follow the body: clipping, a stuck axis, or sleep."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from fedwear_client.recordings.prepared import Flag
from fedwear_client.recordings.stream import Spooled
from fedwear_common.arrays import Floats
from fedwear_common.signals.sensors import SENSORS, SensorName

# The ranges that motion sensors are made with, in g and in rad/s.
_RANGES = {
    "acceleration": np.array([2, 3, 4, 6, 8, 16, 24, 32]),
    "rotation": np.radians([125, 250, 500, 1000, 2000, 4000]),
}
_LEAST_CLIPPED = 3
_STUCK_SECONDS, _IDLE_SECONDS = 4, 10
_STILL = 1e-5  # Filters leave this much of a ripple on a constant.


def clipped_times(sensor: SensorName, stream: Spooled, scale: float) -> tuple[float, Floats]:
    """Returns the range that samples pile up at, and the times of those samples, if they do.

    Args:
        scale: What turns the stream's values into the sensor's own unit.
    """
    peak, ranges = max(stream.peaks), _RANGES[SENSORS[sensor].features]
    limit = float(ranges[np.argmin(np.abs(ranges - peak * scale))])
    # Calibration moves the end of each axis's range by a few percent.
    if not 0.96 * limit < peak * scale < 1.06 * limit:
        return limit, np.empty(0)
    least, found = 0.94 * peak, [np.empty(0)]
    near = (stream.beyond(block, least) for block, own in enumerate(stream.peaks) if own > least)
    when, axes, values = (np.concatenate(parts) for parts in zip(*near, strict=True))
    ends, sizes = 2 * axes + (values < 0), np.abs(values)
    for end in np.unique(ends):
        piled = when[(ends == end) & (sizes == sizes[ends == end].max())]
        found += [piled] if len(piled) >= _LEAST_CLIPPED else []
    return limit, np.unique(np.concatenate(found))


class Stillness:
    """Watches one sensor through a stretch, second by second."""

    def __init__(self, sensor: SensorName, rate: float) -> None:
        self._sensor, self.rows_a_second = SENSORS[sensor], max(round(rate), 2)
        self._seconds: list[NDArray[np.bool_]] = []

    def add(self, signal: NDArray[np.float32]) -> None:
        """Takes the next (rows, 3). All but the last have a whole number of seconds."""
        size = self.rows_a_second
        seconds = signal[: len(signal) // size * size].reshape(-1, size, 3)
        # Rows: whether each axis stands still, then whether any moves clearly.
        found = np.zeros((4, len(seconds)), bool)
        maybe = np.flatnonzero((abs(seconds[:, 0] - seconds[:, size // 2]) < _STILL).any(axis=1))
        if len(maybe):
            spread = np.ptp(np.ascontiguousarray(seconds[maybe].transpose(2, 0, 1)), axis=2)
            found[:3, maybe] = spread < _STILL
            found[3, maybe] = spread.max(axis=0) > 0.2 * self._sensor.spread
        self._seconds.append(found)

    def spans(self) -> Iterator[tuple[Flag, str, int, int]]:
        """Yields each flag with its channel, and its first and last row in the stretch."""
        *still, moving = np.hstack(self._seconds)
        size = self.rows_a_second
        for channel, own in zip(self._sensor.channels, still, strict=True):
            for first, stop in _runs(own, _STUCK_SECONDS):
                if np.count_nonzero(moving[first:stop]) >= _STUCK_SECONDS - 1:
                    yield "stuck", channel, first * size, stop * size
        if self._sensor.features == "acceleration":
            for first, stop in _runs(np.all(still, axis=0), _IDLE_SECONDS):
                yield "idle", "", first * size, stop * size


def _runs(marked: NDArray[np.bool_], least: int) -> list[list[int]]:
    edges = np.flatnonzero(np.diff(marked, prepend=False, append=False)).reshape(-1, 2)
    runs: list[list[int]] = edges[edges[:, 1] - edges[:, 0] >= least].tolist()
    return runs
