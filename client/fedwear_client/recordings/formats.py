"""What each app's export means: which columns, on which clock, in which unit and sign."""

import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from fedwear_client.recordings import columns as known
from fedwear_client.recordings.cells import Cells, is_number, is_time_of_day
from fedwear_client.recordings.clock import SECOND, Clock
from fedwear_client.recordings.columns import Column, Quantity, Unit, plain, recognise
from fedwear_client.recordings.files import File
from fedwear_client.recordings.table import Table, Text, open_table
from fedwear_client.recordings.targets import label_column
from fedwear_common.errors import InputError
from fedwear_common.signals.sensors import SENSORS
from fedwear_common.targets.presets import PRESETS

CORE_MOTION_RATE = 50.0


@dataclass(frozen=True)
class Feed:
    """The columns of one quantity, and their unit if the file states it."""

    columns: tuple[int, ...]
    unit: Unit | None


@dataclass(frozen=True)
class Sheet:
    """A table with its meaning. Without a `time` column, rows tick at `rate` from `start`.

    `android` says that acceleration has the opposite sign to `SENSORS`; None, that nothing tells.
    """

    table: Table
    format: str
    feeds: dict[Quantity, Feed]
    time: int | None = None
    clock: Clock = field(default_factory=lambda: Clock(numeric=True))
    start: float = 0.0
    rate: float | None = None
    android: bool | None = None


def read_sheet(file: File, siblings: Sequence[File], wanted: Collection[Quantity]) -> Sheet:
    """Only the `wanted` quantities are kept, so a fault in another's columns does no harm."""
    table = open_table(file, recognise)
    _refuse_counts(table)
    if not table.head:
        cause = "no rows of data" if table.names or not table.title.strip() else "no known columns"
        raise _unreadable(table, f"it has {cause}")
    if table.names:
        sheet = _named(table, wanted)
        sheet = next(filter(None, (dialect(sheet, siblings) for dialect in _DIALECTS)), sheet)
    elif (headless := _empatica(table) or _axivity(table)) is not None:
        sheet = headless
    else:
        cause = "it has no known columns, nor the first rows of an Empatica E4 or Axivity export"
        raise _unreadable(table, cause)
    if sheet.time is None and sheet.rate is None:
        raise InputError(
            f"{file}: it has no time column. Add one named 'timestamp', or state the rate in a "
            "first line such as '# 50 Hz'."
        )
    return replace(sheet, feeds={q: feed for q, feed in sheet.feeds.items() if q in wanted})


def _named(table: Table, wanted: Collection[Quantity]) -> Sheet:
    spellings: dict[tuple[Quantity, int], list[tuple[int, Column]]] = {}
    for index, name in enumerate(table.names):
        if (column := recognise(name)) and (quantity := _quantity(column, table.file)):
            # A bare axis ranks below every spelling that says what it measures.
            rank = column.rank + 100 * (column.quantity == "axis")
            spellings.setdefault((quantity, rank), []).append((index, column))
    if all(quantity == "time" for quantity, _ in spellings):
        raise _unreadable(table, f"none of its columns {_some(table.names)} is a known sensor")
    feeds: dict[Quantity, Feed] = {}
    faults: dict[Quantity, list[str]] = {}
    for (quantity, _), found in sorted(spellings.items()):
        found.sort(key=lambda entry: entry[1].axis)
        axes, units = [c.axis for _, c in found], {c.unit for _, c in found} - {None}
        if quantity == "time":
            feeds.setdefault(quantity, Feed((found[0][0],), found[0][1].unit))
        elif axes == ([0, 1, 2] if quantity in known.VECTORS else [0]) and len(units) < 2:
            feeds.setdefault(quantity, Feed(tuple(i for i, _ in found), next(iter(units), None)))
        else:
            faults[quantity] = [table.names[i] for i, _ in found]
    for quantity, names in faults.items():
        if quantity in wanted and quantity not in feeds:
            raise InputError(
                f"{table.file}: the columns {_some(names)} do not make up one quantity. "
                "Keep exactly one column for each of its axes, all in one unit."
            )
    if time := feeds.pop("time", None):
        index = time.columns[0]
        return Sheet(table, "plain", feeds, index, _clock(table, index, time.unit))
    stated = re.search(r"(?<!\d)(\d+(?:\.\d+)?) ?Hz", table.title, re.IGNORECASE)
    return Sheet(table, "plain", feeds, rate=(float(stated[1]) or None) if stated else None)


def _some(names: Sequence[str]) -> list[str]:
    return [name[:40] for name in names[:8]]


def _quantity(column: Column, file: File) -> Quantity | None:
    if column.quantity != "axis":
        return column.quantity
    name = plain(file.stem)
    if column.unit in (known.RADIANS, known.DEGREES) or "gyr" in name:
        return "gyro"
    if "magn" in name:
        return "mag"
    named = known.quantity_of_file(file.stem)
    return named if named in known.VECTORS else "acc"


def _clock(table: Table, index: int, unit: Unit | None = None) -> Clock:
    cells = [row[index] for row in table.head if index < len(row)]
    return Clock(any(map(_is_finite, cells)), unit, any(map(is_time_of_day, cells)))


def _is_finite(cell: str) -> bool:
    return is_number(cell) and "inf" not in cell.lower()


def _sensor_logger(sheet: Sheet, siblings: Sequence[File]) -> Sheet | None:
    if not {"secondselapsed", "x", "y", "z"} <= set(map(plain, sheet.table.names)):
        return None
    # Its "Accelerometer" leaves gravity out, and only Android writes a "TotalAcceleration".
    files = {plain(file.stem): file for file in siblings}
    linear = plain(sheet.table.file.stem) == "accelerometer"
    feeds: dict[Quantity, Feed] = {}
    for quantity, feed in sheet.feeds.items():
        unit = known.RADIANS if quantity == "gyro" else None
        feeds["linear" if linear and quantity == "acc" else quantity] = replace(feed, unit=unit)
    android = True if "totalacceleration" in files else None
    if "metadata" in files:
        table = open_table(files["metadata"], lambda name: plain(name) == "platform")
        pairs = zip(table.names, table.head[0] if table.head else (), strict=False)
        facts = {plain(name): plain(value) for name, value in pairs}
        if "platform" in facts:
            android = facts["platform"] == "android" or facts.get("standardisation") == "true"
    return replace(sheet, format="Sensor Logger", feeds=feeds, android=android)


def _phyphox(sheet: Sheet, siblings: Sequence[File]) -> Sheet | None:
    """It gives acceleration Android's sign on every phone."""
    names = [unicodedata.normalize("NFKC", name).casefold() for name in sheet.table.names]
    axis = r"(acceleration |linear acceleration |gravity |gyroscope )?x \((m/s\^2|rad/s)\)"
    if "time (s)" in names and any(re.fullmatch(axis, name) for name in names):
        return replace(sheet, format="phyphox", android=True)
    return None


def _physics_toolbox(sheet: Sheet, siblings: Sequence[File]) -> Sheet | None:
    """It keeps each platform's sign, and the name of the total tells the platform."""
    names = {plain(known.without_unit(name)) for name in sheet.table.names}
    if "gfx" not in names:
        return None
    android = True if "tgf" in names else False if "gftotal" in names else None
    return replace(sheet, format="Physics Toolbox", android=android)


def _core_motion(sheet: Sheet, siblings: Sequence[File]) -> Sheet | None:
    """Its logs often have only a row number, and are then taken to run at 50 Hz."""
    names = [plain(name) for name in sheet.table.names]
    marks = ("useraccelerationx", "rotationratex", "accelerometeraccelerationx")
    spelled = any(mark in name for mark in marks for name in names)
    head, unnamed = sheet.table.head, (i for i, name in enumerate(names) if not name)
    counter = next((i for i in unnamed if all(any(row[i : i + 1]) for row in head[:5])), None)
    bare = sheet.time is None and counter is not None and {"x", "y", "z"} <= set(names)
    if not (spelled or bare):
        return None
    units: dict[Quantity, Unit] = {"gyro": known.RADIANS} if spelled else {}
    feeds = {q: replace(feed, unit=feed.unit or units.get(q)) for q, feed in sheet.feeds.items()}
    sheet = replace(sheet, format="Core Motion", feeds=feeds, android=False)
    if sheet.time is not None:
        return sheet
    rate = sheet.rate or CORE_MOTION_RATE
    if counter is not None:
        numbered = Clock(numeric=True, unit=Unit(f"rows at {rate:g} Hz", SECOND / rate))
        return replace(sheet, time=counter, clock=numbered)
    return replace(sheet, rate=rate)


_DIALECTS: tuple[Callable[[Sheet, Sequence[File]], Sheet | None], ...] = (
    _sensor_logger,
    _phyphox,
    _physics_toolbox,
    _core_motion,
)


def _empatica(table: Table) -> Sheet | None:
    """The E4 writes the start in row 1 and the rate in row 2, once per column."""
    if not isinstance(table, Text) or len(table.head) < 2:
        return None
    starts, rates = ([cell for cell in row if cell] for row in table.head[:2])
    if len(starts) != len(rates) or not all(map(is_number, rates)):
        return None
    quantity = "acc" if len(starts) == 3 else known.quantity_of_file(table.file.stem)
    if quantity is None or len(starts) != (3 if quantity in known.VECTORS else 1):
        return None
    cells = Cells(pa.array(starts[:1]), table.file, "1", decimal_commas=True)
    start = float(Clock(is_number(starts[0])).read(cells)[0])
    rate, *others = {float(cell.replace(",", ".")) for cell in rates}
    if others or not (start > 1e8 * SECOND and 0 < rate < 1e4):
        return None
    if quantity not in SENSORS:
        return None
    unit = known.SIXTY_FOURTHS if quantity == "acc" else next(iter(SENSORS[quantity].units))
    feed = Feed(tuple(range(len(starts))), unit)
    return Sheet(table.without_first(2), "Empatica E4", {quantity: feed}, start=start, rate=rate)


def _axivity(table: Table) -> Sheet | None:
    """No header: a calendar time, acceleration in g and, from the AX6, rotation in deg/s."""
    first, clock = table.head[0], _clock(table, 0)
    width = len(first) - (len(first) in (5, 8) and not first[-1])
    dated = not is_number(first[0]) or float(first[0].replace(",", ".")) > 3e4
    # A header that nothing recognised may name other columns than these.
    headed = any(len(re.split(r"[,;\t]+", s.strip(",; \t"))) > 3 for s in table.title.splitlines())
    if width not in (4, 7) or not dated or headed:
        return None
    feeds: dict[Quantity, Feed] = {"acc": Feed((1, 2, 3), known.G)}
    if width == 7:
        feeds["gyro"] = Feed((4, 5, 6), known.DEGREES)
    return Sheet(table, "Axivity", feeds, 0, clock)


def _refuse_counts(table: Table) -> None:
    period = re.search(r"epoch period.{0,80}?(\d\d?:\d\d?:\d\d?)", table.title, re.IGNORECASE)
    words = {plain(word) for word in (*table.names, *re.split(r"[,;\t\n]", table.title))}
    counted = words & {"axis1", "counts", "activitycounts"}
    measured = any((c := recognise(n)) and c.quantity in known.VECTORS for n in table.names)
    if (period and period[1].strip("0:")) or (counted and not measured):
        raise InputError(
            f"{table.file}: it holds epoch counts, not acceleration, and counts cannot be turned "
            "back into motion. Export the raw samples instead."
        )


def _unreadable(table: Table, cause: str) -> InputError:
    file, remedy = table.file, "Move other files out of the folder."
    names = table.names or re.split(r"[,;\t\n]", table.title)
    for kind in PRESETS:
        if label_column(names, kind) is not None or kind in plain(file.stem):
            name = f"{kind}_labels{file.parts[-1].removeprefix(file.stem)}"
            remedy = f"If this is a table of labels, rename it {name}."
    return InputError(
        f"{file}: {cause}. A recording needs samples under a header such as "
        f"'timestamp,acc_x,acc_y,acc_z'. {remedy}"
    )
