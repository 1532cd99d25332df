"""One subject's recordings, on the study's clock."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Spans:
    """Sorted, disjoint row ranges `[first, stop)` of a signal, each with a value."""

    first: NDArray[np.int64]
    stop: NDArray[np.int64]
    value: NDArray[np.float64]


@dataclass(frozen=True)
class Prepared:
    """Every gap-free stretch of a subject's recordings, end to end in one array.

    Attributes:
        signal: (rows, channels) in the units of `SENSORS`, often memory-mapped. Values are finite,
            except that a sensor which a stretch lacks is NaN throughout that stretch.
        stretches: The gap-free stretches, which no window may cross. The value is the time of the
            first row, in seconds from the start of its recording. They never depend on labels.
            Under `Preparation.segment`, each is exactly one segment.
        activity: Labelled rows. The value is an index into `classes`.
        classes: This subject's own activity names.
        fatigue: Labelled rows. The value is the score.
    """

    signal: NDArray[np.float32]
    stretches: Spans
    activity: Spans
    classes: tuple[str, ...]
    fatigue: Spans
