"""One subject's recordings, on the study's clock. This module needs only numpy."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

# "clipped": a sample is at the end of the sensor's range. "stuck": an axis stands still while the
# others move. "idle": every axis repeats one value, as when a device sleeps.
Flag = Literal["clipped", "stuck", "idle"]


@dataclass(frozen=True)
class Spans:
    """Sorted, disjoint row ranges `[first, stop)` of a signal, each with a value."""

    first: NDArray[np.int64]
    stop: NDArray[np.int64]
    value: NDArray[np.float64]


@dataclass(frozen=True)
class Labels(Spans):
    """The labelled rows of one target. Values index `classes`, or are numbers if that is None."""

    classes: tuple[str, ...] | None = None

    @classmethod
    def empty(cls, classes: tuple[str, ...] | None = None) -> Self:
        return cls(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0), classes)


@dataclass(frozen=True)
class StretchTimes:
    """Where and when each stretch was recorded. Every array has one entry for each stretch.

    Attributes:
        names: The names of the recordings.
        recording: An index into `names`.
        unix: The Unix time of the first row in seconds, or NaN if the recording has no dates.
        utc_offset: The seconds by which local time is then ahead of UTC, or NaN if that is unknown.
        wall_clock: True where the file has local times in no known zone. `unix` then reads them
            as if they were UTC.
    """

    names: tuple[str, ...]
    recording: NDArray[np.int64]
    unix: NDArray[np.float64]
    utc_offset: NDArray[np.float64]
    wall_clock: NDArray[np.bool_]


@dataclass(frozen=True)
class Prepared:
    """Every gap-free stretch of a subject's recordings, end to end in one array.

    Attributes:
        signal: (rows, channels) in the units of `SENSORS`, often memory-mapped. Values are finite,
            except that a sensor which a stretch lacks is NaN throughout that stretch.
        stretches: The gap-free stretches, which no window may cross. The value is the time of the
            first row, in seconds from the start of its recording. They never depend on labels.
            Under `Preparation.segment`, each is exactly one segment.
        labels: By target name. Each target that the preparation names is present, if only empty.
        timeline: None for a signal that comes from no file.
        flags: The rows at which a sensor did not follow the body. Only flags that occur are
            present, and none under `Preparation.segment`. Their values mean nothing.
        notes: Sentences that tell a user of those flags, and of time that a device slept through.
    """

    signal: NDArray[np.float32]
    stretches: Spans
    labels: Mapping[str, Labels] = field(default_factory=dict)
    timeline: StretchTimes | None = None
    flags: Mapping[Flag, Spans] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
