"""Runs that a benchmark keeps, so that it can be stopped and started again."""

import json
from pathlib import Path
from statistics import mean

import fedwear


def trial(folder: Path, data, **arguments):
    """The `tasks` of a run's metrics. A finished run is read, and an unfinished one resumed."""
    if not (folder / "metrics.json").exists():
        fedwear.simulate(data, folder, resume=True, **arguments)
    return json.loads((folder / "metrics.json").read_text())["tasks"]


def spread(values):
    text = f"{mean(values):.3f}"
    return f"{text} ({min(values):.3f} to {max(values):.3f})" if len(values) > 1 else text
