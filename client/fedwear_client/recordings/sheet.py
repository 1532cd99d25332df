"""A table with its meaning: which columns hold which sensor, on which clock and in which unit."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from fedwear_client.recordings import columns as known
from fedwear_client.recordings.cells import Block, is_number, is_time_of_day, parse_offset
from fedwear_client.recordings.clock import SECOND, Clock, is_date
from fedwear_client.recordings.columns import Column, Quantity, recognise
from fedwear_client.recordings.file_names import sensor_word, words
from fedwear_client.recordings.people import RowFilter
from fedwear_client.recordings.source import Candidate, Query, SampleBlock, SensorFile
from fedwear_client.recordings.table import FileTable, head_cells
from fedwear_client.recordings.targets import label_column
from fedwear_client.recordings.zones import HOUR, Timebase
from fedwear_common.arrays import Floats
from fedwear_common.errors import InputError
from fedwear_common.signals.reading_options import ReadingOptions
from fedwear_common.signals.sensors import SENSORS
from fedwear_common.signals.units import PhysicalUnit, plain
from fedwear_common.targets.presets import PRESETS


@dataclass(frozen=True)
class Feed:
    """The columns of one quantity, and their unit if the file states it."""

    columns: tuple[int, ...]
    unit: PhysicalUnit | None


@dataclass(frozen=True)
class Sheet:
    """Without a `time` column, rows tick at `rate`. `unlabelled` columns label no target."""

    table: FileTable
    feeds: dict[Quantity, Feed]
    time: int | None = None
    clock: Clock = field(default_factory=lambda: Clock(numeric=True))
    rate: float | None = None
    timebase: Timebase = field(default_factory=Timebase)
    unlabelled: Collection[int] = ()

    def assuming(self, units: Mapping[Quantity, PhysicalUnit]) -> "Sheet":
        """With a format's usual units wherever the header states none."""
        feeds = {q: replace(feed, unit=feed.unit or units.get(q)) for q, feed in self.feeds.items()}
        return replace(self, feeds=feeds)

    def source(self, name: str, options: ReadingOptions, android: bool | None = None) -> SensorFile:
        """The sheet as a file of the format `name`."""
        table = self.table
        if not table.head:
            raise unreadable(table, "it has no rows of data")
        if self.time is None and self.rate is None:
            raise InputError(
                f"{table.file}: it has no time column. Add one named 'timestamp', or state the "
                "rate in a first line such as '# 50 Hz'."
            )
        units = {quantity: feed.unit for quantity, feed in self.feeds.items()}
        return SensorFile(
            table.file,
            name,
            units,
            lambda query: self._read(query, options),
            self.timebase,
            android,
            table.names,
        )

    def _read(self, query: Query, options: ReadingOptions) -> Iterator[SampleBlock]:
        table, chosen = self.table, RowFilter(self.table, options)
        names = ["" if i in self.unlabelled else name for i, name in enumerate(table.names)]
        places = ((coder, label_column(names, coder.name)) for coder in query.coders)
        labels = [(coder, column) for coder, column in places if column is not None]
        feeds = {quantity: self.feeds[quantity].columns for quantity in query.quantities}
        text = {*chosen.columns, *(column for _, column in labels)}
        numeric = {column for columns in feeds.values() for column in columns}
        if self.time is not None:
            (numeric if self.clock.numeric else text).add(self.time)
        clock = replace(self.clock, unit=self.clock.unit or options.unit("time"))
        rows = 0
        for block in table.blocks(
            numeric - text, text, glance=query.glance, only=chosen.blocks, forgiven=query.forgiven
        ):
            own: NDArray[np.bool_] | slice = slice(None)
            count = len(next(iter(block.values())))
            if (mask := chosen.rows(block, query.dropped)) is not None:
                # Others' cells are blanked, so that a fault among them does no harm here.
                own, count = mask, int(mask.sum())
                block = {column: cells.only(mask) for column, cells in block.items()}
            if self.time is None:
                ticks = np.arange(rows, rows := rows + count)
                times = np.rint(ticks * (SECOND / (self.rate or 1)))
            else:
                times = self._times(clock, block)[own]
            if self.timebase.starts:
                times = self.timebase.dated(times)
            chosen.note(block, own, times)
            yield SampleBlock(
                times,
                {q: _side_by_side(block, columns)[own] for q, columns in feeds.items()},
                {coder.name: coder.values(block[column])[own] for coder, column in labels},
            )
        chosen.require_one_device()

    def _times(self, clock: Clock, block: Block) -> Floats:
        assert self.time is not None
        timebase, cells = self.timebase, block[self.time]
        times = clock.read(cells)
        if clock.numeric:
            timebase.unit = clock.unit
            timebase.local |= clock.counts_days
        elif not timebase.local:
            for row, offset in cells.offset_changes(np.isfinite(times)):
                if not timebase.offsets or timebase.offsets[-1][1] != offset:
                    timebase.offsets.append((times[row], offset))
        return times


def _side_by_side(block: Block, columns: Sequence[int]) -> NDArray[np.float32]:
    values = np.empty((len(block[columns[0]]), len(columns)), np.float32)
    with np.errstate(over="ignore"):
        for place, column in enumerate(columns):
            values[:, place] = block[column].numbers()
    return values


def named_sheet(
    candidate: Candidate, table: FileTable | None = None, *, day_first: bool | None = None
) -> Sheet:
    """Reads a table's header by the spellings that all formats share.

    Args:
        table: The candidate's, unless a format has opened it in its own way.
        day_first: The order of a date such as 3/4/2024, if the file states it.
    """
    table = table or candidate.table
    if not (feeds := find_feeds(table.names, candidate)) and not any(
        column and column.quantity != "time" for column in map(recognise, table.names)
    ):
        raise unreadable(table, f"none of its columns {_some(table.names)} is a known sensor")
    named = ((index, recognise(name)) for index, name in enumerate(table.names))
    clocks = [(index, column) for index, column in named if column and column.quantity == "time"]
    clocks.sort(key=lambda entry: entry[1].rank)
    if clocks:
        return _timed(Sheet(table, feeds), clocks, day_first)
    stated = re.search(r"(?<![\d.,])(\d+(?:[.,]\d+)?) ?Hz", table.title, re.IGNORECASE)
    return Sheet(table, feeds, rate=float(stated[1].replace(",", ".")) or None if stated else None)


def find_feeds(names: Sequence[str], candidate: Candidate) -> dict[Quantity, Feed]:
    """Returns the best-named columns of each quantity.

    Raises InputError if a wanted one's are unsound.
    """
    spellings: dict[tuple[Quantity, int], list[tuple[int, Column]]] = {}
    for index, name in enumerate(names):
        if (column := recognise(name)) and column.quantity != "time":
            # A bare axis ranks below every spelling that says what it measures.
            rank = column.rank + 100 * (column.quantity == "axis")
            if column.quantity == "axis":
                column = _explained(column, candidate.file.stem)
            spellings.setdefault((column.quantity, rank), []).append((index, column))
    feeds: dict[Quantity, Feed] = {}
    faults: dict[Quantity, str] = {}
    for (quantity, _), found in sorted(spellings.items()):
        found.sort(key=lambda entry: entry[1].axis)
        if fault := _fault(quantity, found, names, candidate.options):
            faults.setdefault(quantity, fault)
        else:
            unit = next((column.unit for _, column in found if column.unit), None)
            feeds.setdefault(quantity, Feed(tuple(index for index, _ in found), unit))
    for quantity, fault in faults.items():
        if quantity in candidate.wanted and quantity not in feeds:
            raise InputError(f"{candidate.file}: {fault}")
    return feeds


def timed_by(
    sheet: Sheet, index: int, unit: PhysicalUnit | None = None, day_first: bool | None = None
) -> Sheet:
    """Returns the sheet on the clock of one of its columns."""
    cells = head_cells(sheet.table, index)
    texts = cells.array.to_pylist()
    numeric = any(is_number(text) and "inf" not in text.lower() for text in texts)
    clock = Clock(numeric, unit, any(map(is_time_of_day, texts)), day_first)
    timebase = Timebase(local=not numeric and not cells.zoned().any())
    # The header may state the zone instead, as in "time (UTC)" or "time (+01:00)".
    stated = re.search(r"[(\[]((?i:utc|gmt)? ?[-+]\d[\d:]*|\d\d:\d\d)[)\]]", cells.column)
    if timebase.local and stated and (offset := parse_offset(stated[1])) is not None:
        timebase.offsets.append((0, offset))
    elif {"utc", "gmt"} & {*words(cells.column)}:
        timebase.local = False
    return replace(sheet, time=index, clock=clock, timebase=timebase)


def first_times(sheet: Sheet) -> Floats:
    """Returns the times of a sheet's first rows, or none if they cannot be read."""
    assert sheet.time is not None
    try:
        return replace(sheet.clock).read(head_cells(sheet.table, sheet.time))
    except InputError:
        return np.empty(0)


def _timed(sheet: Sheet, clocks: list[tuple[int, Column]], day_first: bool | None) -> Sheet:
    """Returns the best-named clock, unless it is local and another is as fine and holds
    Unix times."""
    best, *others = (timed_by(sheet, index, column.unit, day_first) for index, column in clocks)
    read = [(each, first_times(each)) for each in ([best, *others] if others else ())]
    dated = [(each, times) for each, times in read if len(times) and is_date(times[0])]
    local = next((times for each, times in dated if each.timebase.local), None)
    for each, times in dated:
        fine = len(np.unique(times)) >= len(np.unique(read[0][1]))
        if not each.timebase.local and (each is best or (best.timebase.local and fine)):
            if local is not None and each.clock.numeric and abs(local[0] - times[0]) < 15 * HOUR:
                quarters = round((local[0] - times[0]) / (HOUR / 4))
                each.timebase.offsets.append((0, quarters * HOUR / 4))
            return each
    return best


def _explained(axis: Column, stem: str) -> Column:
    """A bare x, y or z measures what its file is named for, else what its unit implies."""
    word, _ = sensor_word(stem)
    named = [word] if word in known.VECTORS else []
    for quantity in (*named, *known.VECTORS[:-1]):
        if (unit := known.unit_of(quantity, axis.stated)) or not axis.stated:
            return replace(axis, quantity=quantity, unit=unit)
    return replace(axis, quantity=named[0] if named else known.ACCELERATION)


def _fault(
    quantity: Quantity,
    found: list[tuple[int, Column]],
    header: Sequence[str],
    options: ReadingOptions,
) -> str | None:
    names = _some([header[index] for index, _ in found])
    axes, units = [c.axis for _, c in found], {c.unit for _, c in found} - {None}
    if axes != ([0, 1, 2] if quantity in known.VECTORS else [0]) or len(units) > 1:
        return (
            f"the columns {names} do not make up one quantity. "
            "Keep exactly one column for each of its axes, all in one unit."
        )
    sensor = known.sensor_of(quantity)
    unknown = next((c.stated for _, c in found if c.stated and not c.unit), None)
    if unknown and SENSORS[sensor].guesses and sensor not in options.units:
        return (
            f"its header gives {sensor} the unit {unknown[:40]!r}, which is not known. "
            + known.how_to_state(sensor)
        )
    return None


def _some(names: Sequence[str]) -> list[str]:
    return [name[:40] for name in names[:8]]


def unreadable(table: FileTable, cause: str) -> InputError:
    """The error for a table that is no recording, with the remedy that fits what it seems to be."""
    file, remedy = table.file, "Move other files out of the folder."
    names = table.names or re.split(r"[,;\t\n]", table.title)
    for target in PRESETS:
        if label_column(names, target) is not None or target in plain(file.stem):
            name = f"{target}_labels{file.parts[-1].removeprefix(file.stem)}"
            remedy = f"If this is a table of labels, rename it {name}."
    return InputError(
        f"{file}: {cause}. A recording needs samples under a header such as "
        f"'timestamp,acc_x,acc_y,acc_z'. {remedy}"
    )
