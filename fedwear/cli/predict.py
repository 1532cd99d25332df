"""`fedwear predict`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument


def predict(
    model: Annotated[Path, Argument(help="A run folder.")],
    recording: Annotated[Path, Argument(help="One file, or one export folder.")],
) -> None:
    """Print a model's answers for a recording, as CSV."""
    from fedwear import prediction

    table = prediction.predict(model, recording)
    # A spreadsheet would run a class name that starts like a formula.
    table["activity"] = table["activity"].str.replace(r"^(?=[=+\-@\t\r])", "'", regex=True)
    table.round(3).to_csv(sys.stdout, index=False, lineterminator="\n")
