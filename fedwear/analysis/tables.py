"""Tables that are made piece by piece, and written as CSV, Parquet or a data frame."""

import csv
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from math import isnan
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, TextIO, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fedwear.analysis.sources import NamedRecording
from fedwear.analysis.times import Times
from fedwear_client.recordings.windows import Windows
from fedwear_common.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

Column: TypeAlias = NDArray[Any] | Times
Table: TypeAlias = Mapping[str, Column]
_CELLS_AT_ONCE = 200_000


@dataclass(frozen=True)
class Piece:
    """Some rows of one recording. Their time and names go between `before` and `after`."""

    recording: NamedRecording
    times: Times | None
    before: Table
    after: Table


def window_times(windows: Windows, rate: float, zone: str | None) -> Times | None:
    """Returns the time at which each window starts, or None if its recording has no dates."""
    offset = (windows.first - windows.prepared.stretches.first[windows.stretch]) / rate
    return Times.of(windows.prepared, windows.stretch, offset, zone)


def joined(pieces: Iterable[Piece]) -> Iterator[Table]:
    """Yields tables with the same columns.

    They have `time` if any recording has dates, and `subject` and `recording` if there are several
    recordings or a folder of them. Pieces are held back only until both are known.
    """
    pieces, held, dated, named = iter(pieces), list[Piece](), False, False
    for piece in pieces:
        held.append(piece)
        dated |= piece.times is not None
        named |= piece.recording.listed or piece.recording is not held[0].recording
        if dated and named:
            break
    for piece in chain(held, pieces):
        count, table = len(next(iter(piece.before.values()))), dict(piece.before)
        if dated:
            table["time"] = np.full(count, "", object) if piece.times is None else piece.times
        if named:
            table["subject"] = np.full(count, piece.recording.subject, object)
            table["recording"] = np.full(count, piece.recording.name, object)
        yield table | dict(piece.after)


def to_frame(tables: Iterable[Table]) -> "pd.DataFrame":
    """Empty text becomes a missing value."""
    import pandas as pd

    def series(column: Column) -> Any:
        if isinstance(column, Times):
            return column.index()
        if column.dtype.kind in "OU":
            return pd.array(np.where(column == "", np.array(None), column), "str")
        return column

    frames = [pd.DataFrame({name: series(c) for name, c in table.items()}) for table in tables]
    return pd.concat(frames, ignore_index=True)


def write_csv(tables: Iterable[Table], out: TextIO, *, exact: bool = False) -> None:
    """Unless `exact`, numbers are rounded to three places, or to three digits if small."""
    writer = csv.writer(out, lineterminator="\n")
    for index, table in enumerate(tables):
        if index == 0:
            writer.writerow(map(_text, table))
        step = max(_CELLS_AT_ONCE // len(table), 1)
        for first in range(0, len(next(iter(table.values()))), step):
            cells = (_cells(column[first : first + step], exact) for column in table.values())
            writer.writerows(zip(*cells, strict=True))


def write_file(tables: Iterable[Table], path: Path, *, exact: bool = False) -> None:
    """Writes Parquet if the name ends in `.parquet`, and else CSV. The file appears whole."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: it is not a file. Name a file to write.")
    try:
        with TemporaryDirectory(dir=path.parent, prefix=".") as folder:
            draft = Path(folder, "draft")
            if path.suffix.lower() == ".parquet":
                _write_parquet(tables, draft)
            else:
                with draft.open("w", encoding="utf-8", newline="") as file:
                    write_csv(tables, file, exact=exact)
            draft.replace(path)
    except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"{path}: {error.strerror}. Name another file to write.") from None


def _write_parquet(tables: Iterable[Table], path: Path) -> None:
    """Times are stored in UTC, or as they are if their zone is unknown."""
    import pyarrow as pa
    import pyarrow.parquet

    def array(column: Column) -> Any:
        if isinstance(column, Times):
            kind = pa.timestamp("us", "UTC" if column.zone else None)
            return pa.array(np.rint(column.unix * 1e6).astype(np.int64), kind)
        if column.dtype.kind in "OU":
            return pa.array(column, pa.string(), mask=column == "")
        return pa.array(column, from_pandas=True)

    converted = (pa.table({name: array(c) for name, c in table.items()}) for table in tables)
    first = next(converted)
    with pyarrow.parquet.ParquetWriter(path, first.schema) as writer:
        for table in chain([first], converted):
            writer.write_table(table.cast(first.schema))


def _cells(column: Column, exact: bool) -> Iterable[object]:
    if isinstance(column, Times):
        return column.text()
    if column.dtype.kind != "f":
        return map(_text, column.tolist())
    if exact:
        return list(np.where(np.isnan(column), "", column.astype(str)).tolist())
    return map(_rounded, column.tolist())


def _text(text: str) -> str:
    """A spreadsheet would run a name that starts like a formula."""
    return f"'{text}" if text.startswith(tuple("=+-@\t\r")) else text


def _rounded(value: float) -> float | str:
    if abs(value) < 0.1:  # A score may be on a small scale.
        return float(f"{value:.3g}")
    return "" if isnan(value) else round(value, 3)
