"""One quantity's samples in time order, on disk once they are many."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from tempfile import SpooledTemporaryFile

import numpy as np
from numpy.typing import NDArray

from fedwear_client.recordings.bursts import even_out, longest_silence
from fedwear_client.recordings.clock import GAP_SECONDS, GAP_STEPS, SECOND, typical_step
from fedwear_common.arrays import Floats
from fedwear_common.storage import cache_folder

Values = NDArray[np.float32]

# After a step back, this much orderly time is a restart of the clock and not jitter.
_RESTART, _RESTART_SAMPLES = 2 * SECOND, 8
_STRIDE = 1024
MAX_AT_ONE_TIME = 64 * _STRIDE
_IN_MEMORY_BYTES = 1 << 23
OPENING, LONGEST_OPENING = 5.5 * SECOND, 60 * SECOND


def opening_end(times: Floats) -> float:
    """Returns when sorted samples have run long enough to show their rate; infinite if they have
    not.
    """
    elapsed = np.diff(times).clip(max=OPENING / GAP_STEPS).cumsum()
    return float(np.append(times[1:], np.inf)[np.searchsorted(elapsed, OPENING)])


@dataclass(frozen=True)
class _Batch:
    """Sorted rows of the spool. `marks` holds the time of every `_STRIDE`-th."""

    first: int
    count: int
    marks: Floats
    last: float


@dataclass(frozen=True)
class Coverage:
    """The times of the first and last sample of each gap-free run."""

    first: Floats
    last: Floats
    repeats: int


class Series(ABC):
    """What resampling needs of one quantity's samples, from a file or as they arrive."""

    width: int
    rows: int
    # Whether its times are as a file stamped them, and may come in bursts.
    as_stamped = False

    @cached_property
    def bursty(self) -> bool:
        """Whether each segment has to even out its own times."""
        return self.as_stamped and even_out(self.excerpt[0]) is not self.excerpt[0]

    @abstractmethod
    def between(self, low: float, high: float, *, values: bool = True) -> tuple[Floats, Values]:
        """The samples with `low <= time < high`, sorted."""

    @cached_property
    def excerpt(self) -> tuple[Floats, Values]:
        """Enough samples to judge the rate and the unit by."""
        return self.between(-np.inf, np.inf)

    @cached_property
    def rate(self) -> float:
        """In Hz; NaN if there are not two samples."""
        if not self.rows:
            return np.nan
        return SECOND / typical_step(even_out(self.excerpt[0]) if self.bursty else self.excerpt[0])

    @cached_property
    def step(self) -> float:
        """Microseconds between samples, as resampling counts them.

        A live stream knows only its opening. While that is typical a file goes by it too, so that
        both give the same rows.
        """
        if np.isnan(self.rate) or self.bursty:
            return SECOND / self.rate
        first = self.excerpt[0][0]
        times = self.between(first, first + LONGEST_OPENING, values=False)[0]
        step = typical_step(times[times <= opening_end(times)])
        return step if 1 / 1.5 < step * self.rate / SECOND < 1.5 else SECOND / self.rate

    @cached_property
    def gap(self) -> float:
        """The longest silence that interpolation bridges."""
        least = longest_silence(np.diff(self.excerpt[0])) if self.bursty else GAP_SECONDS * SECOND
        return max(least, GAP_STEPS * self.step)

    @cached_property
    def coverage(self) -> Coverage:
        firsts, lasts, repeats, before = [], [], 0, -np.inf
        for bounds in self._ranges(128):
            times = np.r_[before, self.between(*bounds, values=False)[0]]
            steps = np.diff(times)
            breaks = np.flatnonzero(steps > self.gap)
            firsts.append(times[breaks + 1])
            lasts.append(times[breaks])
            repeats += int(np.count_nonzero(steps == 0))
            before = times[-1]
        first, last = np.concatenate(firsts), np.concatenate([*lasts, [before]])[1:]
        # A lone sample, such as a last line cut off inside its time, is no run.
        return Coverage(first[last > first], last[last > first], repeats)

    def _ranges(self, strides: int) -> Iterator[tuple[float, float]]:
        """Yields all of time, in spans whose samples fit in memory."""
        yield -np.inf, np.inf


class Spooled(Series):
    """A file's samples, which are kept on disk.

    Attributes:
        unordered: How often the file stepped back in time.
        peaks: For each block that was added, the largest size of a value.
    """

    def __init__(self, width: int) -> None:
        self.width, self.rows, self.unordered = width, 0, 0
        self.peaks: list[float] = []

    @abstractmethod
    def doubles_back(self, *, allow_copies: bool) -> bool:
        """Says whether the clock restarts over time already recorded, so that sorting would mix."""

    @abstractmethod
    def beyond(self, block: int, size: float) -> tuple[Floats, NDArray[np.intp], Values]:
        """Returns the time, channel and value of everything in one block that is larger than
        `size`.
        """

    def note_peak(self, values: Values) -> None:
        self.peaks.append(float(max(values.max(), -values.min())))

    @cached_property
    def excerpt(self) -> tuple[Floats, Values]:
        """All of a short stream, or some pieces spread evenly over a long one."""
        ranges = list(self._ranges(4))
        parts = [self.between(*bounds) for bounds in ranges[:: -(-len(ranges) // 32)]]
        return np.concatenate([t for t, _ in parts]), np.concatenate([v for _, v in parts])


class SortedStream(Spooled):
    """Batches are sorted as they arrive and merged as they are read, so any order is cheap.

    The spool is read and not mapped, since mapped pages would count as the process's memory.
    """

    def __init__(self, width: int, *, as_stamped: bool = False) -> None:
        super().__init__(width)
        self.as_stamped = as_stamped
        self._latest = -np.inf
        self._restarts: list[tuple[float, float, int]] = []
        self._batches: list[_Batch] = []
        folder = str(cache_folder())
        self._times = SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=folder)  # noqa: SIM115
        self._values = SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=folder)  # noqa: SIM115

    def close(self) -> None:
        self._times.close()
        self._values.close()

    def add(self, times: Floats, values: Values) -> None:
        """times: (rows,) finite microseconds. values: (rows, width)."""
        if not len(times):
            return
        backwards = np.flatnonzero(times < np.r_[self._latest, times[:-1]])
        self.unordered += len(backwards)
        self._latest = times[-1]
        ends = np.r_[backwards[1:], len(times)][: len(backwards)]
        long = times[ends - 1] - times[backwards] > _RESTART
        for first, stop in zip(backwards[long], ends[long], strict=True):
            count = int(np.searchsorted(times[first:stop], times[first] + _RESTART))
            if count >= _RESTART_SAMPLES:
                self._restarts.append((times[first], times[first + count - 1], count))
        if len(backwards):
            order = np.argsort(times, kind="stable")
            times, values = times[order], values[order]
        self._times.write(np.ascontiguousarray(times).data)
        self._values.write(np.ascontiguousarray(values).data)
        self._batches.append(_Batch(self.rows, len(times), times[::_STRIDE].copy(), times[-1]))
        self.note_peak(values)
        self.rows += len(times)

    def between(self, low: float, high: float, *, values: bool = True) -> tuple[Floats, Values]:
        width = self.width if values else 0
        parts = [self._read(batch, low, high, width) for batch in self._overlapping(low, high)]
        times = np.concatenate([np.empty(0), *(t for t, _ in parts)])
        found = np.concatenate([np.empty((0, width), np.float32), *(v for _, v in parts)])
        if self.unordered:
            order = np.argsort(times, kind="stable")
            return times[order], found[order]
        return times, found

    def beyond(self, block: int, size: float) -> tuple[Floats, NDArray[np.intp], Values]:
        times, values = self._read(self._batches[block], -np.inf, np.inf, self.width)
        rows, channels = np.divmod(np.flatnonzero(np.abs(values) > size), self.width)
        return times[rows], channels, values[rows, channels]

    def stands_still(self) -> bool:
        """Says whether too many rows share a time. They could only be read all at once."""
        counts = np.unique(self._marks, return_counts=True)[1]
        return bool(counts.max(initial=0) * _STRIDE > MAX_AT_ONE_TIME)

    def doubles_back(self, *, allow_copies: bool) -> bool:
        for first, last, count in self._restarts:
            rows = np.column_stack(self.between(first, last + 1))
            if len(np.unique(rows, axis=0) if allow_copies else rows) > 1.5 * count:
                return True
        return False

    def _ranges(self, strides: int) -> Iterator[tuple[float, float]]:
        return pairwise([*np.unique(self._marks)[::strides], np.inf])

    @property
    def _marks(self) -> Floats:
        return np.concatenate([np.empty(0), *(batch.marks for batch in self._batches)])

    @cached_property
    def _extents(self) -> Floats:
        return np.array([(batch.marks[0], batch.last) for batch in self._batches]).reshape(-1, 2)

    def _overlapping(self, low: float, high: float) -> list[_Batch]:
        first, last = self._extents.T
        return [self._batches[i] for i in np.flatnonzero((first < high) & (last >= low))]

    def _read(self, batch: _Batch, low: float, high: float, width: int) -> tuple[Floats, Values]:
        before, after = np.searchsorted(batch.marks, (low, high))
        first, stop = max(before - 1, 0) * _STRIDE, min(after * _STRIDE, batch.count)
        self._times.seek(8 * (batch.first + first))
        times = np.frombuffer(self._times.read(8 * (stop - first)))
        begin, end = np.searchsorted(times, (low, high))
        self._values.seek(4 * width * (batch.first + first + begin))
        values = np.frombuffer(self._values.read(4 * width * (end - begin)), np.float32)
        return times[begin:end], values.reshape(end - begin, width)
