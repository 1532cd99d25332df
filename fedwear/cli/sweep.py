"""`fedwear sweep`."""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

from fedwear.cli import options
from fedwear.cli.interruption import resumable


def sweep(
    context: Context,
    out: Annotated[Path, Option(metavar="FOLDER", help="Gets a run for each pair, and the grid.")],
    data: options.DataOption = None,
    views: Annotated[str | None, Option(metavar="LIST", help="Default: the paper's eight.")] = None,
    recipe: Annotated[
        str | None, Option(metavar="NAME", help="Default: the paper's, on a short budget.")
    ] = None,
    config: options.ConfigFile = None,
    overrides: options.Overrides = None,
    seed: options.Seed = None,
    test_subjects: options.TestSubjects = None,
    resume: options.Resume = False,
) -> None:
    """Pretrain on every ordered pair of views, and draw the grid of scores."""
    from rich.console import Console

    from fedwear import sweeping
    from fedwear_server.reports.console import drawn, line
    from fedwear_server.reports.terminal import TerminalProgress

    with resumable(["sweep"], out, sweeping.SETTINGS_FILE):
        grid = sweeping.sweep(options.chosen(context), views, out, resume, TerminalProgress())
    console = Console()
    for title, table in grid.tables().items():
        console.print(line(title), drawn(table))
    console.print(line(f"Open {(out / sweeping.PAGE_FILE).absolute()}"), soft_wrap=True)
