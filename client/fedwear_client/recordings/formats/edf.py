"""The European Data Format, EDF and continuous EDF+. Signals are known by their labels.

Its start is a local time in no stated zone.
"""

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from fedwear_client.recordings.clock import SECOND
from fedwear_client.recordings.columns import Quantity, recognise
from fedwear_client.recordings.files import File
from fedwear_client.recordings.sheet import Feed, find_feeds
from fedwear_client.recordings.source import Candidate, Format, Query, SampleBlock, SensorFile
from fedwear_client.recordings.zones import Timebase
from fedwear_common.errors import InputError
from fedwear_common.storage import cache_folder
from fedwear_common.stored import cause

_BLOCK_SAMPLES = 1 << 18


def _open(candidate: Candidate) -> SensorFile:
    file = candidate.file
    with _on_disk(file) as path, _explained(file):
        edf = _load(path)
        if edf.reserved.startswith("EDF+D") and not edf.is_continuous:
            raise InputError(
                f"{file}: it is a discontinuous EDF+D file, which fedwear does not read. "
                "Split it into continuous files, as EDFbrowser does."
            )
        names = tuple(_name(signal.label, signal.physical_dimension) for signal in edf.signals)
        timebase = Timebase.of_device()
        try:
            start = datetime.combine(edf.startdate, edf.starttime, UTC)
            timebase.starts.append((0, round(start.timestamp() * SECOND)))
        except ValueError:  # Its date was removed to protect the patient.
            timebase = Timebase()
    if not (feeds := find_feeds(names, candidate)):
        raise InputError(
            f"{file}: none of its signals {[name[:40] for name in names[:8]]} is a known sensor. "
            "Label them as columns are, such as 'Accelerometer X'."
        )
    units = {quantity: feed.unit for quantity, feed in feeds.items()}
    source = SensorFile(file, "EDF", units, partial(_read, file, feeds, timebase), timebase)
    return replace(source, names=names)


def _name(label: str, unit: str) -> str:
    """EDF+ may put a signal's type before its name, as in "Temp wrist"."""
    words = re.split(r"[\s_]+", label.strip())
    spellings = [label, words[0] + words[-1], words[0]]
    name = next((spelling for spelling in spellings if recognise(spelling)), label)
    return f"{name} ({unit.strip()})" if unit.strip() else name


def _read(
    file: File, feeds: Mapping[Quantity, Feed], timebase: Timebase, query: Query
) -> Iterator[SampleBlock]:
    with _on_disk(file) as path, _explained(file):
        edf = _load(path)
        for quantity in query.quantities:
            columns = feeds[quantity].columns
            rate, *others = {edf.signals[column].sampling_frequency for column in columns}
            if others:
                raise InputError(f"{file}: the axes of {quantity} differ in rate. Resample them.")
            rows = round(edf.duration * rate)
            size = 2048 if query.glance else _BLOCK_SAMPLES
            for first in range(0, min(rows, size) if query.glance else rows, size):
                ticks = np.arange(first, min(first + size, rows))
                times = np.rint(ticks * (SECOND / rate))
                values = _slice(path, columns, first / rate, (ticks[-1] + 1) / rate)
                yield SampleBlock(
                    timebase.dated(times) if timebase.starts else times, {quantity: values}
                )


def _slice(path: Path, columns: Sequence[int], start: float, stop: float) -> Any:
    """The file is mapped anew each time, since mapped pages count as the process's memory."""
    signals = _load(path).signals
    return np.stack([signals[column].get_data_slice(start, stop) for column in columns], axis=1)


def _load(path: Path) -> Any:
    import edfio

    with warnings.catch_warnings(action="ignore"):  # It warns of a last record that is cut short.
        return edfio.read_edf(path, header_encoding="latin-1")


@contextmanager
def _on_disk(file: File) -> Iterator[Path]:
    with ExitStack() as stack:
        path = file.path
        if file.members or file.has_suffix(".gz"):
            path = Path(stack.enter_context(TemporaryDirectory(dir=cache_folder())), "unpacked")
            with path.open("wb") as unpacked:
                unpacked.writelines(file.blocks(1 << 20))
        yield path


@contextmanager
def _explained(file: File) -> Iterator[None]:
    try:
        yield
    except (ValueError, ArithmeticError, LookupError, OSError, UnboundLocalError) as error:
        raise InputError(
            f"{file}: it is not valid EDF ({cause(error)}). Export it again."
        ) from None


EDF = Format(_open, (".edf",))
