"""`fedwear helper init`, `invite` and `up`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from fedwear.cli import options
from fedwear.cli.service import service

app = Typer(
    help="Be a server's second aggregator, so that its devices need not be online together.",
    no_args_is_help=True,
)

HelperArgument = Annotated[Path, Argument(help="The helper's folder.")]


@app.command()
def init(
    folder: HelperArgument,
    address: Annotated[str, Option(metavar="HOST:PORT", help="What the server will dial.")],
    listen: options.Listen = None,
) -> None:
    """Make the helper's folder, certificate and keys."""
    from fedwear_server.helper.folder import HelperFolder

    HelperFolder.create(folder, address, listen)
    print(f"Made {folder}. Next, start it and invite the server.")


@app.command()
def invite(folder: HelperArgument) -> None:
    """Print the single-use link that the server's operator gives to `fedwear server pair`."""
    from fedwear_server.helper.folder import HelperFolder

    print(HelperFolder(folder).invite())


@app.command()
def up(folder: HelperArgument) -> None:
    """Stay up, and give the server each round's sum of masks."""
    with service():
        from fedwear_server.helper.folder import HelperFolder
        from fedwear_server.helper.service import serve

        serve(HelperFolder(folder))
