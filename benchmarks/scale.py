"""A round's time and a run's memory for 1,000 and 10,000 synthetic subjects, 100 of them a round.

    python benchmarks/scale.py

Twelve rounds, so that the smaller population comes round again. Run it on an idle machine.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from default_run import measure
from trials import arguments, kept, spread

ROWS = ["1000", "10000"]
_SETTINGS = ["data.tasks=none", "federation.cohort=100", "pretrain.rounds=12", "pretrain.steps=1"]


def study(subjects, seed):
    flags = ["--sensors=acc", f"--seed={seed}", *(f"--set={each}" for each in _SETTINGS)]
    with TemporaryDirectory() as scratch:
        _, memory = measure([f"synthetic:{subjects}", *flags], scratch)
        history = pd.read_csv(next(Path(scratch).glob("*/history.csv")))
    return history[history.stage == "pretrain"].seconds.diff().mean(), memory


def main():
    given, figures = arguments(__doc__, "scale", ROWS, data=False).parse_args(), []
    for size in given.rows:
        runs = [kept(given.out / f"{size}-{n}.json", study, size, n) for n in range(given.seeds)]
        figures.append(np.transpose(runs))
        print(f"{size} subjects | {spread(figures[-1][0])} s a round | {spread(figures[-1][1])} GB")
    time, memory = figures[-1] / figures[0]
    print(f"ratios | time {spread(time, 2)} | memory {spread(memory, 2)}")


if __name__ == "__main__":
    main()
