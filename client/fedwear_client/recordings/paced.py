"""Samples from a device that states the time of one sample a block, and ticks evenly between."""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from tempfile import TemporaryFile

import numpy as np
from numpy.typing import NDArray

from fedwear_client.recordings.stream import Coverage, Spooled, Values
from fedwear_common.arrays import Floats
from fedwear_common.storage import cache_folder

_STRIDE = 1024


class PacedStream(Spooled):
    """No time is stored for each sample, and none is searched for, which makes a week quick.

    Values are spooled in blocks of (channels, rows).
    """

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self._file = TemporaryFile(dir=cache_folder(), buffering=0)  # noqa: SIM115
        self._edges = [0]
        self._timed: list[tuple[Floats, Floats]] = []

    def close(self) -> None:
        self._file.close()

    def add_paced(self, rows: NDArray[np.int64], times: Floats, values: Values) -> None:
        """Adds (count, width) values, of which those in `rows` have these `times`."""
        if not len(values):
            return
        channels = np.ascontiguousarray(values.T)
        self._file.write(channels.data)
        self._timed.append((rows.astype(float) + self.rows, times))
        self.note_peak(channels)
        self.rows += len(values)
        self._edges.append(self.rows)

    @cached_property
    def _knots(self) -> tuple[Floats, Floats]:
        """Rows and their times, with the last row before each gap and the last of all."""
        rows, times = (np.concatenate(parts) for parts in zip(*self._timed, strict=True))
        counts = np.diff(rows, append=self.rows)
        waits = np.diff(times, append=np.inf)
        step = float(np.median((waits / counts)[:-1])) if len(rows) > 1 else np.nan
        ends = np.flatnonzero((waits - counts * step > self._slack(step)) & (counts > 1))
        return (
            np.insert(rows, ends + 1, rows[ends] + counts[ends] - 1),
            np.insert(times, ends + 1, times[ends] + (counts[ends] - 1) * step),
        )

    @staticmethod
    def _slack(step: float) -> float:
        """Returns the most by which a block may start late without a sample having been lost."""
        return 20 * step

    def doubles_back(self, *, allow_copies: bool) -> bool:
        return bool((np.diff(self._knots[1]) <= 0).any())

    @cached_property
    def coverage(self) -> Coverage:
        rows, times = self._knots
        breaks = np.flatnonzero((np.diff(rows) == 1) & (np.diff(times) > self.gap))
        first, last = times[np.r_[0, breaks + 1]].round(), times[np.r_[breaks, -1]].round()
        return Coverage(first[last > first], last[last > first], 0)

    def between(self, low: float, high: float, *, values: bool = True) -> tuple[Floats, Values]:
        rows, times = self._nearby(low, high)
        near = np.interp((low, high), times, rows).astype(int)
        first, stop = max(near[0] - 1, 0), min(near[1] + 2, self.rows)
        own = np.interp(np.arange(first, stop), rows, times).round()
        inside = slice(*np.searchsorted(own, (low, high)))
        return own[inside], self._read(first, stop).T[inside]

    def beyond(self, block: int, size: float) -> tuple[Floats, NDArray[np.intp], Values]:
        first, stop = self._edges[block : block + 2]
        values = self._read(first, stop)
        channels, rows = np.divmod(np.flatnonzero(np.abs(values) > size), stop - first)
        known = slice(*np.searchsorted(self._knots[0], (first, stop)) + np.array([0, 1]))
        times = np.interp(first + rows, self._knots[0][known], self._knots[1][known])
        return times, channels, values[channels, rows]

    def interpolate(self, origin: float, asked: Floats) -> Values:
        """Returns (width, times) at ascending times after `origin`, within one gap-free run."""
        runs = self.coverage
        run = max(np.searchsorted(runs.first, origin + asked[len(asked) // 2], "right") - 1, 0)
        low = max(origin + asked[0], runs.first[run])
        rows, times = self._nearby(low, max(low, min(origin + asked[-1], runs.last[run])))
        inside = (times >= runs.first[run] - 1) & (times <= runs.last[run] + 1)
        rows, times = rows[inside], times[inside] - origin
        first, last = np.interp(asked[[0, -1]], times, rows).astype(int)
        # This is np.interp, without its search for each time. Beyond the ends, the pace is zero.
        counts = np.diff(np.searchsorted(asked, times), prepend=0, append=len(asked))
        pace = np.r_[0, np.diff(rows) / np.diff(times), 0]
        places = pace.repeat(counts)
        places *= asked
        places += (np.r_[rows[0], rows] - first - pace * np.r_[0, times]).repeat(counts)
        before = places.astype(np.intp)
        places -= before
        share = places.astype(np.float32)
        # The last row is read twice if the stream ends there, so that each has one after it.
        values = self._read(first, min(last + 2, self.rows))
        if last + 2 > self.rows:
            values = np.hstack([values, values[:, -1:]])
        found = np.empty((self.width, len(asked)), np.float32)
        for own, into in zip(values, found, strict=True):
            (own[1:] - own[:-1]).take(before, mode="clip", out=into)
            into *= share
            into += own.take(before, mode="clip")
        return found

    def _nearby(self, low: float, high: float) -> tuple[Floats, Floats]:
        rows, times = self._knots
        first, stop = np.searchsorted(times, (low, high))
        part = slice(max(first - 3, 0), stop + 3)
        return rows[part], times[part]

    def _ranges(self, strides: int) -> Iterator[tuple[float, float]]:
        marks = np.interp(np.arange(0, self.rows, strides * _STRIDE), *self._knots).round()
        return pairwise([*marks, np.inf])

    def _read(self, first: int, stop: int) -> Values:
        """Returns (width, rows)."""
        found = np.empty((self.width, stop - first), np.float32)
        blocks = np.searchsorted(self._edges, (first, stop - 1), "right") - 1
        for begin, end in pairwise(self._edges[blocks[0] : blocks[1] + 2]):
            low, high = max(first, begin), min(stop, end)
            for channel, into in enumerate(found[:, low - first : high - first]):
                self._file.seek(4 * (self.width * begin + channel * (end - begin) + low - begin))
                self._file.readinto(into.data)
        return found
