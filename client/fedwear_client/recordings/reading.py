"""One recording's files, read into a stream per quantity."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field

import numpy as np

from fedwear_client.recordings.cells import Block, Floats
from fedwear_client.recordings.clock import SECOND
from fedwear_client.recordings.columns import Quantity, Unit, quantity_of_file
from fedwear_client.recordings.formats import Sheet, read_sheet
from fedwear_client.recordings.stream import MAX_AT_ONE_TIME, Stream, Values
from fedwear_client.recordings.subjects import Recording
from fedwear_client.recordings.targets import LabelCoder, label_column
from fedwear_client.recordings.units import gravity_free
from fedwear_common.errors import InputError
from fedwear_common.signals.sensors import SensorName

# Beyond any sensor's range, and small enough that no filter overflows.
LARGEST_VALUE = 1e9


@dataclass(frozen=True)
class Term:
    """A stream as its file has it. A sensor is one term, or linear acceleration plus gravity."""

    sheet: Sheet
    stream: Stream
    unit: Unit | None


@dataclass
class Reading:
    """`labels` has a stream for each target with a column, in the values of its `LabelCoder`."""

    sensors: dict[SensorName, list[Term]] = field(default_factory=dict)
    labels: dict[str, Stream] = field(default_factory=dict)
    dropped: Counter[str] = field(default_factory=Counter)


@contextmanager
def read_recording(
    recording: Recording,
    sensors: Collection[SensorName],
    coders: Sequence[LabelCoder] = (),
    *,
    keep_missing: bool = False,
    glance: bool = False,
) -> Iterator[Reading]:
    """Reads the named sensors, and the label columns of the targets that have `coders`.

    With `keep_missing`, a missing value stays as NaN, so that each stream's times depend on the
    time column alone. A `glance` reads only the start of each file.
    """
    wanted: set[Quantity] = {*sensors}
    if "acc" in sensors:
        wanted |= {"linear", "gravity"}
    sheets = _choose_sheets(recording, wanted)
    if "acc" not in sheets and "linear" in sheets and "gravity" not in sheets and not glance:
        raise gravity_free(sheets["linear"].table.file)
    if "acc" in sheets or "linear" not in sheets:
        sheets = {q: sheet for q, sheet in sheets.items() if q not in ("linear", "gravity")}
    reading = Reading()
    with ExitStack() as stack:
        streams = {
            quantity: stack.enter_context(closing(Stream(len(sheet.feeds[quantity].columns))))
            for quantity, sheet in sheets.items()
        }
        for sheet in {id(sheet): sheet for sheet in sheets.values()}.values():
            own = {q: stream for q, stream in streams.items() if sheets[q] is sheet}
            marked = [
                (coder, column, stack.enter_context(closing(Stream(1))))
                for coder in coders
                if coder.name not in reading.labels
                and (column := label_column(sheet.table.names, coder.name)) is not None
            ]
            text = {column for _, column, _ in marked}
            for times, block in _timed_blocks(sheet, own, text, reading.dropped, glance):
                for coder, column, stream in marked:
                    timed = np.isfinite(times)
                    stream.add(times[timed], _values([coder.values(block[column])])[timed])
                for quantity in own:
                    values = _values([block[i].numbers() for i in sheet.feeds[quantity].columns])
                    usable = np.isfinite(times)
                    if not keep_missing:
                        count = np.count_nonzero(usable)
                        usable &= ~np.isnan(values[:, 0])
                        missing = int(count - np.count_nonzero(usable))
                        reading.dropped[f"rows without a value of {quantity}"] += missing
                    kept = slice(None) if usable.all() else usable
                    own[quantity].add(times[kept], values[kept])
            if any(stream.stands_still() for stream in own.values()):
                raise InputError(
                    f"{sheet.table.file}: over {MAX_AT_ONE_TIME:,} of its rows have the same time, "
                    "as when a spreadsheet has rounded it. Export it again with precise times."
                )
            reading.labels |= {coder.name: s for coder, _, s in marked if s.step > 0}
        for sensor in sensors:
            parts: tuple[Quantity, ...] = (sensor,)
            if sensor == "acc" and "linear" in sheets:
                parts = ("linear", "gravity")
            terms = [
                Term(sheets[q], streams[q], sheets[q].feeds[q].unit) for q in parts if q in sheets
            ]
            if terms and all(term.stream.step > 0 for term in terms):
                reading.sensors[sensor] = terms
        yield reading


def _choose_sheets(recording: Recording, wanted: set[Quantity]) -> dict[Quantity, Sheet]:
    files = recording.sensor_files
    if len(files) > 1:
        files = tuple(file for file in files if quantity_of_file(file.stem) in wanted)
    sheets: dict[Quantity, Sheet] = {}
    for file in files:
        sheet = read_sheet(file, recording.files, wanted)
        sheets = dict.fromkeys(sheet.feeds, sheet) | sheets
    return sheets


def _timed_blocks(
    sheet: Sheet,
    quantities: Collection[Quantity],
    labels: Collection[int],
    dropped: Counter[str],
    glance: bool,
) -> Iterator[tuple[Floats, Block]]:
    text = set(labels)
    numeric = {index for quantity in quantities for index in sheet.feeds[quantity].columns} - text
    if sheet.time is not None:
        (numeric if sheet.clock.numeric else text).add(sheet.time)
    rows = 0
    for block in sheet.table.blocks(numeric, text, glance=glance):
        if sheet.time is None:
            ticks = np.arange(rows, rows := rows + len(next(iter(block.values()))))
            times = sheet.start + np.rint(ticks * (SECOND / (sheet.rate or 1)))
        else:
            times = sheet.clock.read(block[sheet.time])
            dropped["rows without a time"] += int(np.count_nonzero(np.isnan(times)))
        yield times, block


def _values(columns: list[Floats]) -> Values:
    """(rows, columns), NaN across any row that lacks a value."""
    values = np.empty((len(columns[0]), len(columns)), np.float32)
    usable = np.ones(len(values), bool)
    for index, numbers in enumerate(columns):
        usable &= np.abs(numbers) <= LARGEST_VALUE
        with np.errstate(over="ignore"):
            values[:, index] = numbers
    values[~usable] = np.nan
    return values
