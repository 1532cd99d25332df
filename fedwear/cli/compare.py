"""`fedwear compare`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fedwear.cli.output import Json, print_result


def compare(
    runs: Annotated[list[Path], Argument(metavar="RUN RUN...", help="Folders of finished runs.")],
    json: Json = False,
    page: Annotated[Path | None, Option(metavar="HTML", help="Also write a page.")] = None,
) -> None:
    """Set runs side by side, with paired intervals where they share test subjects."""
    from fedwear_server.reports.comparison import comparison_page, render
    from fedwear_server.reports.pages import save_page
    from fedwear_server.results import comparison

    compared = comparison.compare(runs)
    if page:
        save_page(page, comparison_page(compared))
    print_result(compared, render, json=json)
