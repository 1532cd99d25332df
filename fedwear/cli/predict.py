"""`fedwear predict`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Int8 = Annotated[bool, Option("--int8", help="Use a bundle's int8 models.")]


def predict(
    model: Annotated[Path, Argument(help="A run folder or a bundle.")],
    recording: Annotated[Path, Argument(help="One file, or one export folder or zip.")],
    int8: Int8 = False,
) -> None:
    """Print a model's answers for a recording, as CSV."""
    from fedwear import prediction
    from fedwear_client.edge.answers import write_csv

    opened = prediction.open_model(model, int8=int8)
    write_csv(prediction.rows(opened, recording), opened.contract, sys.stdout)
