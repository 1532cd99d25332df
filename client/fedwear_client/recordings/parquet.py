"""Parquet as a `FileTable`."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from fedwear_client.recordings.cells import Block, TextRow, block_of
from fedwear_client.recordings.files import File
from fedwear_client.recordings.problems import ProblemList
from fedwear_common.errors import InputError
from fedwear_common.stored import cause

MAX_CELL_BYTES = 1 << 10
_MOST_PARTS = 250_000  # Columns, or row groups.


@dataclass(frozen=True)
class Parquet:
    file: File
    names: TextRow
    head: tuple[TextRow, ...]
    stored_names: TextRow
    title: str = ""

    @classmethod
    def open(cls, file: File, rename: Callable[[str], str]) -> Self:
        with _opened(file) as parquet:
            names, batch = parquet.schema_arrow.names, next(parquet.iter_batches(8), None)
            columns = [map(_glimpse, column) for column in batch.columns] if batch else []
            return cls(
                file, tuple(map(rename, names)), tuple(zip(*columns, strict=True)), tuple(names)
            )

    def blocks(
        self,
        numeric: Collection[int],
        text: Collection[int],
        *,
        glance: bool = False,
        only: Mapping[int, int] | None = None,
        forgiven: ProblemList | None = None,
    ) -> Iterator[Block]:
        wanted, row = {*numeric, *text}, 1
        with _opened(self.file) as parquet:
            names = [self.stored_names[i] for i in wanted]
            size = 1024 if glance and only is None else 1 << 16
            numbered = enumerate(parquet.iter_batches(size, columns=names))
            batches = ((n, batch) for n, batch in numbered if only is None or n in only)
            for number, batch in islice(batches, (2 if only else 1) if glance else None):
                row = only[number] if only else row
                arrays = {i: self._spelled_out(batch, self.stored_names[i]) for i in wanted}
                yield block_of(arrays, self.file, self.names, row, forgiven=forgiven)
                row += len(batch)

    def _spelled_out(self, batch: Any, name: str) -> Any:
        column = batch.column(name)
        if pa.types.is_nested(column.type):
            raise InputError(f"{self.file}: its column {name!r} is nested. Save one value a cell.")
        if not pa.types.is_dictionary(column.type):
            return column
        if (pc.max(pc.binary_length(column.dictionary)).as_py() or 0) > MAX_CELL_BYTES:
            raise InputError(
                f"{self.file}: its column {name!r} has a text of over {MAX_CELL_BYTES} bytes. "
                "Save one value a cell."
            )
        texts = column.dictionary_decode()
        texts.validate(full=True)
        return texts


def _glimpse(cell: Any) -> str:
    return "" if pa.types.is_nested(cell.type) else str(cell.as_py())[:MAX_CELL_BYTES]


def _unpacked_bytes(facts: Any) -> int:
    """A run of one value is stored as its length, so the number of values counts too."""
    widths = [max(column.length or 0, 4) for column in facts.schema]
    groups = map(facts.row_group, range(facts.num_row_groups))
    chunks = ((group.column(i), width) for group in groups for i, width in enumerate(widths))
    return sum(max(c.total_uncompressed_size, c.num_values * width) for c, width in chunks)


@contextmanager
def _opened(file: File) -> Iterator[Any]:
    """Text stays coded, since one long text can stand for that of every row."""
    with file.open() as handle:
        try:
            facts = pa.parquet.ParquetFile(handle, thrift_container_size_limit=_MOST_PARTS).metadata
            file.limit(_unpacked_bytes(facts))
            texts = [column.path for column in facts.schema if column.physical_type == "BYTE_ARRAY"]
            yield pa.parquet.ParquetFile(
                handle, metadata=facts, read_dictionary=texts, pre_buffer=False, buffer_size=1 << 20
            )
        except (pa.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
            raise InputError(
                f"{file}: it is not valid Parquet ({cause(error)}). Save it again."
            ) from None
