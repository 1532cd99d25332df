"""Tables that name the person or the device of each row."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from fedwear_client.recordings.cells import Block, tidy
from fedwear_client.recordings.columns import recognise, without_unit
from fedwear_client.recordings.file_names import mentions
from fedwear_client.recordings.files import File, stem
from fedwear_client.recordings.table import MAX_LINE_BYTES, MAX_TITLE_LINES, FileTable, open_table
from fedwear_common.arrays import Floats
from fedwear_common.errors import InputError
from fedwear_common.record import Record
from fedwear_common.signals.reading_options import ReadingOptions
from fedwear_common.signals.units import plain
from fedwear_common.storage import cache_folder, write_atomically

MOST_PEOPLE = 100_000
_PERSON_WORDS = "sub|subj|subject|participant|user|person|patient|volunteer|wearer|pid"
PERSON_COLUMN = rf"({_PERSON_WORDS})(id|name|no|nr|number|code)?"
_DEVICE_COLUMN = r"device(id|name|type)?|(sensor|body)?(position|placement)|sensor(id|location)"


class PeopleIndex(Record):
    """Each person's name, with the blocks that hold their rows and the row at which each starts."""

    names: dict[str, str]
    blocks: dict[str, tuple[tuple[int, int], ...]]


def match_key(name: str) -> str:
    """Returns a name without case or leading zeros, which spreadsheets change."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", stem(tidy(name)).casefold().replace("\\", "/"))


def people_in(file: File) -> dict[str, str]:
    """Returns the people that a table's subject column names, by `match_key`.

    A table that cannot be read names nobody. Loading it reports the fault.
    """
    if file.is_table:
        with suppress(InputError):
            if _may_name_people(file):
                return _index(file, file.identity()).names
    return {}


def _may_name_people(file: File) -> bool:
    if file.has_suffix(".parquet"):
        return True
    with closing(file.blocks(MAX_LINE_BYTES)) as blocks:
        start = b"".join(next(blocks, b"").split(b"\n", MAX_TITLE_LINES)[:MAX_TITLE_LINES]).lower()
    return any(word.encode() in start for word in _PERSON_WORDS.split("|"))


@lru_cache(maxsize=256)
def _index(file: File, identity: tuple[object, ...]) -> PeopleIndex:
    """It is kept on disk, since each worker of a simulation lists the same files."""
    table = open_table(file, recognise)
    if (column := _column(table.names, PERSON_COLUMN)) is None:
        return PeopleIndex(names={}, blocks={})
    path = cache_folder() / "prepared" / hashlib.sha256(ascii(identity).encode()).hexdigest()
    with suppress(OSError, ValueError):
        return PeopleIndex.unpack(path.read_bytes())
    names: dict[str, str] = {}
    blocks: dict[str, dict[int, int]] = {}
    rows: Counter[str] = Counter()
    for number, block in enumerate(table.blocks((), [column])):
        found, codes = block[column].names()
        for name, count in zip(found, np.bincount(codes, minlength=len(found)), strict=True):
            if name in ("", table.names[column]):  # Files that were joined repeat their header.
                continue
            names.setdefault(key := match_key(name), name)
            rows[key] += count
            blocks.setdefault(key, {})[number] = block[column].row
        if len(names) > MOST_PEOPLE:
            raise InputError(f"{file}: it names over {MOST_PEOPLE:,} people. Split it.")
    # A single row, such as a spreadsheet's total, is nobody's recording.
    names = {key: name for key, name in names.items() if rows[key] > 1}
    index = PeopleIndex(names=names, blocks={k: tuple(own.items()) for k, own in blocks.items()})
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, exist_ok=True)
        write_atomically(path, index.pack())
    return index


def _column(names: Sequence[str], pattern: str) -> int | None:
    found = (i for i, name in enumerate(names) if re.fullmatch(pattern, plain(without_unit(name))))
    return next(found, None)


class RowFilter:
    """Keeps the rows of a table that are one person's and, if one is chosen, one device's."""

    def __init__(self, table: FileTable, options: ReadingOptions) -> None:
        self._file, self._choice = table.file, options.device
        self._person = _column(table.names, PERSON_COLUMN)
        self._device = _column(table.names, _DEVICE_COLUMN)
        self._people: set[str] = set()
        self._spans: dict[str, tuple[float, float]] = {}
        self.columns = [each for each in (self._person, self._device) if each is not None]
        self.blocks: dict[int, int] | None = None
        if (person := table.file.person) is not None:
            self.blocks = dict(_index(table.file, table.file.identity()).blocks.get(person, ()))
        if self._choice and mentions("/".join(table.file.parts), self._choice):
            self._choice = None

    def rows(self, block: Block, dropped: Counter[str]) -> NDArray[np.bool_] | None:
        """Returns which rows of a block to keep, or None for all."""
        kept = None
        if self._person is not None:
            names, codes = block[self._person].names()
            keys = np.array([match_key(name) for name in names], object)
            if self._file.person is not None:
                kept = np.asarray(keys == self._file.person)[codes]
                dropped["rows of no subject"] += int(np.count_nonzero((keys == "")[codes]))
            elif len(people := self._people | {*keys} - {""}) > 1:
                raise InputError(
                    f"{self._file}: it holds several people, such as {sorted(people)[:2]}. "
                    "Unpack it into the study's folder, or save one file for each person."
                )
            else:
                self._people = people
        if self._device is not None and self._choice:
            names, codes = block[self._device].names()
            chosen = np.array([mentions(name, self._choice) for name in names], bool)
            kept = chosen[codes] if kept is None else kept & chosen[codes]
        return kept

    def note(self, block: Block, kept: NDArray[np.bool_] | slice, times: Floats) -> None:
        """Notes when each device ran."""
        if self._device is None:
            return
        names, codes = block[self._device].names()
        timed = np.isfinite(times)
        codes, first, last = codes[kept][timed], *np.full((2, len(names)), [[np.inf], [-np.inf]])
        np.minimum.at(first, codes, times[timed])
        np.maximum.at(last, codes, times[timed])
        for name, low, high in zip(names, first, last, strict=True):
            if name and low <= high:
                before = self._spans.get(name, (low, high))
                self._spans[name] = min(before[0], low), max(before[1], high)

    def require_one_device(self) -> None:
        spans = sorted((span, name) for name, span in self._spans.items())
        for (before, one), (after, other) in pairwise(spans):
            if after[0] < before[1]:
                raise InputError(
                    f"{self._file}: its rows are of two devices at the same time, {one[:40]!r} and "
                    f"{other[:40]!r}. {how_to_choose(one[:40])}"
                )


def how_to_choose(example: str) -> str:
    return (
        f"Choose one with --device {example!r} (in a study, --set data.device={example!r}): "
        "any word of its name will do."
    )
