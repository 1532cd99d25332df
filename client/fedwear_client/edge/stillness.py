"""Finds the time in which an accelerometer lay too still to be on a body.

The published rule needs an hour, since a sleeper can be as still as a table for less. Shorter rules
serve live streams, and recordings too short to hold a night. They rest on what a resting body adds
to a sensor's noise: breathing and sway, which make the mean of each second wander.
"""

from collections import deque
from math import inf
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from fedwear_client.edge.predictor import Array
from fedwear_client.recordings.prepared import Prepared
from fedwear_client.recordings.windows import Windows
from fedwear_common.arrays import Floats

# van Hees et al. 2013: for an hour, two axes have a deviation under 13 mg and a range under 50 mg.
HOUR, STILL_DEVIATION, STILL_RANGE = 3600, 0.013, 0.05
QUIET = 0.0002  # In g. The means of a worn sensor's seconds deviate by more.
PARTS = 5  # Of an epoch, which lasts about a second.
_NIGHT_SECONDS = 6 * HOUR
_HOUR_STEP, _EPOCHS_AT_ONCE = 60, 4096


class ShortRule(NamedTuple):
    """Holds if, for `epochs`, every axis is under `STILL_DEVIATION` and shows only noise.

    Attributes:
        slow: How many times the variance between epochs may exceed that which their parts explain.
        fast: The same for the variance between parts, and that which their samples explain.
    """

    epochs: int
    slow: float
    fast: float


SHORT_RULES = ShortRule(20, 0, inf), ShortRule(60, 2, 1.6), ShortRule(180, 2, inf)


def part_rows(rate: float) -> int:
    return max(round(rate / PARTS), 2)


def motionless(windows: Windows, axes: slice, rate: float) -> tuple[NDArray[np.bool_], ...]:
    """Returns whether each window meets the published rule, and whether it meets a short one.

    Args:
        windows: Those of one recording.
        axes: The accelerometer's channels.
    """
    prepared: Prepared = windows.prepared
    stretches, part = prepared.stretches, part_rows(rate)
    size, lengths = PARTS * part, stretches.stop - stretches.first
    rules = SHORT_RULES if lengths.sum() < _NIGHT_SECONDS * rate else ()
    published, short = np.zeros((2, len(windows)), bool)
    for index in np.flatnonzero(lengths // size >= (rules[0].epochs if rules else HOUR)):
        signal = prepared.signal[stretches.first[index] : stretches.stop[index], axes]
        step = size * _EPOCHS_AT_ONCE
        pieces = (_epochs(signal[row : row + step], part) for row in range(0, len(signal), step))
        epochs = np.concatenate(list(pieces), 2)
        own = slice(*np.searchsorted(windows.stretch, (index, index + 1)))
        middles = windows.first[own] + windows.length // 2 - stretches.first[index]
        at = middles // size
        published[own] = _covered(_still_hours(epochs), at, HOUR, _HOUR_STEP)
        for rule in rules:
            short[own] |= _covered(_only_noise(epochs, rule, part), at, rule.epochs, 1)
    return published, short


class StillnessMonitor:
    """Applies the same rules to the latest rows of one live stretch."""

    def __init__(self, rate: float) -> None:
        self._part = part_rows(rate)
        self._pending: Array = np.empty((0, 3), np.float32)
        self._epochs: deque[Floats] = deque(maxlen=SHORT_RULES[-1].epochs)
        self._minutes: deque[Floats] = deque(maxlen=HOUR // _HOUR_STEP)
        self._count = 0

    def add(self, rows: Array) -> tuple[bool, bool]:
        """Takes the next (rows, 3). Returns whether the published rule holds, and a short one."""
        self._pending = np.concatenate([self._pending, rows])
        for epoch in _epochs(self._pending, self._part).transpose(2, 0, 1):
            self._epochs.append(epoch)
            self._pending, self._count = self._pending[PARTS * self._part :], self._count + 1
            if self._count % _HOUR_STEP == 0:
                minute = np.stack(self._epochs, 2)[..., -_HOUR_STEP:]
                self._minutes.append(_pooled(minute, _HOUR_STEP, 1)[..., 0])
        if not self._epochs or (_variance(self._epochs[-1]) >= STILL_DEVIATION**2).sum() > 1:
            return False, False
        epochs, minutes = np.stack(self._epochs, 2), self._minutes
        short = (_only_noise(epochs[..., -r.epochs :], r, self._part).any() for r in SHORT_RULES)
        published = len(minutes) == minutes.maxlen and _still(
            _pooled(np.stack(minutes, 2), len(minutes), 1)
        )
        return bool(published), any(short)


def _epochs(rows: Array, part: int) -> Floats:
    """Returns (6, axes, whole epochs).

    The six are the mean, the mean squares of the epoch, of its parts and of its samples, the lowest
    sample and the highest. Those of a longer time follow from them.
    """
    count = len(rows) // (PARTS * part)
    samples = np.ascontiguousarray(rows[: count * PARTS * part].T, float)
    samples = samples.reshape(rows.shape[1], count, PARTS * part)
    parts = samples.reshape(rows.shape[1], count, PARTS, part) @ np.full(part, 1 / part)
    mean = parts @ np.full(PARTS, 1 / PARTS)
    squares = [np.einsum("aet,aet->ae", x, x) / x.shape[2] for x in (parts, samples)]
    return np.stack([mean, mean**2, *squares, samples.min(2), samples.max(2)])


def _pooled(epochs: Floats, span: int, step: int) -> Floats:
    """Returns the same six figures for each run of `span` epochs that starts at a `step`."""
    if epochs.shape[2] < span:
        return epochs[..., :0]
    runs = sliding_window_view(epochs, span, 2)[:, :, ::step]
    return np.concatenate([runs[:4].mean(3), runs[4:5].min(3), runs[5:].max(3)])


def _variance(figures: Floats) -> Floats:
    return np.asarray(figures[3] - figures[0] ** 2)


def _still(figures: Floats) -> NDArray[np.bool_]:
    axes = (_variance(figures) < STILL_DEVIATION**2) & (figures[5] - figures[4] < STILL_RANGE)
    return np.asarray(axes.sum(0) >= 2)


def _still_hours(epochs: Floats) -> NDArray[np.bool_]:
    return _still(_pooled(_pooled(epochs, _HOUR_STEP, _HOUR_STEP), HOUR // _HOUR_STEP, 1))


def _only_noise(epochs: Floats, rule: ShortRule, part: int) -> NDArray[np.bool_]:
    figures = _pooled(epochs, rule.epochs, 1)
    mean, of_epochs, of_parts, of_samples = figures[:4]
    # Under white noise, each of these three estimates the variance of an epoch's mean.
    between_epochs = of_epochs - mean**2
    between_parts = (of_parts - of_epochs) / (PARTS - 1)
    between_samples = (of_samples - of_parts) / (part - 1) / PARTS
    quiet = (_variance(figures) < STILL_DEVIATION**2) & (
        between_epochs < rule.slow * between_parts + QUIET**2
    )
    if rule.fast < inf:
        quiet &= between_parts < rule.fast * between_samples + QUIET**2
    return np.asarray(quiet.all(0))


def _covered(
    holds: NDArray[np.bool_], epochs: NDArray[np.int64], span: int, step: int
) -> NDArray[np.bool_]:
    """Returns whether each epoch lies in a run that holds. The last run reaches to the end."""
    before = np.r_[0, holds.cumsum()]
    latest = np.minimum(epochs // step, len(holds) - 1)
    earliest = np.minimum((epochs - span) // step + 1, latest).clip(min=0)
    return np.asarray(before[latest + 1] > before[earliest])
