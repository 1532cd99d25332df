"""What a file format gives the reader. A plug-in in `fedwear.formats` names a `Format`."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedwear_client.recordings.cells import TextRow
from fedwear_client.recordings.columns import Quantity, recognise
from fedwear_client.recordings.files import File
from fedwear_client.recordings.problems import ProblemList
from fedwear_client.recordings.table import FileTable, open_table
from fedwear_client.recordings.targets import LabelCoder
from fedwear_client.recordings.zones import Timebase
from fedwear_common.arrays import Floats
from fedwear_common.signals.reading_options import ReadingOptions
from fedwear_common.signals.units import PhysicalUnit


@dataclass(frozen=True)
class SampleBlock:
    """A block of a file's rows, small enough to hold in memory.

    Attributes:
        times: (rows,) microseconds on the file's clock, since 1970 if it has dates.
        values: By sensor, (rows, channels) in the file's unit. NaN is a missing value.
        labels: By target, (rows,) as its `LabelCoder` gives them.
        timed_rows: If only some rows have a time, those rows, ascending from row 0. The rows
            between them are evenly spaced, and no value may be missing.
    """

    times: Floats
    values: Mapping[Quantity, NDArray[np.floating[Any]]]
    labels: Mapping[str, Floats] = field(default_factory=dict)
    timed_rows: NDArray[np.int64] | None = None


@dataclass(frozen=True)
class Query:
    """What to read of a file. A format may give more, and counts in `dropped` what it leaves out.

    With `glance`, the first few seconds are enough. With a list of `forgiven` faults, no value or
    label may raise: it is noted there, and is missing.
    """

    quantities: Collection[Quantity]
    coders: Sequence[LabelCoder] = ()
    glance: bool = False
    dropped: Counter[str] = field(default_factory=Counter)
    forgiven: ProblemList | None = None


@dataclass(frozen=True)
class SensorFile:
    """A file whose format is known.

    Attributes:
        format: The name that `data check` shows.
        units: For each sensor that the file holds, its unit, or None if that has to be guessed.
        read: Yields the file's rows, block by block.
        timebase: What its times mean.
        android: Whether acceleration has Android's sign, the opposite of fedwear's. None if nothing
            tells, and then it is left as recorded.
        names: The header, if it has one. One person's files with the same header share their units.
        candidates: By sensor, a unit of this format's own that a guess may choose too.
    """

    file: File
    format: str
    units: Mapping[Quantity, PhysicalUnit | None]
    read: Callable[[Query], Iterator[SampleBlock]]
    timebase: Timebase = field(default_factory=Timebase)
    android: bool | None = None
    names: TextRow = ()
    candidates: Mapping[Quantity, PhysicalUnit] = field(default_factory=dict)


@dataclass(frozen=True)
class Candidate:
    """A file that is offered to each format in turn.

    Attributes:
        siblings: The files of the same recording, such as an export's notes.
        wanted: The sensors that will be read. A fault in another's columns must do no harm.
    """

    file: File
    siblings: Sequence[File]
    wanted: Collection[Quantity]
    options: ReadingOptions

    @cached_property
    def table(self) -> FileTable:
        """The file as delimited text or Parquet."""
        return open_table(self.file, recognise)

    @property
    def is_empty(self) -> bool:
        """Whether it is a table with a header and no rows, as a sensor that was off leaves."""
        return not self.table.head and bool(self.table.names or not self.table.title.strip())


@dataclass(frozen=True)
class Format:
    """A kind of file.

    Attributes:
        open: Returns None unless the file shows that it is of this format, and raises InputError
            if it is but cannot be used.
        suffixes: Lower-case endings, such as ".cwa". With none, it is offered each table.
        signature: The bytes that its files start with, if other programs use the same suffix.
    """

    open: Callable[[Candidate], SensorFile | None]
    suffixes: tuple[str, ...] = ()
    signature: bytes = b""
