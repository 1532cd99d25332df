"""Runs that a benchmark keeps, so that it can be stopped and started again."""

import argparse
import json
from pathlib import Path
from statistics import mean

import fedwear


def arguments(description, name, rows, *, data=True):
    """What every table's command takes."""
    parser = argparse.ArgumentParser(description=description)
    if data:
        parser.add_argument("data", help="MotionSense")
    parser.add_argument("--out", type=Path, default=Path("runs") / name)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rows", nargs="+", choices=rows, default=rows)
    return parser


def trial(folder: Path, data, **arguments):
    """The `tasks` of a run's metrics. A finished run is read, and an unfinished one resumed."""
    if not (folder / "metrics.json").exists():
        fedwear.simulate(data, folder, resume=True, **arguments)
    return json.loads((folder / "metrics.json").read_text())["tasks"]


def kept(path: Path, measure, *arguments):
    """What `measure` returns, or returned in an earlier start."""
    if not path.exists():
        measured = json.dumps(measure(*arguments))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(measured)
    return json.loads(path.read_text())


def spread(values, digits=3):
    middle, low, high = (f"{pick(values):.{digits}f}" for pick in (mean, min, max))
    return f"{middle} ({low} to {high})" if len(values) > 1 else middle
