"""Text and tables for rich, in which a name is never markup or a terminal code."""

from rich import box
from rich.table import Table as RichTable
from rich.text import Text

from fedwear_server.reports.tables import Table

_MOST_ROWS = 40


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def line(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def drawn(table: Table, rest: str = "") -> RichTable:
    """Draws a table. A long one is cut short, and `rest` says where its other rows are."""
    shown = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for place, heading in enumerate(table.headings):
        shown.add_column(heading, justify="right" if place else "left", overflow="fold")
    for place, cells in enumerate(table.rows[:_MOST_ROWS]):
        shown.add_row(*map(line, cells), style="yellow" if place in table.marked else None)
    if (more := len(table.rows) - _MOST_ROWS) > 0:
        shown.add_row("...")
        shown.caption, shown.caption_justify = line(f"{more:,} more are in {rest}."), "left"
    if table.total:
        shown.add_row(*map(line, table.total), style="bold")
    return shown
