"""`fedwear export`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def export(
    run: Annotated[Path, Argument(help="A run folder.")],
    out: Annotated[Path, Option(metavar="BUNDLE", help="A new folder.")],
) -> None:
    """Make a bundle: ONNX models in float and int8, and a page for phones."""
    from fedwear.export import bundling

    manifest = bundling.export(run, out)
    print(f"{'':22}{'KB':>7}{'µs a window':>13}{'same as torch':>15}{'mean error':>12}")
    for name, check in manifest.graphs.items():
        same = f"{check.agreement:.1%}" if name.startswith("activity") else ""
        size, time = check.bytes / 1000, check.microseconds
        print(f"{name:22}{size:7.0f}{time:13.0f}{same:>15}{check.error:12.1e}")
    for name, reason in manifest.withheld.items():
        print(f"fedwear: {name} is left out, as {reason}.", file=sys.stderr)
    print(f"Wrote {out}" + (", a model of synthetic data." if manifest.synthetic else ""))
