"""Tables as plain text, which the terminal and the pages each draw in their own way."""

from dataclasses import dataclass

TableRow = tuple[str, ...]


@dataclass(frozen=True)
class Table:
    """The first column names the row, and the others hold figures.

    Attributes:
        marked: The indices of the rows that need the reader's attention.
        gauges: For each row, a score and its baseline, as shares of the longest bar.
    """

    headings: TableRow
    rows: list[TableRow]
    total: TableRow | None = None
    marked: frozenset[int] = frozenset()
    gauges: list[tuple[float, float]] | None = None
