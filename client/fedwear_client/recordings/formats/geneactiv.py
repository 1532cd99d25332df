"""GENEActiv: the `.bin` file, and its CSV export of time, x, y, z, lux, button and temperature.

Both are on the device's local clock, whose UTC offset their header states.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from fedwear_client.recordings import actigraphy
from fedwear_client.recordings.actigraphy import decode, without_samples
from fedwear_client.recordings.cells import parse_offset
from fedwear_client.recordings.columns import G
from fedwear_client.recordings.files import File
from fedwear_client.recordings.sheet import Feed, Sheet, timed_by
from fedwear_client.recordings.source import Candidate, Format, Query, SampleBlock, SensorFile
from fedwear_client.recordings.table import open_table
from fedwear_client.recordings.zones import Timebase
from fedwear_common.errors import InputError
from fedwear_common.signals.sensors import SENSORS

_CELSIUS = SENSORS["temp"].unit_named("Celsius")
_PAGE = b"Recorded Data"
_LONGEST_PAGE = 1 << 16


def _open_bin(candidate: Candidate) -> SensorFile:
    file = candidate.file
    first = next(decode(file, _pieces(file, glance=True)), None)
    if first is None or not len(first.tables["high_frequency"]["datetime"]):
        raise without_samples(file)
    offset = parse_offset(first.metadata.get("Configuration Info", {}).get("Time Zone", ""))
    units = {"acc": G, "temp": _CELSIUS}
    return SensorFile(file, "GENEActiv", units, partial(_read, file), Timebase.of_device(offset))


def _pieces(file: File, *, glance: bool) -> Iterator[bytes]:
    header, rest = b"", b""
    for block in file.blocks(actigraphy.GLANCE_BYTES if glance else actigraphy.PIECE_BYTES):
        if not header:
            header, mark, block = block.partition(_PAGE)
            # actfast reserves memory for as many pages as the header announces.
            header, block = re.sub(rb"(Number of Pages:)\d+", rb"\g<1>1", header), mark + block
        pages, mark, last = (rest + block).rpartition(_PAGE)
        if len(rest := mark + last) > _LONGEST_PAGE:
            raise InputError(f"{file}: it has no pages of recorded data. Copy it again.")
        if pages:
            yield header + pages
    if rest:
        yield header + rest


def _read(file: File, query: Query) -> Iterator[SampleBlock]:
    for piece in decode(file, _pieces(file, glance=query.glance), glance=query.glance):
        query.dropped["damaged blocks"] += piece.damaged
        if len(values := piece.tables["high_frequency"]["acceleration"]):
            yield SampleBlock(piece.times("high_frequency"), {"acc": values})
            if "temp" in query.quantities:
                yield piece.temperature()


def _open_csv(candidate: Candidate) -> SensorFile | None:
    table = candidate.table
    titled = re.search(r"(?i)device type\W+genea", " ".join([table.title, *table.names]))
    # Without its 100 lines of facts, it still has a colon before the milliseconds, and a button.
    bare = not table.names and bool(table.head) and all(map(_is_own_row, table.head[:20]))
    if not (titled or bare):
        return None
    table = open_table(candidate.file, lambda name: False)
    if table.head and len([cell for cell in table.head[0] if cell]) > 7:
        raise InputError(
            f"{table.file}: it holds epoch summaries, not raw acceleration. Give the .bin file."
        )
    zone = re.search(r"(?im)^\W*time zone\W+((?:gmt|utc)[-+: \d]*)", table.title)
    feeds = {"acc": Feed((1, 2, 3), G), "temp": Feed((6,), _CELSIUS)}
    timebase = Timebase.of_device(parse_offset(zone[1]) if zone else None)
    sheet = replace(timed_by(Sheet(table, feeds), 0), timebase=timebase)
    return sheet.source("GENEActiv", candidate.options)


def _is_own_row(row: tuple[str, ...]) -> bool:
    return len(row) == 7 and row[5] in ("0", "1") and bool(re.search(r":\d\d:\d\d:\d{3}$", row[0]))


BIN = Format(_open_bin, (".bin",), signature=b"Device Identity")
CSV = Format(_open_csv)
