"""A column of a table read as numbers, times or names, or refused with the cell at fault."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedwear_client.recordings.files import File
from fedwear_client.recordings.problems import ProblemList, fault
from fedwear_common.arrays import Floats
from fedwear_common.errors import InputError

TextRow = tuple[str, ...]

_BLANK = ["", "-", "nan", "na", "n/a", "null", "<na>", "nat"]
_ERRORS = ["#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"]
MISSING = sorted({"NaN", *(case(s) for s in _BLANK + _ERRORS for case in (str.lower, str.upper))})

_NUMBER = r"[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|inf(inity)?)"
_TIME_OF_DAY = r"\d\d?:\d\d:\d\d([.,:]\d+)?"
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NAMED_MONTHS = (
    (r"^([A-Za-z]{3,9})\.? (\d\d?),? (\d{4}),?", r"\2 \1 \3"),
    *(
        (rf"(?i)^(\d\d?)\.?[ -]{name}[a-z]*\.?[ -](\d{{4}})", rf"\2-{number}-\1")
        for number, name in enumerate(_MONTHS, 1)
    ),
)
# Each rewrites one usual spelling towards ISO 8601. 01/02/2024 has two readings, so it has no rule.
_ORDERS = {
    first: (
        (r"^(\d\d?[/.-]\d\d?[/.-])(\d\d[ T])", r"\120\2"),
        (r"^(\d\d?)[/.-](\d\d?)[/.-](\d{4})", r"\3-\2-\1" if first else r"\3-\1-\2"),
    )
    for first in (True, False)
}
_ZONE = r"(?i)\d ?(z|utc|gmt|(?:utc|gmt)? ?(?P<offset>[-+]\d\d(?::?\d\d)?))( ?\[[^\]]*\])?$"
_CLOCK_TIME = r"\d:\d\d"
_HALF_DAY = r"(?i) ?([ap])\.?m\b\.?"
_TWELVE_HOURS = {
    12: r"(?i)(^|[ T])(0?[1-9]|1[01]):[\d:.,]+ ?p\.?m\b",
    -12: r"(?i)(^|[ T])12:[\d:.,]+ ?a\.?m\b",
}
_RESPELLINGS = (
    (r" ?\[[^\]]*\]$", ""),
    (_HALF_DAY, ""),
    (r" ?(?:UTC|GMT) ?([-+]\d)", r"\1"),
    (rf"^({_TIME_OF_DAY})$", r"1970-01-01 \1"),
    (r"^(\d{4})[/.](\d\d?)[/.](\d\d?)", r"\1-\2-\3"),
    (r"^(\d\d?)\.(\d\d?)\.(\d{4})", r"\3-\2-\1"),
    (r"^(1[3-9]|[23]\d)[/-](\d\d?)[/-](\d{4})", r"\3-\2-\1"),
    (r"^(\d\d?)[/-](1[3-9]|[23]\d)[/-](\d{4})", r"\3-\1-\2"),
    (r"^(\d{4})-(\d-)", r"\1-0\2"),
    (r"^(\d{4}-\d\d)-(\d\b)", r"\1-0\2"),
    (r"[ T](\d:)", r" 0\1"),
    (r"(\d\d:\d\d:\d\d)[,:](\d+)", r"\1.\2"),
    (r" ?(UTC|GMT)$", "Z"),
    (r" ([-+]\d\d:?\d\d)$", r"\1"),
    (r"^([^ T]+[ T][\d:.]+)$", r"\1Z"),
    (r"^([\d-]{10})$", r"\1T00:00Z"),
)


def is_number(text: str) -> bool:
    return re.fullmatch(_NUMBER, text.replace(",", ".").lower(), re.ASCII) is not None


def is_time_of_day(text: str) -> bool:
    return re.fullmatch(_TIME_OF_DAY, text) is not None


def parse_offset(text: str) -> float | None:
    """Returns a UTC offset in microseconds, from `GMT +01:00`, `-0700`, `02:00:00` or `GMT+1`."""
    match = re.fullmatch(r"(?i)\s*(?:gmt|utc)?\s*([-+]?)\s*(\d\d?):?(\d\d)?(?::\d\d)?\s*", text)
    if not match or int(match[2]) > 14:
        return None
    return (-6e7 if match[1] == "-" else 6e7) * (60 * int(match[2]) + int(match[3] or 0))


def tidy(text: str) -> str:
    """Returns a name as it looks: one Unicode form, single spaces, no terminal codes, 3 for 3.0."""
    spaced = " ".join(re.sub(r"\x1b\[[0-9;]*m", "", text).split())
    shown = "".join(c for c in spaced if unicodedata.category(c) not in ("Cc", "Cs"))
    return re.sub(r"^(\d+)\.0+$", r"\1", unicodedata.normalize("NFC", shown).strip())


@dataclass(frozen=True)
class Cells:
    """An Arrow array, with its place. `row` counts data rows from 1.

    With a list of `forgiven` faults, a cell that cannot be read is noted there and is missing.
    """

    array: Any
    file: File
    column: str
    row: int = 1
    decimal_commas: bool = False
    forgiven: ProblemList | None = None

    def __len__(self) -> int:
        return len(self.array)

    def only(self, rows: NDArray[np.bool_]) -> Self:
        """The other rows become missing, so that each keeps its number."""
        return replace(self, array=pc.if_else(rows, self.array, None))

    def numbers(self) -> Floats:
        """NaN where a value is missing."""
        array = self.array
        if not (pa.types.is_floating(array.type) or pa.types.is_integer(array.type)):
            array = pc.replace_substring(self._text(), "\N{MINUS SIGN}", "-")
            if self.decimal_commas:
                array = pc.replace_substring(array, ",", ".")
            valid = pc.match_substring_regex(array, f"^{_NUMBER}$", ignore_case=True)
            if (wrong := pc.index(valid, False).as_py()) >= 0:
                self.fault(wrong, "is not a number. Correct it or leave it empty")
                array = pc.if_else(valid, array, None)
        return _floats(array)

    def instants(self, day_first: bool | None = None) -> Floats:
        """Returns whole microseconds since 1970, in which a time without a zone counts as UTC.

        Args:
            day_first: The order of a date such as 3/4/2024, which is refused if that is not known.
        """
        array = self.array
        if pa.types.is_duration(array.type):
            return _floats(array.cast(pa.duration("us"), safe=False).cast(pa.int64()))
        if not pa.types.is_timestamp(array.type):
            return self._parsed(day_first)
        return _microseconds(array)

    def zoned(self) -> NDArray[np.bool_]:
        """Returns which times state their zone."""
        if pa.types.is_timestamp(self.array.type):
            return np.full(len(self), self.array.type.tz is not None)
        text = self._text().fill_null("")
        found = (pc.match_substring_regex(text, pattern) for pattern in (_CLOCK_TIME, _ZONE))
        return np.asarray(pc.and_(*found).to_numpy(zero_copy_only=False))

    def offset_changes(self, timed: NDArray[np.bool_]) -> list[tuple[int, float]]:
        """The first `timed` row, if it states a UTC offset, and the row from which another holds.

        Offsets are in microseconds. A block of rows is too short for more changes than one.
        """
        rows = np.flatnonzero(timed)
        if not len(rows) or (first := self._offset(rows[0])) is None:
            return []
        changes = [(int(rows[0]), first)]
        if (last := self._offset(rows[-1])) not in (first, None):
            row = rows[bisect_left(rows, True, key=lambda row: self._offset(row) == last)]
            changes.append((int(row), last or 0))
        return changes

    def _offset(self, row: int) -> float | None:
        cell = self.array[int(row)]
        if pa.types.is_timestamp(cell.type):
            cell = cell.cast(pa.timestamp("us", cell.type.tz), safe=False)
        match = re.search(_ZONE, str(cell.as_py()).strip())
        return parse_offset(match["offset"]) if match and match["offset"] else None

    def names(self) -> tuple[list[str], NDArray[np.intp]]:
        """Returns the distinct names, "" for a missing one, and each row's index among them."""
        coded = self._strings().fill_null("").dictionary_encode()
        names = [tidy(name) for name in coded.dictionary.to_pylist()]
        blanked = ["" if name.lower() in MISSING else name for name in names]
        return blanked, coded.indices.to_numpy().astype(np.intp)

    def refuse(self, index: int, cause: str) -> NoReturn:
        raise self._error(index, cause)

    def fault(self, index: int, cause: str) -> None:
        """Refuses a cell, unless faults are forgiven."""
        fault(self._error(index, cause), self.forgiven)

    def _error(self, index: int, cause: str) -> InputError:
        value = str(self.array[index].as_py())[:40]
        place = f"data row {self.row + index}, column {self.column!r}"
        return InputError(f"{self.file}: {value!r} in {place} {cause}.")

    def _strings(self) -> Any:
        try:
            return self.array.cast(pa.string())
        except pa.ArrowException:
            self.refuse(0, "is neither a number nor text. Save one value per cell")

    def _text(self) -> Any:
        text = pc.utf8_trim_whitespace(self._strings())
        return pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(MISSING)), None, text)

    def _parsed(self, day_first: bool | None) -> Floats:
        zoned = pa.timestamp("ns", "UTC")
        for kind in (pa.timestamp("ns"), zoned):
            # A cast is slow to fail, since it goes on to the end: try one cell first.
            if _cast(self._strings()[:1], kind) and (cast := _cast(self._strings(), kind)):
                return _microseconds(cast)
        if not len(text := self._text()):
            return np.empty(0)
        worded = pc.any(pc.match_substring_regex(text, "[A-SU-Ya-z]")).as_py()
        stated = () if day_first is None else _ORDERS[day_first]
        rules = (*(_NAMED_MONTHS if worded else ()), *stated, *_RESPELLINGS)
        if (cast := _cast(_respelled(text, rules, sparing=True), zoned)) is None:
            respelled = _respelled(text, rules, sparing=False)
            if (cast := _cast(respelled, zoned)) is None:
                valid = np.zeros(len(text), bool)
                for row in range(len(text)):
                    valid[row] = _cast(respelled[row : row + 1], zoned) is not None
                    if not valid[row]:
                        self.fault(
                            row, "is no unambiguous time. Write it as 2024-01-31 09:30:00.250"
                        )
                cast = pc.if_else(valid, respelled, None).cast(zoned)
        times = _microseconds(cast)
        if (
            worded
            and pc.any(
                pc.match_substring_regex(text, rf"\d{_HALF_DAY[4:]}", ignore_case=True)
            ).as_py()
        ):
            for hours, pattern in _TWELVE_HOURS.items():
                times = times + 3.6e9 * hours * _floats(pc.match_substring_regex(text, pattern))
        return times


Block = dict[int, Cells]


def block_of(
    arrays: dict[int, Any],
    file: File,
    names: TextRow,
    row: int,
    *,
    decimal_commas: bool = False,
    forgiven: ProblemList | None = None,
) -> Block:
    named = dict(enumerate(names))
    return {
        i: Cells(array, file, named.get(i) or str(i + 1), row, decimal_commas, forgiven)
        for i, array in arrays.items()
    }


def _respelled(text: Any, rules: Sequence[tuple[str, str]], *, sparing: bool) -> Any:
    """`sparing` skips each rule that changes neither the first cell nor the last."""
    for pattern, replacement in rules:
        ends = text.take([0, len(text) - 1])
        if not sparing or pc.any(pc.match_substring_regex(ends, pattern)).as_py():
            text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def _microseconds(times: Any) -> Floats:
    return _floats(times.cast(pa.timestamp("us", times.type.tz), safe=False).cast(pa.int64()))


def _cast(text: Any, kind: Any) -> Any:
    try:
        return text.cast(kind)
    except pa.ArrowInvalid:
        return None


def _floats(array: Any) -> Floats:
    return np.asarray(array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
