"""The arguments that commands which read a user's recordings with a model have in common."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A run folder or a bundle.")]
DataPath = Annotated[
    Path, Argument(metavar="PATH", help="A file, an export folder, or a folder or zip of people.")
]
Int8 = Annotated[bool, Option("--int8", help="Use a bundle's int8 models.")]
OutFile = Annotated[
    Path | None, Option(metavar="FILE", help="Write a .csv or .parquet file, and print nothing.")
]
TimezoneName = Annotated[
    str | None,
    Option(
        metavar="ZONE", help="Such as Europe/London: for the output, and times that state none."
    ),
]
UnitsText = Annotated[
    str | None, Option(metavar="TEXT", help="Where a file states none, as in acc=m/s2,gyro=deg/s.")
]
DeviceText = Annotated[
    str | None, Option(metavar="NAME", help="Which device to read, where the files hold several.")
]
