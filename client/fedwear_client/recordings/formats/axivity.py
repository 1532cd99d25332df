"""Axivity's AX3 and AX6: the `.cwa` file, and OmGui's CSV export, which has no header.

The device's clock is set to local time, and its files state no zone.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from fedwear_client.recordings import actigraphy
from fedwear_client.recordings.actigraphy import Decoded, decode, without_samples
from fedwear_client.recordings.cells import is_number
from fedwear_client.recordings.clock import DAY, typical_step
from fedwear_client.recordings.columns import DEGREES, G
from fedwear_client.recordings.files import File
from fedwear_client.recordings.sheet import Feed, Sheet, timed_by
from fedwear_client.recordings.source import Candidate, Format, Query, SampleBlock, SensorFile
from fedwear_client.recordings.table import head_cells
from fedwear_client.recordings.zones import Timebase
from fedwear_common.signals.sensors import SENSORS
from fedwear_common.signals.units import PhysicalUnit

_CELSIUS = SENSORS["temp"].unit_named("Celsius")
_HEADER_BYTES = 1024
_RAW = PhysicalUnit("1/256 g", 1 / 256)
_FIELDS = {"acc": "acceleration", "gyro": "gyroscope"}


def _open_cwa(candidate: Candidate) -> SensorFile:
    file = candidate.file
    found = (each.tables["high_frequency"] for each in decode(file, _pieces(file, glance=True)))
    if (first := next((table for table in found if len(table["datetime"])), None)) is None:
        raise without_samples(file)
    units = {"acc": G, "temp": _CELSIUS} | ({"gyro": DEGREES} if "gyroscope" in first else {})
    return SensorFile(file, "Axivity", units, partial(_read, file), Timebase.of_device())


def _pieces(file: File, *, glance: bool) -> Iterator[bytes]:
    blocks = file.blocks(actigraphy.GLANCE_BYTES if glance else actigraphy.PIECE_BYTES)
    start = next(blocks, b"")
    header = start[:_HEADER_BYTES]
    return (header + block for block in chain([start[_HEADER_BYTES:]], blocks))


def _read(file: File, query: Query) -> Iterator[SampleBlock]:
    for piece in decode(file, _pieces(file, glance=query.glance), glance=query.glance):
        query.dropped["damaged blocks"] += piece.damaged
        table = piece.tables["high_frequency"]
        if len(table["datetime"]):
            values = {name: table[field] for name, field in _FIELDS.items() if field in table}
            rows = _block_starts(piece)
            yield SampleBlock(piece.times("high_frequency", rows), values, timed_rows=rows)
            if "temp" in query.quantities:
                yield piece.temperature()


def _block_starts(piece: Decoded) -> np.typing.NDArray[np.int64]:
    """The rows whose times are the device's own.

    actfast spaces the others at the nominal rate, from which the true one is a few percent off.
    """
    times, starts = (piece.tables[t]["datetime"] for t in ("high_frequency", "low_frequency"))
    rows = np.arange(0, len(times), max(len(times) // len(starts), 1))
    if len(starts) > 1 and np.array_equal(times[rows], starts):
        return rows
    steps = np.diff(times, prepend=0)
    return np.flatnonzero((steps != np.median(steps)) | (np.arange(len(times)) == len(times) - 1))


def _open_csv(candidate: Candidate) -> SensorFile | None:
    """Its evidence is a rising time, then three or six numbers, with no header above them."""
    table = candidate.table
    # A header that nothing recognised may name other columns than these.
    lines = table.title.splitlines()
    headed = any(len(re.split(r"[,;\t]+", line.strip(",; \t"))) > 3 for line in lines)
    if table.names or headed or not table.head:
        return None
    first = table.head[0]
    width = len(first) - (len(first) in (5, 8) and not first[-1])
    if width not in (4, 7):
        return None
    sheet = timed_by(Sheet(table, {}), 0)
    if sheet.clock.numeric:
        times = head_cells(table, 0).numbers()
        if (np.diff(times) < 0).mean() > 0.1 if len(times) > 1 else times[0] < 3e4:
            return None
        if times[0] < 100 and typical_step(times) < 1e-5:
            sheet.clock.unit = PhysicalUnit("days", DAY)
    cells = [cell for row in table.head for cell in row[1:4] if is_number(cell)]
    counts = not any(re.search("[.,]", cell) for cell in cells)
    stated = counts or "acc" in candidate.options.units
    feeds = {"acc": Feed((1, 2, 3), None if stated else G)}
    # Light, temperature and battery may stand there too. They are whole numbers or never negative.
    rest = [cell for row in table.head for cell in row[4:7]]
    if width == 7 and any(cell.startswith("-") for cell in rest) | all(
        re.search("[.,]", cell) for cell in first[4:7]
    ):
        feeds["gyro"] = Feed((4, 5, 6), None if counts else DEGREES)
    timebase = Timebase.of_device() if sheet.clock.numeric or sheet.timebase.local else Timebase()
    source = replace(sheet, feeds=feeds, timebase=timebase).source("Axivity", candidate.options)
    return replace(source, candidates={"acc": _RAW})


CWA = Format(_open_cwa, (".cwa",))
CSV = Format(_open_csv)
