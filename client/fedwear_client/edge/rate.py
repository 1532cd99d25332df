"""Estimates the sampling rate of a live sensor."""

import numpy as np

from fedwear_client.edge.ring import Recent
from fedwear_client.recordings.clock import SECOND, typical_step
from fedwear_common.arrays import Floats

_PIECE, _MOST_PIECES = 128, 32


class RateEstimate:
    """Holds the `step` between samples that a file of all the samples so far would have.

    As for a long file, it comes from evenly spread pieces of the times, so memory is bounded.
    """

    def __init__(self, opening: Recent) -> None:
        self._opening, self.step = opening.excerpt, opening.step
        self._times = opening.times[:1]  # Those that are in no piece yet.
        self._pieces: list[Floats] = []
        self._seen, self._stride = 0, 1

    def follow(self, times: Floats) -> None:
        """Takes sorted times, and ignores those that it has already seen."""
        self._times = np.append(self._times, times[times > self._times[-1]])
        while len(self._times) > _PIECE:
            steps, self._times = np.diff(self._times[: _PIECE + 1]), self._times[_PIECE:]
            if self._seen % self._stride == 0:
                self._keep(steps)
            self._seen += 1

    def _keep(self, steps: Floats) -> None:
        self._pieces.append(steps)
        if len(self._pieces) > _MOST_PIECES:
            self._pieces, self._stride = self._pieces[::2], 2 * self._stride
        if (self._seen + 1) * _PIECE >= len(self._opening[0]):
            whole = Recent(*self._opening)
            whole.rate = SECOND / typical_step(np.concatenate(self._pieces).cumsum())
            self.step = whole.step
