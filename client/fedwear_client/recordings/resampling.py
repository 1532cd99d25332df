"""Samples at any times, brought onto the study's clock and filtered."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedwear_client.recordings.bursts import even_out
from fedwear_client.recordings.clock import SECOND
from fedwear_client.recordings.paced import PacedStream
from fedwear_client.recordings.stream import Series, Values
from fedwear_common.arrays import Floats
from fedwear_common.signals.sensors import SENSORS, SensorName

_BAND_SECONDS = 2
ALIAS_ROWS, ALIAS_CUTOFF = 8, 0.4
_BLOCK_ROWS = 16

Signal = NDArray[np.floating[Any]]


@dataclass(frozen=True)
class Pieces:
    """`count` pieces of `length` rows each, end to end from row `first` of a recording's clock.

    A `sealed` piece sees no sample outside its own time.
    """

    origin: float
    rate: float
    first: int
    count: int
    length: int
    sealed: bool

    def times(self, per_row: int = 1) -> Floats:
        """Returns (count, length * per_row): microseconds after `origin`."""
        first, size = self.first * per_row, self.count * self.length * per_row
        ticks = np.arange(first, first + size, dtype=float)
        ticks *= SECOND / (self.rate * per_row)
        return ticks.reshape(self.count, -1)

    def edges(self) -> Floats:
        """Returns (count + 1,), rounded so that neighbouring calls agree on who owns each
        sample."""
        rows = self.first + self.length * np.arange(self.count + 1)
        return np.asarray(np.rint(rows * (SECOND / self.rate)))


def reach(rate: float, sensors: Iterable[SensorName] = SENSORS) -> int:
    """Returns how many rows to either side can affect a row."""
    banded = any(SENSORS[sensor].band for sensor in sensors)
    return ALIAS_ROWS + 1 + banded * math.ceil(_BAND_SECONDS * rate)


def oversampling(stream: Series, rate: float) -> int:
    """The multiple of the rate to interpolate at. A clock within a tenth of one keeps to it.

    Between multiples, interpolation makes images of the signal, and they need room to fade.
    """
    ratio = SECOND / stream.step / rate
    nearest = max(round(ratio), 1)
    return nearest if ratio < 1 or abs(ratio / nearest - 1) < 0.1 else math.ceil(2 * ratio)


def resample(stream: Series, pieces: Pieces) -> Signal:
    """Returns (channels, count, length), NaN throughout a piece without a sample.

    A faster stream is interpolated at a multiple of the rate, low-passed, and thinned.
    """
    factor = oversampling(stream, pieces.rate)
    if isinstance(stream, PacedStream) and not pieces.sealed:
        return _thinned(stream.interpolate(pieces.origin, pieces.times(factor)[0])[:, None], factor)
    times, values = _samples(stream, pieces)
    if (missing := np.isnan(values[:, 0])).any():
        times, values = times[~missing], values[~missing]
    if not len(times):
        return np.full((stream.width, pieces.count, pieces.length), np.nan)
    times, values = _merge_repeats(times, values)
    asked, empty = _confine(pieces.times(factor), times, pieces)
    own = slice(first := np.searchsorted(times, asked.flat[0]), first + asked.size)
    if np.array_equal(times[own], asked.ravel()):  # The samples are on this clock already.
        fine = values[own].T.astype(float, order="C").reshape(-1, *asked.shape)
    else:
        fine = np.stack([np.interp(asked, times, channel) for channel in values.T])
    fine[:, empty] = np.nan
    return _thinned(fine, factor)


def _thinned(fine: Signal, factor: int) -> Signal:
    if factor == 1:
        return fine
    return _filter(fine, _low_pass(ALIAS_CUTOFF / factor, ALIAS_ROWS * factor), factor)


def denoise(sensor: SensorName, signal: Signal, rate: float) -> Signal:
    if (band := SENSORS[sensor].band) is None:
        return signal
    (low, high), half = band, math.ceil(_BAND_SECONDS * rate)
    kernel = _low_pass(min(high / rate, 0.5), half)
    return _filter(signal, kernel - _low_pass(low / rate, half) if low else kernel, 1)


def hold(stream: Series, pieces: Pieces) -> Floats:
    """Returns (count, length): the label of the latest sample, NaN if there is none nearby."""
    times, values = _samples(stream, pieces)
    if not len(times):
        return np.full((pieces.count, pieces.length), np.nan)
    wanted = np.rint(pieces.times())
    asked, empty = _confine(wanted, times, pieces)
    latest = np.maximum(np.searchsorted(times, asked, side="right") - 1, 0)
    absent = empty[:, None] | (np.abs(wanted - times[latest]) > stream.gap)
    return np.where(absent, np.nan, values[latest, 0].astype(float))


def _samples(stream: Series, pieces: Pieces) -> tuple[Floats, Values]:
    low, high = pieces.origin + pieces.edges()[[0, -1]]
    if not pieces.sealed:
        # Take the neighbours on both sides, but none from across a gap.
        runs = stream.coverage
        inside = np.flatnonzero((runs.first < high) & (runs.last + stream.step > low))
        if len(inside):
            low = max(low - stream.gap, runs.first[inside[0]])
            high = min(high + stream.gap, runs.last[inside[-1]] + 1)
    times, values = stream.between(low, high)
    if pieces.sealed and stream.bursty:
        return _evened_apart(times - pieces.origin, values, pieces.edges())
    return times - pieces.origin, values


def _evened_apart(times: Floats, values: Values, edges: Floats) -> tuple[Floats, Values]:
    """Evens out each piece's own times. A sample stays in the piece that its stamp falls in."""
    even, kept = times.copy(), np.ones(len(times), bool)
    bounds = np.searchsorted(times, edges)
    for first, stop, end in zip(bounds, bounds[1:], edges[1:], strict=False):
        if first < stop:
            own = even_out(times[first:stop])
            even[first:stop] = np.maximum.accumulate(own + (times[first] - own[0]))
            kept[first:stop] = even[first:stop] < end
    return even[kept], values[kept]


def _confine(asked: Floats, times: Floats, pieces: Pieces) -> tuple[Floats, NDArray[np.bool_]]:
    """Keeps each sealed piece's times between its own first and last sample, if it has any."""
    if not pieces.sealed:
        return asked, np.zeros(pieces.count, bool)
    bounds = np.searchsorted(times, pieces.edges())
    first, last = times.take(bounds[:-1], mode="clip"), times.take(bounds[1:] - 1, mode="clip")
    return np.clip(asked, first[:, None], last[:, None]), bounds[:-1] == bounds[1:]


def _merge_repeats(times: Floats, values: Values) -> tuple[Floats, Values]:
    fresh = np.r_[True, times[1:] != times[:-1]]
    if fresh.all():
        return times, values
    starts = np.flatnonzero(fresh)
    counts = np.diff(starts, append=len(times))[:, None]
    means = np.add.reduceat(values, starts, dtype=float) / counts
    return times[starts], means.astype(np.float32)


def _low_pass(cutoff: float, half: int) -> Floats:
    """A windowed sinc that keeps constants. `cutoff` is in cycles per sample."""
    kernel = np.sinc(2 * cutoff * np.arange(-half, half + 1)) * np.hamming(2 * half + 1)
    return np.asarray(kernel / kernel.sum())


def _filter(signal: Signal, kernel: Floats, stride: int) -> Signal:
    """A finite, centred kernel shifts nothing in time, and long signals can go chunk by chunk.

    Each block of rows is a product with a banded matrix, which is several times quicker than a
    sum for each row.
    """
    half, count = len(kernel) // 2, -(-signal.shape[-1] // stride)
    matrices = _banded(kernel.tobytes(), stride, signal.dtype)
    blocks, hop = -(-count // _BLOCK_ROWS), _BLOCK_ROWS * stride
    after = (blocks + len(matrices) - 1) * hop - half - signal.shape[-1]
    padded = np.pad(signal, ((0, 0), (0, 0), (half, after)), mode="reflect")
    padded = padded.reshape(*signal.shape[:2], -1, hop)
    filtered: Signal = padded[:, :, :blocks] @ matrices[0]
    for shift, matrix in enumerate(matrices[1:], 1):
        filtered += padded[:, :, shift : shift + blocks] @ matrix
    return filtered.reshape(*signal.shape[:2], -1)[..., :count]


@lru_cache(maxsize=16)
def _banded(packed: bytes, stride: int, kind: np.dtype[np.floating[Any]]) -> Signal:
    """Returns (parts, samples, rows): what each block of samples adds to a block of rows."""
    kernel, hop = np.frombuffer(packed), _BLOCK_ROWS * stride
    matrix = np.zeros((-(-(hop - stride + len(kernel)) // hop) * hop, _BLOCK_ROWS), kind)
    for row in range(_BLOCK_ROWS):
        matrix[row * stride : row * stride + len(kernel), row] = kernel
    return matrix.reshape(-1, hop, _BLOCK_ROWS)
