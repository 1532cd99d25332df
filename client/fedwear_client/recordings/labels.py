"""A subject's rows of the label tables."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from fedwear_client.recordings.cells import Cells, is_number
from fedwear_client.recordings.clock import calendar_unit, is_date, spreadsheet_unit
from fedwear_client.recordings.columns import unit_of, without_unit
from fedwear_client.recordings.files import File
from fedwear_client.recordings.grouping import Recording
from fedwear_client.recordings.people import PERSON_COLUMN, match_key
from fedwear_client.recordings.problems import ProblemList, fault
from fedwear_client.recordings.reading import LARGEST_VALUE
from fedwear_client.recordings.subjects import Subject
from fedwear_client.recordings.table import open_table
from fedwear_client.recordings.targets import LabelCoder, label_column, target_of_table
from fedwear_client.recordings.zones import Localiser
from fedwear_common.errors import InputError
from fedwear_common.signals.units import MICROSECONDS, PhysicalUnit, plain

MAX_LABELS = 200_000
_ROLES = {
    "subject": PERSON_COLUMN,
    "recording": r"(recording|session|file|trial)(id|name)?",
    "start": r"(?:start|begin|from|onset)(?:time|timestamp)?(\w*)",
    "end": r"(?:end|stop|to|offset)(?:time|timestamp)?(\w*)",
}


@dataclass(frozen=True)
class Moment:
    """A number in `unit`, or in whichever unit the recording's own time column has.

    `zoned` is None for a number. For a written date, it tells whether that states its zone.
    """

    number: float
    unit: PhysicalUnit | None
    zoned: bool | None = None

    @property
    def is_date(self) -> bool:
        return self._date_unit is not None

    @property
    def _date_unit(self) -> PhysicalUnit | None:
        if self.unit:
            return self.unit if is_date(self.number * self.unit.scale) else None
        return calendar_unit(self.number) or spreadsheet_unit(self.number)

    def on(self, localiser: Localiser, *, dated: bool, ending: bool) -> tuple[float, bool]:
        """Returns microseconds on a recording's clock, and whether their zone is certain.

        Args:
            dated: Whether the recording has dates. Beside them, a Unix time or a spreadsheet's day
                shows its own unit.
            ending: Whether it ends an interval.
        """
        if not np.isfinite(self.number):
            return self.number, True
        unit = self._date_unit if dated else None
        if unit is None:
            return localiser.from_own(self.number, self.unit or localiser.unit, ending=ending), True
        time = float(np.rint(self.number * unit.scale + unit.shift))
        if self.zoned is False or unit.shift:
            return localiser.from_local(time), localiser.wall_clock or localiser.knows_local_time
        if self.zoned is None and unit == localiser.unit and localiser.has_numbers:
            return localiser.from_own(self.number, unit, ending=ending), True
        return time, not localiser.wall_clock


_ALWAYS = Moment(-np.inf, None), Moment(np.inf, None)


@dataclass(frozen=True)
class Label:
    """One row of a label table. `value` is as the target's `LabelCoder` gives it."""

    file: File
    row: int
    target: str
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


def read_labels(
    subject: Subject, coders: Sequence[LabelCoder], problems: ProblemList, *, forgiving: bool
) -> list[Label]:
    """Reads the tables of the targets that have `coders`, and notes each one's fault.

    Other subjects' rows are not interpreted, so a fault in one of them does no harm here.
    If it is `forgiving`, a bad row costs no other.
    """
    labels: list[Label] = []
    by_name = {plain(coder.name): coder for coder in coders}
    for file in subject.label_tables:
        if coder := by_name.get(plain(target_of_table(file) or "")):
            with problems.collecting():
                labels += _own_labels(
                    subject, file, coder, MAX_LABELS - len(labels), problems if forgiving else None
                )
    return labels


def _own_labels(
    subject: Subject, file: File, coder: LabelCoder, most: int, forgiven: ProblemList | None
) -> list[Label]:
    if not subject.names and len(named_subjects(file, forgiven)) > 1:
        several = InputError(f"{file}: it labels several people. Keep only the owner's rows.")
        fault(several, forgiven)
    labels: list[Label] = []
    for block in _blocks(file, forgiven):
        own = np.ones(len(block["value"]), bool)
        if "subject" in block and subject.names:
            names, codes = block["subject"].names()
            known = [bool({name, match_key(name)} & subject.names) for name in names]
            own = np.array(known, bool)[codes]
        elif subject.names and file not in subject.files:
            raise InputError(f"{file}: it has no 'subject' column. Add one.")
        if len(labels) + np.count_nonzero(own) > most:
            many = InputError(
                f"{file}: it has over {MAX_LABELS:,} rows for one subject. Join them into "
                "intervals, or label each sample in a column of its recording."
            )
            fault(many, forgiven)
        if own.any():
            labels += _labels(file, block, own, coder)
    return labels


def named_subjects(file: File, forgiven: ProblemList | None = None) -> set[str]:
    blocks = (block["subject"] for block in _blocks(file, forgiven) if "subject" in block)
    return {name for cells in blocks for name in cells.names()[0]} - {""}


def _role(name: str) -> str | None:
    for role, pattern in _ROLES.items():
        match = re.fullmatch(pattern, plain(without_unit(name)))
        if match and (role not in ("start", "end") or not match[1] or unit_of("time", match[1])):
            return role
    return "value" if plain(name) in ("score", "label", "labels", "class", "value") else None


def _blocks(file: File, forgiven: ProblemList | None) -> Iterator[dict[str, Cells]]:
    kind = target_of_table(file) or ""
    table = open_table(file, lambda name: _role(name) or label_column([name], kind) is not None)
    roles = {role: i for i, name in reversed([*enumerate(table.names)]) if (role := _role(name))}
    if (own := label_column(table.names, kind)) is not None:
        roles = {role: index for role, index in roles.items() if index != own} | {"value": own}
    value = roles.get("value")
    unknown = [name for i, name in enumerate(table.names) if name and i not in roles.values()]

    def refuse(cause: str) -> NoReturn:
        raise InputError(
            f"{file}: it has {cause}. Use 'subject,start,end,{kind}' or 'subject,recording,{kind}'."
        )

    if value is None:
        refuse(f"no {kind!r} column")
    if len(lacking := {"start", "end"} - roles.keys()) == 1:
        refuse(f"no {lacking.pop()!r} column")
    # A column that was not understood may be what limits a label to part of the recording.
    if unknown and not roles.keys() & {"start", "recording"}:
        refuse(f"no 'start' or 'recording' column, and {unknown[0][:40]!r} is not understood")
    used = {role: roles[role] for role in _ROLES if role in roles} | {"value": value}
    for block in table.blocks((), used.values(), forgiven=forgiven):
        yield {role: block[index] for role, index in used.items()}


def _labels(
    file: File, block: dict[str, Cells], own: NDArray[np.bool_], coder: LabelCoder
) -> Iterator[Label]:
    values = coder.values(cells := block["value"].only(own))
    rows = np.abs(values) <= LARGEST_VALUE
    texts = {role: _texts(block[role].only(rows)) for role in block.keys() - {"subject", "value"}}
    starts: dict[int, Moment] = {}
    ends: dict[int, Moment] = {}
    if "start" in block:
        timed = (texts["start"] != "") | (texts["end"] != "")
        starts, ends = (_moments(block[role], timed) for role in ("start", "end"))
    for row in np.flatnonzero(rows).tolist():
        start, end = starts.get(row, _ALWAYS[0]), ends.get(row, _ALWAYS[1])
        if (end.unit, end.zoned) == (start.unit, start.zoned) and end.number < start.number:
            block["end"].fault(row, "lies before its start. Correct it")
            continue
        if np.isnan([start.number, end.number]).any():
            continue
        recording = texts["recording"][row] if "recording" in block else ""
        yield Label(file, cells.row + row, coder.name, float(values[row]), recording, start, end)


def _moments(cells: Cells, rows: NDArray[np.bool_]) -> dict[int, Moment]:
    """Each cell is a number or a date, whatever its neighbours are."""
    numeric = np.array([is_number(text) for text in _texts(cells.only(rows))], bool)
    numbers = cells.only(numeric).numbers()
    if (rows & ~numeric).any():
        numbers = np.where(numeric, numbers, cells.only(rows & ~numeric).instants())
    for row in np.flatnonzero(rows & ~np.isfinite(numbers)).tolist():
        cells.fault(row, "is no time. Give both a start and an end")
    numbers = np.where(np.isfinite(numbers), numbers, np.nan)
    zoned = cells.zoned()
    suffix = re.fullmatch(f"{_ROLES['start']}|{_ROLES['end']}", plain(cells.column))
    stated = unit_of("time", suffix[1] or suffix[2]) if suffix else None
    return {
        row: Moment(float(numbers[row]), stated)
        if numeric[row]
        else Moment(float(numbers[row]), MICROSECONDS, bool(zoned[row]))
        for row in np.flatnonzero(rows).tolist()
    }


def _texts(cells: Cells) -> NDArray[np.object_]:
    names, rows = cells.names()
    return np.array(names, object)[rows]
