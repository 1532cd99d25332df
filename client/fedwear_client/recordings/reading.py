"""One recording's files, read into a stream per quantity."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field

import numpy as np

from fedwear_client.recordings.cells import Cells, Floats
from fedwear_client.recordings.clock import SECOND
from fedwear_client.recordings.columns import Quantity, Unit, quantity_of_file
from fedwear_client.recordings.formats import Sheet, read_sheet
from fedwear_client.recordings.stream import MAX_AT_ONE_TIME, Stream, Values
from fedwear_client.recordings.subjects import Recording
from fedwear_client.recordings.units import gravity_free
from fedwear_common.errors import InputError
from fedwear_common.signals.sensors import SensorName

LABELS: tuple[Quantity, ...] = ("activity", "fatigue")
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
    """The values of the "activity" label are indices into the subject's classes."""

    sensors: dict[SensorName, list[Term]] = field(default_factory=dict)
    labels: dict[Quantity, Stream] = field(default_factory=dict)
    dropped: Counter[str] = field(default_factory=Counter)


@contextmanager
def read_recording(
    recording: Recording,
    sensors: Collection[SensorName],
    classes: dict[str, int] | None = None,
    *,
    keep_missing: bool = False,
    glance: bool = False,
) -> Iterator[Reading]:
    """Labels are read only if `classes` is given, and new names are added to it.

    With `keep_missing`, a missing value stays as NaN, so that each stream's times depend on the
    time column alone. A `glance` reads only the start of each file.
    """
    wanted: set[Quantity] = {*sensors, *(() if classes is None else LABELS)}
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
            for times, block in _timed_blocks(sheet, own, reading.dropped, glance):
                for quantity, cells in block.items():
                    values = _values(quantity, cells, {} if classes is None else classes)
                    usable = np.isfinite(times)
                    if not keep_missing and quantity not in LABELS:
                        timed = np.count_nonzero(usable)
                        usable &= ~np.isnan(values[:, 0])
                        missing = int(timed - np.count_nonzero(usable))
                        reading.dropped[f"rows without a value of {quantity}"] += missing
                    kept = slice(None) if usable.all() else usable
                    own[quantity].add(times[kept], values[kept])
            if any(stream.stands_still() for stream in own.values()):
                raise InputError(
                    f"{sheet.table.file}: over {MAX_AT_ONE_TIME:,} of its rows have the same time, "
                    "as when a spreadsheet has rounded it. Export it again with precise times."
                )
        for sensor in sensors:
            parts: tuple[Quantity, ...] = (sensor,)
            if sensor == "acc" and "linear" in sheets:
                parts = ("linear", "gravity")
            terms = [
                Term(sheets[q], streams[q], sheets[q].feeds[q].unit) for q in parts if q in sheets
            ]
            if terms and all(term.stream.step > 0 for term in terms):
                reading.sensors[sensor] = terms
        reading.labels = {q: streams[q] for q in LABELS if q in streams and streams[q].step > 0}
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
    sheet: Sheet, quantities: Collection[Quantity], dropped: Counter[str], glance: bool
) -> Iterator[tuple[Floats, dict[Quantity, list[Cells]]]]:
    columns = {quantity: sheet.feeds[quantity].columns for quantity in quantities}
    text = set(columns.get("activity", ()))
    numeric = {index for indices in columns.values() for index in indices} - text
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
        yield times, {q: [block[i] for i in indices] for q, indices in columns.items()}


def _values(quantity: Quantity, columns: list[Cells], classes: dict[str, int]) -> Values:
    """(rows, columns), NaN across any row that lacks a value."""
    if quantity == "activity":
        return class_indices(columns[0], classes).astype(np.float32)[:, None]
    values = np.empty((len(columns[0]), len(columns)), np.float32)
    usable = np.ones(len(values), bool)
    for index, cells in enumerate(columns):
        numbers = cells.numbers()
        usable &= np.abs(numbers) <= LARGEST_VALUE
        with np.errstate(over="ignore"):
            values[:, index] = numbers
    values[~usable] = np.nan
    return values


def class_indices(cells: Cells, classes: dict[str, int]) -> Floats:
    names, rows = cells.names()
    indices = [classes.setdefault(name, len(classes)) if name else np.nan for name in names]
    return np.array(indices, float)[rows]
