"""A subject's rows of the label tables, placed on each recording's clock."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from fedwear_client.recordings.cells import Cells, Floats, is_number
from fedwear_client.recordings.clock import calendar_unit, is_date
from fedwear_client.recordings.columns import (
    MICROSECONDS,
    Unit,
    plain,
    recognise,
    time_unit,
    without_unit,
)
from fedwear_client.recordings.files import File
from fedwear_client.recordings.reading import LARGEST_VALUE, class_indices
from fedwear_client.recordings.subjects import LABEL_TABLES, Recording, Subject, match_key
from fedwear_client.recordings.table import open_table
from fedwear_common.errors import InputError

_ROLES = {
    "subject": r"(subject|participant|user|person)(id|name)?",
    "recording": r"(recording|session|file|trial)(id|name)?",
    "start": r"(?:start|begin|from|onset)(?:time|timestamp)?(\w*)",
    "end": r"(?:end|stop|to|offset)(?:time|timestamp)?(\w*)",
}


@dataclass(frozen=True)
class Moment:
    """A number in `unit`, or in whichever unit the recording's own time column has."""

    number: float
    unit: Unit | None

    def on(self, clock: Unit, origin: float) -> float:
        """Microseconds, on the clock of a recording that starts at `origin`."""
        # Beside a recording with real dates, a Unix time shows its own unit.
        dated = calendar_unit(self.number) if is_date(origin) else None
        unit = self.unit or dated or clock
        return float(np.rint(self.number * unit.scale + unit.shift))


@dataclass(frozen=True)
class Label:
    """`value` is a fatigue score or an index into the subject's classes."""

    file: File
    row: int
    kind: str
    value: float
    recording: str
    start: Moment
    end: Moment

    @property
    def is_timed(self) -> bool:
        return bool(np.isfinite(self.start.number))

    def applies_to(self, recording: Recording) -> bool:
        """A table may name a recording by its path or by any folder or file along it."""
        parts = match_key(recording.name).split("/")
        tails = {"/".join(parts[i:]) for i in range(len(parts))}
        named = not self.recording or match_key(self.recording) in {*parts, *tails}
        return recording.labelled and named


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


def read_labels(subject: Subject, classes: dict[str, int]) -> list[Label]:
    """Other subjects' rows are not interpreted, so a fault in one of them does no harm here."""
    labels: list[Label] = []
    for file in subject.label_tables:
        for block in _blocks(file):
            rows = np.arange(len(block["value"]))
            if "subject" in block and subject.names:
                names, codes = block["subject"].names()
                own = [bool({name, match_key(name)} & subject.names) for name in names]
                rows = rows[np.array(own, bool)[codes]]
            elif "subject" in block and len(named_subjects(file)) > 1:
                raise InputError(f"{file}: it labels several people. Keep only the owner's rows.")
            elif "subject" not in block and subject.names and file not in subject.files:
                raise InputError(f"{file}: it has no 'subject' column. Add one.")
            for row in rows.tolist():
                cells = {
                    role: replace(column, array=column.array[row : row + 1], row=column.row + row)
                    for role, column in block.items()
                }
                labels += _label(file, cells, classes)
    return labels


def named_subjects(file: File) -> set[str]:
    blocks = (block["subject"] for block in _blocks(file) if "subject" in block)
    return {name for cells in blocks for name in cells.names()[0]} - {""}


def place(labels: Sequence[Label], clock: Unit, origin: float) -> Intervals:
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


def _role(name: str) -> str | None:
    column = recognise(name)
    if column and column.quantity in LABEL_TABLES.values():
        return column.quantity
    for role, pattern in _ROLES.items():
        match = re.fullmatch(pattern, plain(without_unit(name)))
        if match and (role not in ("start", "end") or not match[1] or time_unit(match[1])):
            return role
    return "score" if plain(name) == "score" else None


def _blocks(file: File) -> Iterator[dict[str, Cells]]:
    kind, table = LABEL_TABLES[plain(file.stem)], open_table(file, _role)
    roles = {role: i for i, name in reversed([*enumerate(table.names)]) if (role := _role(name))}
    value = next((roles[role] for role in (kind, "score", "activity") if role in roles), None)
    # A column that was not understood may be what limits a label to part of the recording.
    scoped = roles.keys() & {"start", "recording"} or len(roles) == sum(map(bool, table.names))
    if value is None or ("start" in roles) != ("end" in roles) or not scoped:
        raise InputError(
            f"{file}: its columns are not those of a label table. "
            f"Use 'subject,start,end,{kind}' or 'subject,recording,{kind}'."
        )
    used = {role: roles[role] for role in _ROLES if role in roles} | {"value": value}
    for block in table.blocks((), used.values()):
        yield {role: block[index] for role, index in used.items()}


def _label(file: File, cells: dict[str, Cells], classes: dict[str, int]) -> list[Label]:
    kind, cell = LABEL_TABLES[plain(file.stem)], cells["value"]
    value = float((class_indices(cell, classes) if kind == "activity" else cell.numbers())[0])
    if not abs(value) <= LARGEST_VALUE:
        return []
    start, end = Moment(-np.inf, None), Moment(np.inf, None)
    if "start" in cells and (_text(cells["start"]) or _text(cells["end"])):
        start, end = _moment(cells["start"]), _moment(cells["end"])
        if end.unit == start.unit and end.number < start.number:
            cells["end"].refuse(0, "lies before its start. Correct it")
    recording = _text(cells["recording"]) if "recording" in cells else ""
    return [Label(file, cell.row, kind, value, recording, start, end)]


def _moment(cell: Cells) -> Moment:
    text = _text(cell)
    numeric = is_number(text)
    number = float((cell.numbers() if numeric else cell.instants())[0])
    if not np.isfinite(number):
        cell.refuse(0, "is no time. Give both a start and an end")
    if not numeric:
        return Moment(number, MICROSECONDS)
    suffix = re.fullmatch(f"{_ROLES['start']}|{_ROLES['end']}", plain(cell.column))
    return Moment(number, time_unit(suffix[1] or suffix[2]) if suffix else None)


def _text(cell: Cells) -> str:
    return cell.names()[0][0]
