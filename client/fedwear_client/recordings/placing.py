"""Label tables' rows, placed on each recording's clock."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fedwear_client.recordings.alignment import Alignment
from fedwear_client.recordings.cells import Floats
from fedwear_client.recordings.clock import is_date
from fedwear_client.recordings.columns import Unit
from fedwear_client.recordings.labels import Label
from fedwear_client.recordings.subjects import Recording
from fedwear_common.errors import InputError


@dataclass(frozen=True)
class Intervals:
    """Sorted, disjoint `[start, end)` in microseconds."""

    start: Floats
    end: Floats
    value: Floats

    def at(self, times: Floats) -> Floats:
        """NaN outside every interval."""
        latest = np.searchsorted(self.start, times, side="right") - 1
        return np.where((latest >= 0) & (times < self.end[latest]), self.value[latest], np.nan)


class Matching:
    """Hands each recording its labels, and notices those that fit none or fit two."""

    def __init__(self, labels: Sequence[Label], recordings: Sequence[Recording]) -> None:
        self._labels = labels
        self.used: dict[int, list[tuple[float, float]]] = {}
        for label in labels:
            if label.recording and not any(map(label.applies_to, recordings)):
                names = [recording.name for recording in recordings if recording.labelled]
                raise InputError(
                    f"{label.file}: data row {label.row} names the recording {label.recording!r}, "
                    f"which this subject does not have. Use a name such as {names[:3]}."
                )

    def intervals(self, recording: Recording, alignment: Alignment) -> dict[str, Intervals]:
        unit, origin = alignment.clock_unit, alignment.origin
        own: dict[str, list[Label]] = {}
        for index, label in enumerate(self._labels):
            start = max(label.start.on(unit, origin), origin)
            end = min(label.end.on(unit, origin), alignment.end)
            if start >= end or not label.applies_to(recording):
                continue
            taken = self.used.setdefault(index, [])
            vague = label.is_timed and not label.recording and not is_date(origin)
            if vague and any(start < b and a < end for a, b in taken):
                raise InputError(
                    f"{label.file}: the times in data row {label.row} fit several recordings, "
                    "whose clocks each start anew. Add a 'recording' column."
                )
            taken.append((start, end))
            own.setdefault(label.target, []).append(label)
        return {kind: _place(labels, unit, origin) for kind, labels in own.items()}

    def require_a_match(self) -> None:
        for file in dict.fromkeys(label.file for label in self._labels if label.is_timed):
            if not any(self._labels[index].file == file for index in self.used):
                row = next(label.row for label in self._labels if label.file == file)
                raise InputError(
                    f"{file}: none of a subject's intervals, from data row {row} on, falls inside "
                    "their recordings. Give start and end as the recordings' time column has them."
                )


def _place(labels: Sequence[Label], clock: Unit, origin: float) -> Intervals:
    """Labels of one kind for one recording. They may overlap only where they agree."""
    spans = sorted(
        ((label.start.on(clock, origin), label.end.on(clock, origin), label) for label in labels),
        key=lambda span: span[:2],
    )
    ends = np.maximum.accumulate([end for _, end, _ in spans])
    for end, ((_, _, earlier), (start, _, later)) in zip(ends, pairwise(spans), strict=False):
        if start < end and earlier.value != later.value:
            raise InputError(
                f"{later.file}: data rows {earlier.row} and {later.row} give the same time "
                "different labels. Correct one of them."
            )
    starts = np.array([start for start, _, _ in spans])
    return Intervals(starts, ends, np.array([label.value for _, _, label in spans]))
