"""`fedwear data check`."""

from typing import Annotated

import typer

from fedwear.cli.output import Json, print_result
from fedwear.cli.reading import DeviceText, TimezoneName, UnitsText
from fedwear_common.errors import InputError

app = typer.Typer(help="Look at recordings before a study.", no_args_is_help=True)


@app.command()
def check(
    path: Annotated[str, typer.Argument(help="A folder, a zip or one recording.")],
    tasks: Annotated[
        str, typer.Option(metavar="NAMES", help="The label columns to read, as in mood,posture.")
    ] = "",
    timezone: TimezoneName = None,
    units: UnitsText = None,
    device: DeviceText = None,
    json: Json = False,
) -> None:
    """Show what was read, inferred and dropped, for each subject."""
    from fedwear.analysis.sources import reading_options
    from fedwear_simulation.datasets import check as checking
    from fedwear_simulation.datasets.catalogue import open_dataset

    dataset = open_dataset(path, reading_options(timezone, units, device))
    report = checking.check(dataset, [name.strip() for name in tasks.split(",") if name.strip()])
    print_result(report, checking.render, json=json)
    if report.problems:
        others = len(report.problems) - 1
        raise InputError(report.problems[0] + (f" (And {others} more.)" if others else ""))
