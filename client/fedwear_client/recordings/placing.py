"""Label tables' rows, placed on each recording's clock."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fedwear_client.recordings.alignment import Alignment
from fedwear_client.recordings.clock import SECOND, is_date
from fedwear_client.recordings.files import File
from fedwear_client.recordings.grouping import Recording
from fedwear_client.recordings.labels import Label
from fedwear_client.recordings.problems import ProblemList
from fedwear_client.recordings.zones import HOUR
from fedwear_common.arrays import Floats
from fedwear_common.errors import InputError

# Every UTC offset in use is among these, in either direction.
_SHIFTS = np.delete(np.arange(-56, 57), 56) * HOUR / 4

Placed = tuple[float, float, Label]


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
    """Hands each recording its labels, and notices those that fit none, two, or another zone.

    A row's fault goes to `problems`, and changes no label outside that row's own time.
    """

    def __init__(
        self, labels: Sequence[Label], recordings: Sequence[Recording], problems: ProblemList
    ) -> None:
        self._labels, self._problems = labels, problems
        self.used: dict[int, list[tuple[float, float]]] = {}
        # For a table whose zone is not known beside its recordings': the time that its labels
        # cover as they stand, then under each of the shifts.
        self._fits: dict[File, Floats] = {}
        # One row speaks for all that name the same recording.
        for label in {(row.file, row.recording): row for row in reversed(labels)}.values():
            if label.recording and not any(map(label.applies_to, recordings)):
                names = [recording.name for recording in recordings if recording.labelled]
                problems.add(
                    InputError(
                        f"{label.file}: data row {label.row} names the recording "
                        f"{label.recording!r}, which this subject does not have. "
                        f"Use a name such as {names[:3]}."
                    )
                )

    @property
    def assumes_a_zone(self) -> bool:
        return bool(self._fits)

    def intervals(self, recording: Recording, alignment: Alignment) -> dict[str, Intervals]:
        """By target, the labels that fall inside a recording."""
        localiser, origin, dated = alignment.localiser, alignment.origin, is_date(alignment.origin)
        own: dict[str, list[Placed]] = {}
        unzoned: dict[File, list[tuple[float, float]]] = {}
        for index, label in enumerate(self._labels):
            if not label.applies_to(recording):
                continue
            start, sure = label.start.on(localiser, dated=dated, ending=False)
            end, _ = label.end.on(localiser, dated=dated, ending=True)
            if not sure:
                unzoned.setdefault(label.file, []).append((start, end))
            if max(start, origin) >= min(end, alignment.end):
                continue
            taken = self.used.setdefault(index, [])
            if label.is_timed and not label.recording and not (dated and label.start.is_date):
                low, high = np.clip([start, end], origin, alignment.end) - origin * dated
                if any(low < b and a < high for a, b in taken):
                    self._problems.add(
                        InputError(
                            f"{label.file}: the times in data row {label.row} fit several "
                            "recordings, whose clocks each start anew. Add a 'recording' column."
                        )
                    )
                    continue
                taken.append((low, high))
            own.setdefault(label.target, []).append((start, end, label))
        for file, spans in unzoned.items():
            self._fits[file] = self._fits.get(file, 0) + _covered(np.array(spans), alignment)
        return {target: _disjoint(placed, self._problems) for target, placed in own.items()}

    def require_a_match(self) -> None:
        """Refuses a table that fits nothing, or that another time zone would fit as well."""
        for file, fits in self._fits.items():
            if fits[1:].max() > max(0.9 * fits[0], 0):
                raise InputError(
                    f"{file}: of its times and the recordings', one kind is local and the other "
                    "is not, so labels could land on the wrong hour. Name the zone of the local "
                    "times with --timezone (in a study, --set data.timezone=Europe/London), or UTC."
                )
        for file in dict.fromkeys(label.file for label in self._labels if label.is_timed):
            if not any(self._labels[index].file == file for index in self.used):
                row = next(label.row for label in self._labels if label.file == file)
                raise InputError(
                    f"{file}: none of a subject's intervals, from data row {row} on, falls inside "
                    "their recordings. Give start and end as the recordings' time column has them."
                )


def _covered(spans: Floats, alignment: Alignment) -> Floats:
    """Returns how much of a recording (labels, 2) spans cover as they stand, and under each
    shift."""
    rows = np.array([(s.first, s.stop) for s in alignment.stretches]).reshape(-1, 2)
    if not len(rows):
        return np.zeros(len(_SHIFTS) + 1)
    edges = alignment.origin + rows.ravel() * (SECOND / alignment.rate)
    so_far = np.r_[0, np.diff(rows).cumsum().repeat(2)[:-1]]
    spans = spans[(spans[:, 1] > edges[0] - 15 * HOUR) & (spans[:, 0] < edges[-1] + 15 * HOUR)]
    return np.array([np.diff(np.interp(spans + s, edges, so_far)).sum() for s in (0, *_SHIFTS)])


def _disjoint(placed: Sequence[Placed], problems: ProblemList) -> Intervals:
    """Labels of one target for one recording. A time that they disagree on has none."""
    edges = sorted(
        (time, starts, index)
        for index, (start, end, _) in enumerate(placed)
        for time, starts in ((start, True), (end, False))
    )
    covering: dict[float, dict[int, Label]] = {}
    found, noted = [(-np.inf, -np.inf, np.nan)], False
    for (time, starts, index), (until, _, _) in pairwise(edges):
        label = placed[index][2]
        if starts:
            covering.setdefault(label.value, {})[index] = label
        elif len(own := covering[label.value]) > 1:
            del own[index]
        else:
            del covering[label.value]
        if time < until and len(covering) == 1:
            found.append((time, until, next(iter(covering))))
        elif time < until and covering and not noted:
            one, other, *_ = (next(iter(rows.values())) for rows in covering.values())
            said = f"data rows {one.row} and {other.row} give the same time different labels"
            problems.add(InputError(f"{other.file}: {said}. Correct one of them."))
            noted = True
    return Intervals(*np.array(found).T)
