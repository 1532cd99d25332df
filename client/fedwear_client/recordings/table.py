"""A file as blocks of columns, so that none is ever held whole. Delimited text is read here."""

import csv
import io
import re
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any, Protocol, TypeVar

import pyarrow as pa
import pyarrow.csv

from fedwear_client.recordings.cells import MISSING, Block, Cells, TextRow, block_of, is_number
from fedwear_client.recordings.columns import recognise, unit_of, without_unit
from fedwear_client.recordings.files import File
from fedwear_client.recordings.parquet import Parquet
from fedwear_client.recordings.problems import ProblemList, fault
from fedwear_common.errors import InputError

MAX_LINE_BYTES = 1 << 16
MAX_TITLE_LINES = 100
_BLOCK_BYTES = 1 << 21
_THREADS = 4

T = TypeVar("T")


class FileTable(Protocol):
    @property
    def file(self) -> File: ...

    @property
    def names(self) -> TextRow:
        """Empty where there is no header."""

    @property
    def title(self) -> str:
        """Whatever stands above the header."""

    @property
    def head(self) -> tuple[TextRow, ...]:
        """The first rows of data, as text."""

    def blocks(
        self,
        numeric: Collection[int],
        text: Collection[int],
        *,
        glance: bool = False,
        only: Mapping[int, int] | None = None,
        forgiven: ProblemList | None = None,
    ) -> Iterator[Block]:
        """Yields the given columns alone.

        Args:
            glance: Whether the first few rows are enough.
            only: The numbers of the blocks to read, each with the number of its first row.
            forgiven: Where to note a bad row or cell, which is then missing. None refuses them.
        """


def open_table(
    file: File, knows: Callable[[str], object], rename: Callable[[str], str] = str
) -> FileTable:
    """Its header is the early row in which `knows` recognises the most names, once renamed."""
    if file.has_suffix(".parquet"):
        return Parquet.open(file, rename)
    with closing(_whole_lines(file, MAX_LINE_BYTES)) as blocks:
        raw = next(blocks, b"").splitlines(keepends=True)[: MAX_TITLE_LINES + 20]
    lines = [_decode(file, line) for line in raw]
    filled = [line for line in lines if line.strip()][-20:]
    # Decimal commas make the comma look like a delimiter too, so it comes last.
    splits = (d for d in "\t;|" if 2 * sum(len(_split(s, d)) > 1 for s in filled) > len(filled))
    delimiter = next(splits, ",")
    rows = [_split(line, delimiter) for line in lines]
    scores, run = [], 0
    for row in rows[:MAX_TITLE_LINES]:
        run = run + 1 if _is_data(row) else 0
        scores.append(0 if run else sum(bool(knows(rename(cell))) for cell in row))
        if run > 20 and any(scores):  # No header comes after that many rows of data.
            break
    names: TextRow = ()
    if any(scores):
        top = scores.index(max(scores))
        names, first = tuple(map(rename, rows[top])), top + 1
        if first < len(rows) and (joined := _with_units(names, rows[first])):
            names, first = joined, first + 1
    else:
        top = first = next((i for i, row in enumerate(rows) if _is_data(row)), len(rows))
    head = tuple(row for row in rows[first:] if any(row))
    title = "".join(line.rstrip("\r\n") + "\n" for line in lines[:top])
    return DelimitedText(
        file, names, head, title, delimiter, sum(map(len, raw[:first])), delimiter != ","
    )


def head_cells(table: FileTable, column: int, rows: int | None = None) -> Cells:
    """Returns the first rows of one column."""
    texts = [row[column] if column < len(row) else "" for row in table.head[:rows]]
    name = table.names[column] if column < len(table.names) else str(column + 1)
    return Cells(pa.array(texts, pa.string()), table.file, name, decimal_commas=True)


@dataclass(frozen=True)
class DelimitedText:
    file: File
    names: TextRow
    head: tuple[TextRow, ...]
    title: str
    delimiter: str
    offset: int
    decimal_commas: bool

    def without_first(self, rows: int) -> "DelimitedText":
        """Drops the first rows of numbers, in formats where those describe the rest."""
        with closing(_whole_lines(self.file, MAX_LINE_BYTES)) as blocks:
            lines = next(blocks)[self.offset :].splitlines(keepends=True)
        filled = (i for i, line in enumerate(lines) if line.strip(b" \t\r\n,;"))
        skipped = lines[: next(islice(filled, rows, None), len(lines))]
        return replace(self, head=self.head[rows:], offset=self.offset + sum(map(len, skipped)))

    def blocks(
        self,
        numeric: Collection[int],
        text: Collection[int],
        *,
        glance: bool = False,
        only: Mapping[int, int] | None = None,
        forgiven: ProblemList | None = None,
    ) -> Iterator[Block]:
        wanted = sorted({*numeric, *text})
        width = max(len(self.head[0]) if self.head else 0, wanted[-1] + 1)
        commas = self.decimal_commas
        cells = (row[i] for row in self.head for i in numeric if i < len(row))
        converting = pa.csv.ConvertOptions(
            include_columns=[str(i) for i in wanted],
            column_types={str(i): pa.string() if i in text else pa.float64() for i in wanted},
            null_values=MISSING,
            decimal_point="," if commas and any("," in cell for cell in cells) else ".",
        )
        parsing = pa.csv.ParseOptions(delimiter=self.delimiter, newlines_in_values=True)
        reading = pa.csv.ReadOptions(
            column_names=[str(i) for i in range(width)],
            block_size=2 * _BLOCK_BYTES,
            use_threads=False,
        )

        def parse(block: bytes) -> list[Any] | None:
            try:
                parsed = pa.csv.read_csv(pa.py_buffer(block), reading, parsing, converting)
            except pa.ArrowInvalid:
                return None
            return [column.combine_chunks() for column in parsed.columns]

        row = 1
        size = MAX_LINE_BYTES if glance and only is None else _BLOCK_BYTES
        with closing(_whole_lines(self.file, size)) as blocks:
            data: Iterable[bytes] = chain([next(blocks)[self.offset :]], blocks)
            if only is not None:
                data = (
                    b for n, b in enumerate(islice(data, max(only, default=-1) + 1)) if n in only
                )
            firsts = iter(sorted((only or {}).values()))
            for block, tidy in _ahead(parse, islice(data, 2 if only else 1) if glance else data):
                row = next(firsts, row)
                arrays = tidy or self._parse_untidy(
                    block, wanted, max(width, len(self.names)), row, forgiven
                )
                columns = dict(zip(wanted, arrays, strict=True))
                yield block_of(
                    columns, self.file, self.names, row, decimal_commas=commas, forgiven=forgiven
                )
                row += len(arrays[0])

    def _parse_untidy(
        self, block: bytes, wanted: list[int], width: int, row: int, forgiven: ProblemList | None
    ) -> list[Any]:
        """The slow way, for a block with ragged rows, repeated headers or text among numbers."""
        lines = io.StringIO(_decode(self.file, block), newline="")
        kept: list[list[str]] = []
        try:
            for cells in csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True):
                if any(map(str.strip, cells[width:])):
                    error = InputError(
                        f"{self.file}: data row {row + len(kept)} has {len(cells)} fields, not "
                        f"{width}. Correct it; decimal commas need semicolons between the fields."
                    )
                    fault(error, forgiven)
                    cells = [""] * max(width, 2)
                remark = len(cells) < 2 and re.fullmatch(r"\s*|(# |```).*", "".join(cells))
                if not remark and tuple(map(str.strip, cells)) != self.names:
                    kept.append([cells[i] if i < len(cells) else "" for i in wanted])
        except csv.Error as error:
            raise InputError(f"{self.file}: {error}. Look for an unclosed quote.") from None
        return [pa.array([cells[i] for cells in kept], pa.string()) for i in range(len(wanted))]


def _ahead(parse: Callable[[bytes], T], blocks: Iterable[bytes]) -> Iterator[tuple[bytes, T]]:
    """Parsing is most of the work and frees the interpreter, so a few blocks run side by side."""
    blocks = iter(blocks)
    if len(start := list(islice(blocks, 2))) < 2:
        yield from ((block, parse(block)) for block in start)
        return
    pending: deque[tuple[bytes, Future[T]]] = deque()
    with ThreadPoolExecutor(_THREADS) as pool:
        for block in chain(start, blocks):
            pending.append((block, pool.submit(parse, block)))
            if len(pending) > _THREADS:
                oldest, parsed = pending.popleft()
                yield oldest, parsed.result()
        yield from ((block, parsed.result()) for block, parsed in pending)


def _whole_lines(file: File, size: int) -> Generator[bytes, None, None]:
    rest = b""
    for block in file.blocks(size):
        # Only the last block is short, and only its last line may lack an end.
        end = max(block.rfind(b"\n"), block.rfind(b"\r")) + 1 if len(block) == size else len(block)
        if not end or len(block) - end > MAX_LINE_BYTES:
            raise InputError(
                f"{file}: a line is longer than {MAX_LINE_BYTES >> 10} KiB. "
                "Save it as CSV with one sample a line."
            )
        yield b"".join((rest, memoryview(block)[:end]))
        rest = block[end:]
    if rest:
        yield rest


def _decode(file: File, raw: bytes) -> str:
    try:
        return raw.decode().removeprefix("\ufeff")
    except UnicodeDecodeError:
        raise InputError(f"{file}: it is not UTF-8 text. Save it as CSV in UTF-8.") from None


def _split(line: str, delimiter: str) -> TextRow:
    line = line.rstrip("\r\n")
    if line and '"' not in line:
        return tuple(map(str.strip, line.split(delimiter)))
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return tuple(map(str.strip, cells))


def _with_units(names: TextRow, row: TextRow) -> TextRow | None:
    """The names with their units, if that is what the row below them holds."""
    if len(row) != len(names) or any(_is_data((cell,)) for cell in row):
        return None
    pairs = list(zip(names, row, strict=True))
    if set(row) <= {"", "-"}:
        return names
    if not any((c := recognise(name)) and unit_of(c.quantity, cell) for name, cell in pairs):
        return None
    return tuple(f"{n} ({unit})" if unit and n == without_unit(n) else n for n, unit in pairs)


def _is_data(row: TextRow) -> bool:
    """Starts with a number or a time, as no header does."""
    return bool(row) and (is_number(row[0]) or bool(re.match(r"[\d./T -]*\d:\d\d", row[0])))
