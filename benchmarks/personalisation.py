"""Each unseen MotionSense subject's weighted F1, before and after `fedwear personalize`.

    python benchmarks/personalisation.py RUN A_DeviceMotion_data.zip

A subject labels the first 30 s of their first trial of each activity, and is scored on all their
other trials. RUN may have folds.
"""

import argparse
import re
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import fedwear
from fedwear_common.learning.model_file import load_model
from fedwear_common.targets.f1 import f1_scores
from fedwear_server.results.run_folder import Config

ROWS = 30 * 50


def trials(archive, subject):
    pattern = re.compile(rf"/([a-z]+)_(\d+)/sub_{subject}\.csv")
    found = [(int(m[2]), m[1], name) for name in archive.namelist() if (m := pattern.search(name))]
    return [(activity, pd.read_csv(archive.open(name))) for _, activity, name in sorted(found)]


def weighted_f1(model, recordings, classes):
    counts = np.zeros((len(classes) + 1, len(classes)), int)
    for activity, path in recordings:
        for answer in fedwear.predict(model, path).activity:
            counts[classes.index(activity), classes.index(answer)] += 1
    return f1_scores(counts)[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("data", type=zipfile.ZipFile)
    given = parser.parse_args()
    for run in sorted(given.run.glob("fold-*")) or [given.run]:
        classes = load_model(run)[0].spec.contract.target("activity").classes
        for subject in Config.read(run).origin.splits[0].test:
            with TemporaryDirectory() as scratch:
                (labelled := Path(scratch, "labelled")).mkdir()
                others = []
                for index, (activity, table) in enumerate(trials(given.data, subject)):
                    if not (first := labelled / f"{activity}.csv").exists():
                        table[:ROWS].assign(activity=activity).to_csv(first, index=False)
                    elif len(table) >= 400:
                        table.to_csv(path := Path(scratch, f"{index}.csv"), index=False)
                        others.append((activity, path))
                own = fedwear.personalize(run, labelled, Path(scratch, "model")).folder
                before, after = (weighted_f1(model, others, classes) for model in (run, own))
            print(
                f"subject {subject:>2}: {before:.3f} to {after:.3f} ({after - before:+.3f})",
                flush=True,
            )


if __name__ == "__main__":
    main()
