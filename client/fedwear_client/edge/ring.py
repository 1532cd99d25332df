"""Buffers the latest rows of a live stream."""

import numpy as np

from fedwear_client.recordings.stream import Series, Values
from fedwear_common.arrays import Floats


class Recent(Series):
    """Holds one sensor's latest samples in time order."""

    def __init__(self, times: Floats, values: Values, step: float | None = None) -> None:
        """Without `step`, the time between samples is estimated as it is for a file."""
        self.times, self._values = times, values
        self.rows, self.width = values.shape
        if step is not None:
            self.step = step

    def between(self, low: float, high: float, *, values: bool = True) -> tuple[Floats, Values]:
        first, stop = np.searchsorted(self.times, (low, high))
        return self.times[first:stop], self._values[first:stop]


class Ring:
    """A ring buffer of rows in the order of their arrival, which grows when it is full."""

    def __init__(self, width: int) -> None:
        self._times, self._values = np.empty(0), np.empty((0, width), np.float32)
        self._first = self._count = 0

    def __len__(self) -> int:
        return self._count

    def add(self, times: Floats, values: Values) -> None:
        if (count := self._count + len(times)) > len(self._times):
            kept = self._slots(0, self._count)
            self._times = np.resize(self._times[kept], 2 * count)
            self._values = np.resize(self._values[kept], (2 * count, values.shape[1]))
            self._first = 0
        fresh = self._slots(self._count, count)
        self._times[fresh], self._values[fresh], self._count = times, values, count

    def forget(self, before: float) -> None:
        """Frees the oldest rows, up to the first that is as recent as `before`."""
        old = int(np.argmin(np.append(self._times[self._slots(0, self._count)] < before, False)))
        self._first, self._count = self._first + old, self._count - old

    def ordered(self, before: float) -> tuple[Floats, Values]:
        slots = self._slots(0, self._count)
        slots = slots[np.argsort(self._times[slots], kind="stable")]
        slots = slots[: np.searchsorted(self._times[slots], before)]
        return self._times[slots], self._values[slots]

    def _slots(self, first: int, stop: int) -> np.ndarray:
        return np.arange(self._first + first, self._first + stop) % max(len(self._times), 1)
