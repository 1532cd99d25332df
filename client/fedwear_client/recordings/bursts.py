"""Recovers a sensor's even clock from times that were stamped on arrival, or once a packet.

Only times are looked at. Where no sample comes implausibly soon after another, they are kept as
they are, so that a sample that was lost leaves its hole.
"""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from fedwear_client.recordings.clock import GAP_SECONDS, SECOND
from fedwear_common.arrays import Floats

LONGEST_PACKET = 10 * SECOND
_LEAST_SHARE = 0.04  # Of the steps that are hurried, before times count as bursty.
_PACKED_SHARE = 0.4  # Of the steps that are hurried, where all samples come in packets.
_LEAST_ROWS, _WINDOW_ROWS, _WINDOW_PACKETS = 16, 256, 8
_CONTEXT_ROWS = 4096


def even_out(times: Floats) -> Floats:
    """Returns evenly spaced times for the bursty parts, or `times` itself if there are none.

    Args:
        times: (rows,) finite microseconds, in the order of arrival.
    """
    steps = np.diff(times)
    if len(times) < _LEAST_ROWS or steps.min() > 0.45 * min(steps.max(), 21_000):
        return times
    if _hurried(steps).sum() < _LEAST_SHARE * min(len(times), _WINDOW_ROWS):
        return times
    edges = np.r_[0, _breaks(times, steps) + 1, len(times)]
    even = times.copy()
    for run in np.flatnonzero(np.diff(edges) >= _LEAST_ROWS):
        rows = edges[run] + np.argsort(times[edges[run] : edges[run + 1]], kind="stable")
        even[rows] = np.rint(_even_run(times[rows]))
    return times if np.array_equal(even, times) else even


def longest_silence(steps: Floats) -> float:
    """The longest step that is a wait for the next packet, and no gap."""
    return max(GAP_SECONDS * SECOND, 1.6 * _usual_wait(steps))


class BurstSmoother:
    """Applies `even_out` to the blocks of one file, each with the end of the one before it."""

    def __init__(self) -> None:
        self.moved = 0
        self._before = np.empty(0)

    def smooth(self, times: Floats) -> Floats:
        joined = np.concatenate([self._before, times])
        self._before = joined[-_CONTEXT_ROWS:]
        if (even := even_out(joined)) is joined:
            return times
        even = even[len(joined) - len(times) :]
        self.moved += int(np.count_nonzero(even != times))
        return even


def _breaks(times: Floats, steps: Floats) -> NDArray[np.intp]:
    """Returns the steps across which no clock is drawn: gaps, restarts, and packets that
    were lost."""
    mean = max(_mean_step(steps), 1)
    late = np.flatnonzero(steps > max(1.8 * _usual_wait(steps), 8 * mean))
    # After a mere delay, the samples that were held up come all at once.
    caught_up = np.minimum(late + 1 + np.rint(steps[late] / mean), len(steps)).astype(int)
    lost = late[times[caught_up] - times[late + 1] > steps[late] / 2]
    far = (steps > longest_silence(steps)) | (steps < -GAP_SECONDS * SECOND)
    return np.union1d(lost, np.flatnonzero(far))


def _usual_wait(steps: Floats) -> float:
    waits = steps[(steps > 0) & (steps <= LONGEST_PACKET) & ~_hurried(steps)]
    return float(np.median(waits)) if len(waits) else 0


def _mean_step(steps: Floats) -> float:
    usual = (steps >= 0) & (steps <= LONGEST_PACKET)
    return float(steps.sum(where=usual) / max(np.count_nonzero(usual), 1))


def _hurried(steps: Floats) -> NDArray[np.bool_]:
    """Steps far below the mean, and shorter than a slower sensor's with samples lost between."""
    mean = _mean_step(steps)
    return (steps < max(min(0.45 * mean, 4500), min(0.1 * mean, 9500))) & (steps > -SECOND / 2)


def _even_run(times: Floats) -> Floats:
    steps = np.diff(times)
    hurried = _hurried(steps)
    if hurried.mean() > _PACKED_SHARE and not steps[hurried].any():
        # A packet under one time starts at it, whereas a burst ends when it arrives.
        return -_before_arrival(-times[::-1], hurried[::-1])[::-1]
    return _before_arrival(times, hurried)


def _before_arrival(times: Floats, hurried: NDArray[np.bool_]) -> Floats:
    """Draws the clock through the least delayed sample of each window of bursts."""
    ends = np.flatnonzero(~hurried)
    # In a short run, a little jitter cannot be told from a clock that wanders.
    if len(ends) < 2 or hurried.mean() <= (_PACKED_SHARE if len(times) < _WINDOW_ROWS else 0):
        return times
    size = max(_WINDOW_ROWS, _WINDOW_PACKETS * len(times) // len(ends))
    edges = np.linspace(0, len(times), max(len(times) // size, 1) + 1).astype(int)
    trusted = np.ones(len(times), bool)
    for first, stop in pairwise(edges.tolist()):
        own = ends[slice(*np.searchsorted(ends, (first, stop)))]
        if len(own) < 2 or (share := hurried[first:stop].mean()) < _LEAST_SHARE:
            continue
        rows, window = np.arange(first, stop), times[first:stop]
        delays = window - window[0] - rows * _period(times, own)
        # Delays that dwarf every wait are a change of rate, or a clock that wanders.
        if np.ptp(delays) <= (8 if share > _PACKED_SHARE else 2) * np.diff(window).max():
            trusted[first:stop] = False
            trusted[own[np.argmin(delays[own - first])]] = True
    if trusted.all():
        return times
    knots, rows = np.flatnonzero(trusted), np.arange(len(times))
    before = np.minimum(rows - knots[0], 0) * _period(times, ends[: _WINDOW_ROWS // 2])
    after = np.maximum(rows - knots[-1], 0) * _period(times, ends[-_WINDOW_ROWS // 2 :])
    return np.asarray(np.interp(rows, knots, times[knots]) + before + after)


def _period(times: Floats, rows: NDArray[np.intp]) -> float:
    """The slope of the straight line that best fits the times of these rows."""
    centred = rows - rows.mean()
    return float(centred @ (times[rows] - times[rows[0]]) / (centred @ centred))
