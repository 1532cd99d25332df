"""Scores of private studies over five folds, each the mean of several runs.

    python benchmarks/private_models.py FOLDER [--rows NAME ...] [--runs 3] [--set KEY=VALUE ...]

FOLDER holds the sets of suite.py. Every run is kept under `--out`, so the command can be stopped
and started again. WISDM is scored with a public encoder that was trained without it.
"""

import argparse
from pathlib import Path

import public_encoder
from fedwear_common.settings.layers import parse_assignment
from fedwear_common.signals.sensors import Preparation
from fedwear_simulation.datasets.catalogue import open_dataset
from trials import spread, trial

MOTIONSENSE, ACC = "A_DeviceMotion_data", {"data.sensors": "acc", "data.tasks": "activity"}
# The data set, the unit, epsilon, and the settings that a researcher would have to give.
ROWS = {
    "motionsense-subject-8": (MOTIONSENSE, "subject", 8, {}),
    "motionsense-subject-3": (MOTIONSENSE, "subject", 3, {}),
    "motionsense-segment-1": (MOTIONSENSE, "segment", 1, {}),
    "watch-subject-8": ("wisdm_watch", "subject", 8, {"data.window": 8}),
    "watch-segment-3": ("wisdm_watch", "segment", 3, {"data.window": 8}),
    "watch-segment-8": ("wisdm_watch", "segment", 8, {"data.window": 8}),
    "stress-subject-8": ("stress_predict", "subject", 8, {"data.window": 60}),
    "synthetic-subject-1": ("synthetic:2000", "subject", 1, ACC),
}


def classes(data):
    """Reads the protocol's activities from the labels, where a researcher would know them."""
    dataset, how = open_dataset(data), Preparation(sensors=("acc",), rate=20)
    labels = (dataset.load(name, how).labels["activity"] for name in dataset.subjects[:5])
    return sorted({name for own in labels for name in own.classes})


def scores(given, row):
    name, unit, epsilon, settings = ROWS[row]
    synthetic, source = name.startswith("synthetic"), name.split("_")[0]
    data = name if synthetic else str(public_encoder.locate(given.folder, name))
    if "data.window" in settings:
        settings = settings | {"data.classes": classes(data)}
    if source in public_encoder.SOURCES:
        file = given.out.resolve() / "encoders" / f"without_{source}.safetensors"
        if not file.exists():
            public_encoder.build(given.folder, file, without=[source])
        settings = settings | {"model.public_file": str(file)}
    for assignment in given.set:
        settings = settings | parse_assignment(assignment)
    folds = None if synthetic else given.folds or None  # Its usual 400 test subjects are enough.
    for run in range(given.runs):
        folder = given.out / "-".join([row, f"folds={folds}", *given.set, str(run)])
        tasks = trial(folder, data, settings=settings, unit=unit, epsilon=epsilon, folds=folds)
        yield tasks["activity"]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/private"))
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--folds", type=int, default=5, help="0 tests a study's usual subjects")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    given = parser.parse_args()
    print("| Study | Weighted F1 | Macro F1 | Calibration error |\n|---|---|---|---|")
    for row in given.rows:
        runs = list(scores(given, row))
        keys = "f1_weighted", "f1_macro", "calibration_error"
        print(f"| {row} |", *(f"{spread([run[k] for run in runs])} |" for k in keys), flush=True)


if __name__ == "__main__":
    main()
