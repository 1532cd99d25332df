"""`fedwear data check`."""

from typing import Annotated

import typer

from fedwear.cli.output import Json, print_result
from fedwear_common.errors import InputError

app = typer.Typer(help="Look at recordings before a study.", no_args_is_help=True)


@app.command()
def check(
    path: Annotated[str, typer.Argument(help="A folder, a zip or one recording.")],
    json: Json = False,
) -> None:
    """Show what was read, inferred and dropped, for each subject."""
    from fedwear_simulation.datasets import check as checking
    from fedwear_simulation.datasets.catalogue import open_dataset

    report = checking.check(open_dataset(path))
    print_result(report, checking.render, json=json)
    if report.problems:
        others = len(report.problems) - 1
        raise InputError(report.problems[0] + (f" (And {others} more.)" if others else ""))
