"""ActiGraph: the `.gt3x` file, and ActiLife's raw CSV export. Both are on a local clock.

The device records nothing during idle sleep. That time is a gap, also where ActiLife writes zeros.
"""

import io
import re
import struct
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pyarrow as pa

from fedwear_client.recordings import actigraphy
from fedwear_client.recordings.actigraphy import decode, without_samples
from fedwear_client.recordings.cells import Cells, parse_offset
from fedwear_client.recordings.columns import VECTORS, G, recognise
from fedwear_client.recordings.files import File, list_archive
from fedwear_client.recordings.sheet import named_sheet
from fedwear_client.recordings.source import Candidate, Format, Query, SampleBlock, SensorFile
from fedwear_client.recordings.table import DelimitedText, FileTable
from fedwear_client.recordings.zones import Timebase
from fedwear_common.errors import InputError
from fedwear_common.signals.units import plain

# A record of log.bin is a separator, a type, a time and a size, then the payload and a checksum.
_RECORD = struct.Struct("<BBIH")
_SEPARATOR, _ACTIVITY, _PARAMETERS, _ACTIVITY_2 = 0x1E, 0x00, 0x15, 0x1A
_USE_CSV = "Export it from ActiLife as a raw CSV file."


def _open_gt3x(candidate: Candidate) -> SensorFile:
    file = candidate.file
    first = next(decode(file, _pieces(file, actigraphy.GLANCE_BYTES)), None)
    if first is None or not len(first.tables["acceleration"]["datetime"]):
        raise without_samples(file)
    timebase = Timebase.of_device(parse_offset(first.metadata["info"].get("TimeZone", "")))
    return SensorFile(file, "ActiGraph", {"acc": G}, partial(_read, file), timebase)


def _read(file: File, query: Query) -> Iterator[SampleBlock]:
    size = actigraphy.GLANCE_BYTES if query.glance else actigraphy.PIECE_BYTES
    for piece in decode(file, _pieces(file, size), glance=query.glance):
        query.dropped["damaged blocks"] += piece.damaged
        if len(times := piece.times("acceleration")):
            yield SampleBlock(times, {"acc": piece.tables["acceleration"]["acceleration"]})


def _pieces(file: File, size: int) -> Iterator[bytes]:
    """Small `.gt3x` files, each with the device's parameters and some of its records of samples."""
    members = {member.parts[-1]: member for member in list_archive(file, nesting=3)}
    if not {"log.bin", "info.txt"} <= members.keys():
        what = "the older NHANES kind of .gt3x" if "activity.bin" in members else "no .gt3x file"
        raise InputError(f"{file}: it is {what}, which fedwear does not read. {_USE_CSV}")
    info = next(members["info.txt"].blocks(1 << 16), b"")
    # actfast reserves memory for the time between these dates, or else for months.
    info = re.sub(rb"(?m)^(Start Date|Last Sample Time):.*\n?", b"", info)
    info = b"Start Date: 1\nLast Sample Time: 2\n" + info
    parameters, rest = b"", b""
    for block in members["log.bin"].blocks(size):
        log, at, kept = rest + block, 0, []
        while at + _RECORD.size <= len(log):
            separator, kind, _, length = _RECORD.unpack_from(log, at)
            if not separator:  # The device pads its memory with zeros.
                at += 1
                continue
            if separator != _SEPARATOR:
                raise InputError(f"{file}: its log is damaged. Copy it again.")
            if (end := at + _RECORD.size + length + 1) > len(log):
                break
            if kind == _ACTIVITY_2 and length > 1:
                raise InputError(
                    f"{file}: its samples are in ACTIVITY2 records, as a GT9X Link writes them, "
                    f"which fedwear does not read. {_USE_CSV}"
                )
            if kind == _PARAMETERS:
                parameters = log[at:end]
            elif kind == _ACTIVITY and length > 1:
                kept.append(log[at:end])
            at = end
        rest = log[at:]
        if kept:
            with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
                archive.writestr("info.txt", info)
                archive.writestr("log.bin", b"".join([parameters, *kept]))
            yield packed.getvalue()


def _open_csv(candidate: Candidate) -> SensorFile | None:
    table = candidate.table
    _refuse_counts(table)
    if not isinstance(table, DelimitedText) or not re.search(
        r"(?i)created by actigraph", table.title
    ):
        return None
    order = re.search(r"(?i)date format\W+([dmy])", table.title)
    day_first = {"d": True, "m": False}.get(order[1].lower()) if order else None
    if not table.names and table.head:
        axes = ("acc_x", "acc_y", "acc_z")
        table = replace(table, names=("timestamp", *axes) if ":" in table.head[0][0] else axes)
    # Where a comma marks decimals, ActiLife quotes each number.
    table = replace(table, decimal_commas=True)
    sheet = named_sheet(candidate, table, day_first=day_first).assuming({"acc": G})
    timebase = Timebase.of_device() if sheet.time is None or sheet.timebase.local else Timebase()
    date, time = (
        re.search(rf"(?im)^\W*start {part}\W+([^,;\t\r\n\"]+)", table.title)
        for part in ("date", "time")
    )
    if sheet.time is None and date and time:
        start = Cells(pa.array([f"{date[1].strip()} {time[1].strip()}"]), table.file, "Start Date")
        timebase.starts.append((0, float(start.instants(day_first)[0])))
    return replace(sheet, timebase=timebase).source("ActiLife", candidate.options)


def _refuse_counts(table: FileTable) -> None:
    period = re.search(r"epoch period.{0,80}?(\d\d?:\d\d?:\d\d?)", table.title, re.IGNORECASE)
    words = {plain(word) for word in (*table.names, *re.split(r"[,;\t\n]", table.title))}
    counted = words & {"axis1", "counts", "activitycounts"}
    measured = any((c := recognise(n)) and c.quantity in VECTORS for n in table.names)
    if (period and period[1].strip("0:")) or (counted and not measured):
        raise InputError(
            f"{table.file}: it holds epoch counts, not acceleration, and counts cannot be turned "
            "back into motion. Export the raw samples instead."
        )


GT3X = Format(_open_gt3x, (".gt3x",))
CSV = Format(_open_csv)
