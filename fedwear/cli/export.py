"""`fedwear export`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def export(
    run: Annotated[Path, Argument(help="A run folder.")],
    out: Annotated[Path, Option(metavar="BUNDLE", help="A new folder.")],
    carry: Annotated[
        str | None,
        Option(metavar="TEXT", help='Where the page says to carry the phone: "in a front pocket".'),
    ] = None,
) -> None:
    """Make a bundle: ONNX models in float and int8, and a page for phones."""
    from fedwear.export import bundling

    manifest = bundling.export(run, out, carry)
    width = max(map(len, manifest.graphs)) + 1
    print(f"{'':{width}}{'KB':>7}{'µs a window':>13}{'same as torch':>15}{'mean error':>12}")
    for name, check in manifest.graphs.items():
        classifies = manifest.contract.target(name.partition(".")[0]).kind == "classification"
        same = f"{check.agreement:.1%}" if classifies else ""
        size, time = check.bytes / 1000, check.microseconds
        print(f"{name:{width}}{size:7.0f}{time:13.0f}{same:>15}{check.error:12.1e}")
    for name, reason in manifest.withheld.items():
        print(f"fedwear: {name} is left out, as {reason}.", file=sys.stderr)
    if not (manifest.placement or bundling.PAGE_FOLDER in manifest.withheld):
        print(
            "fedwear: the page cannot say where to carry the phone. Give --carry.", file=sys.stderr
        )
    for declaration in manifest.declarations:
        print(declaration)
    print(f"Wrote {out}" + (", a model of synthetic data." if manifest.synthetic else ""))
