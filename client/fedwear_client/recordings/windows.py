"""Windows over a subject's signal. They are row numbers until a batch is taken."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedwear_client.recordings.prepared import Labels, Prepared, Spans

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
        """Lays out windows that cross no gap and no recording. Labels play no part."""
        stretches = prepared.stretches
        counts = ((stretches.stop - stretches.first - length) // hop + 1).clip(min=0)
        stretch = np.repeat(np.arange(len(counts)), counts)
        position = np.arange(len(stretch)) - (counts.cumsum() - counts)[stretch]
        return cls(prepared, length, stretches.first[stretch] + position * hop, stretch)

    def __len__(self) -> int:
        return len(self.first)

    def rows(self, indices: Indices) -> NDArray[np.float32]:
        """Returns these windows' samples, (windows, time, channels)."""
        signal = np.asarray(self.prepared.signal)
        if not len(indices):
            return np.zeros((0, self.length, signal.shape[1]), np.float32)
        every = np.lib.stride_tricks.sliding_window_view(signal, (self.length, signal.shape[1]))
        return np.asarray(every[self.first[indices], 0])

    def nearby(self, indices: Indices, reach: int, rng: np.random.Generator) -> Indices:
        """Draws for each window one at most `reach` hops away, or itself if a gap lies between."""
        drawn = (indices + rng.integers(-reach, reach + 1, len(indices))).clip(0, len(self) - 1)
        return np.where(self.stretch[drawn] == self.stretch[indices], drawn, indices)

    def seconds(self, rate: float) -> NDArray[np.float64]:
        """Returns when each window starts, from the start of its recording."""
        stretches = self.prepared.stretches
        offset = self.first - stretches.first[self.stretch]
        return np.asarray(stretches.value[self.stretch] + offset / rate)

    def classes(self, target: str, classes: tuple[str, ...]) -> Indices:
        """Returns the class that covers most of each window, where over half of it is labelled.

        Names match without regard to case. A class that is not in `classes` is `len(classes)`.
        """
        spans = self.prepared.labels.get(target) or Labels.empty()
        folded = {name.strip().casefold(): index for index, name in enumerate(classes)}
        exact = {name: index for index, name in enumerate(classes)}
        places = [
            exact.get(name, folded.get(name.strip().casefold(), len(classes)))
            for name in spans.classes or ()
        ]
        of_span = np.array(places, int)[spans.value.astype(int)]
        best, most = np.full(len(self), UNLABELLED), np.zeros(len(self))
        # Over all the classes, so that the time taken does not show which of them occur.
        for index in range(len(classes) + 1):
            rows = self._overlap(spans, of_span == index)
            best = np.where(rows > most, index, best)
            most = np.maximum(most, rows)
        return np.where(self._mostly(spans), best, UNLABELLED)

    def scores(self, target: str) -> NDArray[np.float64]:
        """Returns the mean score of each window, or NaN unless over half of it is labelled."""
        spans = self.prepared.labels.get(target) or Labels.empty()
        rows = self._overlap(spans, np.ones(len(spans.value))).clip(min=1)
        mean = (self._overlap(spans, spans.value) / rows).round(6)
        return np.where(self._mostly(spans), mean, np.nan)

    def _mostly(self, spans: Spans) -> NDArray[np.bool_]:
        return 2 * self._overlap(spans, np.ones(len(spans.value))) > self.length

    def _overlap(self, spans: Spans, weights: NDArray[np.generic]) -> NDArray[np.float64]:
        """Sums, over each window's rows, the weight of the span that covers the row."""
        # An empty span comes first, so that no labels take as long as some.
        first, weight = np.append(0, spans.first), np.append(0.0, weights)
        sizes = np.append(0, spans.stop) - first
        edges = np.stack([self.first, self.first + self.length])
        span = np.searchsorted(first, edges, "right") - 1
        inside = (edges - first[span]).clip(0, sizes[span])
        before = ((weight * sizes).cumsum() - weight * sizes)[span] + inside * weight[span]
        return np.asarray(before[1] - before[0])
