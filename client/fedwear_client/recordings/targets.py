"""Which targets' labels are read, under which column names, and as classes or as numbers."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fedwear_client.recordings.cells import Cells
from fedwear_client.recordings.columns import without_unit
from fedwear_client.recordings.files import File
from fedwear_common.arrays import Floats
from fedwear_common.errors import InputError
from fedwear_common.signals.units import plain
from fedwear_common.targets.kinds import Kind
from fedwear_common.targets.presets import COLUMN_SPELLINGS, PRESETS

MOST_LABELS = 100_000


class TextAmongLabels(Exception):
    """A target of no stated kind has turned out to be a classification. Reading starts again."""


@dataclass
class LabelCoder:
    """Turns one target's cells into numbers. A class is coded as its place in `classes`.

    A target of no stated kind is taken for a regression until a cell holds text.
    """

    name: str
    kind: Kind | None
    classes: dict[str, int] = field(default_factory=dict)

    def values(self, cells: Cells) -> Floats:
        """NaN where there is no label."""
        if self.kind == "classification":
            return self._indices(cells)
        try:
            return (cells if self.kind else replace(cells, forgiven=None)).numbers()
        except InputError:
            if self.kind:
                raise
            self.kind = "classification"
            raise TextAmongLabels from None

    def _indices(self, cells: Cells) -> Floats:
        (names, rows), classes = cells.names(), self.classes
        indices = [classes.setdefault(name, len(classes)) if name else np.nan for name in names]
        if len(classes) > MOST_LABELS and cells.forgiven is None:
            raise InputError(
                f"{cells.file}: its column {cells.column!r} has over {MOST_LABELS:,} different "
                f"labels. If they are numbers, set targets.{self.name}.kind=regression."
            )
        return np.array(indices, float)[rows]


def resolve_targets(
    named: Iterable[tuple[str, Kind | None]] | None, tables: Iterable[File]
) -> dict[str, Kind | None]:
    """The targets to read. Unless they are named, they are the presets and those of the tables."""
    if named is None:
        named = [(name, None) for name in (*PRESETS, *filter(None, map(target_of_table, tables)))]
    return {name: kind or PRESETS.get(name) for name, kind in named}


def target_of_table(file: File) -> str | None:
    """Returns the target that a file is named for: `mood` for `Mood Labels.csv`."""
    match = re.fullmatch(r"(.*?[^\W_])[\W_]*labels", file.stem.strip(), re.IGNORECASE)
    if not match or not file.is_table or file.has_samples:
        return None
    return re.sub(r"[\W_]+", "_", match[1]).lower()


def label_column(names: Sequence[str], target: str) -> int | None:
    """The index of the column that holds a target's labels, if one does."""
    spellings = [plain(target), *COLUMN_SPELLINGS.get(target, "").split()]
    spellings += [plain(target) + suffix for suffix in ("label", "score", "class")]
    found = [plain(without_unit(name)) for name in names]
    return next((found.index(spelling) for spelling in spellings if spelling in found), None)
