"""The phyphox app, which gives acceleration Android's sign on every phone.

Its time stands still during a pause. Only `meta/time.csv` has the date of each start.
"""

import re
import unicodedata
from dataclasses import replace

import numpy as np

from fedwear_client.recordings.cells import parse_offset
from fedwear_client.recordings.clock import SECOND
from fedwear_client.recordings.files import File
from fedwear_client.recordings.sheet import named_sheet
from fedwear_client.recordings.source import Candidate, Format, SensorFile
from fedwear_client.recordings.table import open_table
from fedwear_client.recordings.zones import Timebase
from fedwear_common.errors import InputError
from fedwear_common.signals.units import plain

_COLUMN = re.compile(
    r"((linear )?acceleration |gravity |gyroscope |magnetic field )?x \((m/s\^2|rad/s|μt)\)"
    r"|(pressure|x) \(hpa\)"
)
_EVENT_COLUMNS = ("event", "experimenttime", "systemtime", "systemtimetext")


def _open(candidate: Candidate) -> SensorFile | None:
    names = [unicodedata.normalize("NFKC", name).casefold() for name in candidate.table.names]
    if "time (s)" not in names or not any(map(_COLUMN.fullmatch, names)):
        return None
    table = candidate.table
    if "x (hpa)" in names:
        table = open_table(candidate.file, lambda name: "(" in name, rename=_pressure)
    sheet = named_sheet(candidate, table)
    for file in _notes(candidate):
        sheet = replace(sheet, timebase=_timebase(file))
    return sheet.source("phyphox", candidate.options, android=True)


def _pressure(name: str) -> str:
    return "pressure (hPa)" if plain(name) == "xhpa" else name


def _notes(candidate: Candidate) -> list[File]:
    """Returns the export's `meta/time.csv`, also if the user has named just one of its files."""
    file = candidate.file
    found = [f for f in candidate.siblings if [plain(f.stem), *f.parts[-2:-1]] == ["time", "meta"]]
    if not found and not file.members and (path := file.path.parent / "meta/time.csv").is_file():
        return [File(path, (), ("meta", path.name), path.stat().st_size)]
    return found


def _timebase(file: File) -> Timebase:
    table = open_table(file, lambda name: plain(name) in _EVENT_COLUMNS)
    names, timebase = [plain(name) for name in table.names], Timebase()
    damaged = InputError(f"{file}: it does not give the time of each start. Export it again.")
    if not table.head or not set(_EVENT_COLUMNS[:3]) <= set(names):
        raise damaged
    columns = [names.index(name) for name in _EVENT_COLUMNS if name in names]
    for block in table.blocks((), columns):
        event, elapsed, unix, *text = (block[column] for column in columns)
        kinds, codes = event.names()
        times = np.rint(np.stack([elapsed.numbers(), unix.numbers()], axis=1) * SECOND)
        starting = np.array([plain(kind) == "start" for kind in kinds], bool)[codes]
        if not np.isfinite(times[starting]).all():
            raise damaged
        for row in np.flatnonzero(starting):
            timebase.starts.append((times[row, 0], times[row, 1]))
            zone = str(text[0].array[row].as_py()).partition("UTC")[2] if text else ""
            if (offset := parse_offset(zone)) is not None:
                timebase.offsets.append((times[row, 1], offset))
    timebase.starts.sort()
    if not timebase.starts or timebase.starts[0][0] > SECOND:
        raise damaged
    return timebase


CSV = Format(_open)
