"""`fedwear predict`, `summarize` and `embed`."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from fedwear.cli.reading import (
    DataPath,
    DeviceText,
    Int8,
    ModelPath,
    OutFile,
    TimezoneName,
    UnitsText,
)
from fedwear_common.errors import InputError

if TYPE_CHECKING:
    from fedwear.analysis.tables import Table


def predict(
    model: ModelPath,
    path: DataPath,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add a column for each class.")
    ] = False,
    smooth: Annotated[
        bool, Option("--smooth", help="Let neighbouring windows correct each other.")
    ] = False,
    out: OutFile = None,
    int8: Int8 = False,
    timezone: TimezoneName = None,
    units: UnitsText = None,
    device: DeviceText = None,
) -> None:
    """Print a model's answer for each window of some recordings, as CSV."""
    from fedwear.analysis.prediction import open_model, prediction_tables
    from fedwear.analysis.sources import Source, reading_options

    _spare(path, out)
    source, opened = (
        Source(path, reading_options(timezone, units, device)),
        open_model(model, int8=int8),
    )
    _write(prediction_tables(opened, source, probabilities=probabilities, smooth=smooth), out)


def summarize(
    model: ModelPath,
    path: DataPath,
    by: Annotated[Literal["day", "hour"], Option(help="The length of a period.")] = "day",
    target: Annotated[
        str | None, Option(metavar="NAME", help="Default: the model's first classification.")
    ] = None,
    page: Annotated[Path | None, Option(metavar="HTML", help="Also draw the days.")] = None,
    out: OutFile = None,
    int8: Int8 = False,
    timezone: TimezoneName = None,
    units: UnitsText = None,
    device: DeviceText = None,
) -> None:
    """Print the minutes that each person spent in each class, by day or hour, as CSV."""
    from fedwear.analysis.prediction import open_model
    from fedwear.analysis.sources import Source, reading_options
    from fedwear.analysis.summary import summary_tables

    _spare(path, out, page)
    source = Source(path, reading_options(timezone, units, device))
    _write(summary_tables(open_model(model, int8=int8), source, by, target, page), out)


def embed(
    model: ModelPath,
    path: DataPath,
    out: Annotated[Path, Option(metavar="FILE", help="A .csv or .parquet file.")],
    definitions: Annotated[
        Path | None, Option(metavar="CSV", help="Also write what each feature is.")
    ] = None,
    target: Annotated[
        str | None, Option(metavar="NAME", help="Whose windows and features. Default: as predict.")
    ] = None,
    timezone: TimezoneName = None,
    units: UnitsText = None,
    device: DeviceText = None,
) -> None:
    """Write the named features that a model computes for each window of some recordings."""
    import numpy as np

    from fedwear.analysis.embedding import Embedder
    from fedwear.analysis.sources import Source, reading_options
    from fedwear.analysis.tables import write_file

    if out.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"{out}: its format is unknown. End the name in .csv or .parquet.")
    _spare(path, out, definitions)
    source, embedder = (
        Source(path, reading_options(timezone, units, device)),
        Embedder(model, target),
    )
    write_file(embedder.tables(source), out, exact=True)
    if definitions:
        names, texts = np.array(list(embedder.definitions.items()), object).T
        write_file([{"feature": names, "definition": texts}], definitions)
    print(f"Wrote {len(embedder.definitions):,} features for each window to {out}")


def _spare(path: Path, *outputs: Path | None) -> None:
    """Refuses to write over what is about to be read."""
    for output in filter(None, outputs):
        if output.exists() and output.resolve().is_relative_to(path.resolve()):
            raise InputError(f"{output}: it is among the recordings. Name another file to write.")


def _write(tables: Iterable["Table"], out: Path | None) -> None:
    from fedwear.analysis.tables import write_csv, write_file

    if out:
        write_file(tables, out)
    else:
        write_csv(tables, sys.stdout)
