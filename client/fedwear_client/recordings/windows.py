"""Windows over a subject's signal. They are row numbers until a batch is taken."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from fedwear_client.recordings.prepared import Prepared, Spans

if TYPE_CHECKING:
    from torch import Tensor

Indices = NDArray[np.int64]
UNLABELLED = -1


@dataclass(frozen=True)
class Windows:
    prepared: Prepared
    length: int
    first: Indices
    stretch: Indices

    @classmethod
    def cut(cls, prepared: Prepared, length: int, hop: int) -> Self:
        """No window crosses a gap or a recording. Labels play no part."""
        stretches = prepared.stretches
        counts = ((stretches.stop - stretches.first - length) // hop + 1).clip(min=0)
        stretch = np.repeat(np.arange(len(counts)), counts)
        position = np.arange(len(stretch)) - (counts.cumsum() - counts)[stretch]
        return cls(prepared, length, stretches.first[stretch] + position * hop, stretch)

    def __len__(self) -> int:
        return len(self.first)

    def rows(self, indices: Indices) -> NDArray[np.float32]:
        """(windows, time, channels)."""
        signal = np.asarray(self.prepared.signal)
        if not len(indices):
            return np.zeros((0, self.length, signal.shape[1]), np.float32)
        every = np.lib.stride_tricks.sliding_window_view(signal, (self.length, signal.shape[1]))
        return np.asarray(every[self.first[indices], 0])

    def take(self, indices: Indices) -> "Tensor":
        import torch  # A bundle shares this module, and runs without torch.

        return torch.from_numpy(self.rows(indices))

    def nearby(self, indices: Indices, reach: int, rng: np.random.Generator) -> Indices:
        """For each window, one at most `reach` hops away, or itself if a gap lies between."""
        drawn = (indices + rng.integers(-reach, reach + 1, len(indices))).clip(0, len(self) - 1)
        return np.where(self.stretch[drawn] == self.stretch[indices], drawn, indices)

    def seconds(self, rate: float) -> NDArray[np.float64]:
        """When each window starts, from the start of its recording."""
        stretches = self.prepared.stretches
        offset = self.first - stretches.first[self.stretch]
        return np.asarray(stretches.value[self.stretch] + offset / rate)

    def activities(self, classes: tuple[str, ...]) -> Indices:
        """The class that covers most of each window, where over half of it is labelled.

        An activity that is not in `classes` is `len(classes)`.
        """
        spans = self.prepared.activity
        known = {name: index for index, name in enumerate(classes)}
        names = np.array([known.get(name, len(classes)) for name in self.prepared.classes], int)
        of_span = names[spans.value.astype(int)]
        best, most = np.full(len(self), UNLABELLED), np.zeros(len(self))
        for index in np.unique(of_span):
            rows = self._overlap(spans, of_span == index)
            best[rows > most] = index
            most = np.maximum(most, rows)
        return np.where(self._mostly(spans), best, UNLABELLED)

    def scores(self) -> NDArray[np.float64]:
        """The mean fatigue score of each window, or NaN unless over half of it is labelled."""
        spans = self.prepared.fatigue
        rows = self._overlap(spans, np.ones(len(spans.value))).clip(min=1)
        mean = (self._overlap(spans, spans.value) / rows).round(6)
        return np.where(self._mostly(spans), mean, np.nan)

    def _mostly(self, spans: Spans) -> NDArray[np.bool_]:
        return 2 * self._overlap(spans, np.ones(len(spans.value))) > self.length

    def _overlap(self, spans: Spans, weights: NDArray[np.generic]) -> NDArray[np.float64]:
        """For each window, the sum over its rows of the weight of the span that covers the row."""
        if not len(weights):
            return np.zeros(len(self))
        weight, sizes = weights.astype(float), spans.stop - spans.first
        edges = np.stack([self.first, self.first + self.length])
        span = (np.searchsorted(spans.first, edges, "right") - 1).clip(min=0)
        inside = (edges - spans.first[span]).clip(0, sizes[span])
        before = ((weight * sizes).cumsum() - weight * sizes)[span] + inside * weight[span]
        return np.asarray(before[1] - before[0])
