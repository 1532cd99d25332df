"""fedwear beside pooled peers on several data sets, with the same windows and folds.

    python benchmarks/suite.py FOLDER [--sets NAME ...] [--rows NAME ...] [--labels 0.02]

FOLDER holds each set as a study folder or a zip. Every result is kept under `--out`, so the command
can be stopped and started again. A source of the public encoder is scored with one that is trained
without it. The forest needs scikit-learn, and MiniRocket aeon.
"""

import argparse
from pathlib import Path
from statistics import mean

import numpy as np

import pooled_peers
import public_encoder
from fedwear_client.recordings.windows import Windows
from fedwear_common.learning.model_file import load_model
from fedwear_common.targets.f1 import f1_scores
from fedwear_server.results.run_folder import Config
from fedwear_simulation.datasets.catalogue import open_dataset
from trials import kept, trial

SETS = (
    "A_DeviceMotion_data", "wisdm_watch", "wisdm_phone", "dsads_torso", "dsads_leg", "umafall",
    "tug_phone", "tug_watch", "stress_predict",
)  # fmt: skip
UNEVEN = ("tug_phone", "tug_watch", "stress_predict")  # These are scored by macro F1.
STUDIES = {
    "default": {},
    "quick": {"recipe": "quick"},
    "no-pretraining": {"pretrain.rounds": 0},
    "no-encoder": {"model.encoder": "none"},
    "no-bank": {"pretrain.rounds": 0, "model.features": "rich"},
    "untrained": {"model.start": "random", "pretrain.rounds": 0, "finetune.rounds": 0},
    "random-start": {"model.start": "random", "finetune.rounds": 0},
    "fine-tuned": {"finetune.rounds": 10, "finetune.steps": 4},
    "not-personal": {"recipe": "quick", "model.personal": False},
}


def study(given, name, row, seed):
    """Runs one of `STUDIES`, and returns its folder and its scores."""
    settings, source = dict(STUDIES[row]), name.split("_")[0]
    public = not settings.keys() & {"model.start", "model.encoder"}
    if public and source in public_encoder.SOURCES:
        file = given.out.resolve() / "encoders" / f"without_{source}.safetensors"
        if not file.exists():
            public_encoder.build(given.folder, file, without=[source])
        settings["model.public_file"] = str(file)
    if given.plain:
        settings["federation.secure_sum"] = False
    folder = place(given, name, row, seed)
    data, folds = public_encoder.locate(given.folder, name), given.folds or None
    arguments = {"folds": folds, "seed": seed, "label_fraction": given.labels}
    (scores,) = trial(folder, data, settings=settings, **arguments).values()
    return folder, scores


def place(given, name, row, seed):
    return given.out / f"folds-{given.folds}-labels-{given.labels:g}" / name / f"{row}-{seed}"


def labelled_windows(run: Path):
    """Returns the windows of a run, their classes, which are tested in each fold, and the rate."""
    config = Config.read(run)
    contract = load_model(next(run.glob("fold-*"), run))[0].spec.contract
    dataset, (target,) = open_dataset(config.settings.data.source), contract.targets
    signals, classes, subjects = [], [], []
    for subject in dataset.subjects:
        prepared = dataset.load(subject, contract.preparation())
        windows = Windows.cut(prepared, target.window, target.hop)
        own = windows.classes(target.name, target.classes)
        known = np.flatnonzero((own >= 0) & (own < target.outputs))
        signals.append(np.nan_to_num(windows.rows(known)))
        classes.append(own[known])
        subjects += [subject] * len(known)
    tested = [np.isin(subjects, split.test) for split in config.origin.splits]
    return np.concatenate(signals), np.concatenate(classes), tested, contract.rate


def peer(given, name, row, seed):
    signals, classes, tested, rate = labelled_windows(study(given, name, "quick", seed)[0])
    inputs, classifier = pooled_peers.PEERS[row](signals, rate, seed)
    confusion = np.zeros((classes.max() + 2, classes.max() + 1), int)
    for test in tested:
        guesses = classifier.fit(inputs[~test], classes[~test]).predict(inputs[test])
        np.add.at(confusion, (classes[test], guesses), 1)
    return dict(zip(("f1_weighted", "f1_macro"), f1_scores(confusion), strict=True))


def score(given, name, row, seed):
    if row in STUDIES:
        scores = study(given, name, row, seed)[1]
    else:
        file = place(given, name, row, seed).with_suffix(".json")
        scores = kept(file, peer, given, name, row, seed)
    return scores["f1_macro" if name in UNEVEN else "f1_weighted"]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/suite"))
    parser.add_argument("--sets", nargs="+", default=SETS)
    rows = [*STUDIES, *pooled_peers.PEERS]
    parser.add_argument("--rows", nargs="+", choices=rows, default=["default", *pooled_peers.PEERS])
    parser.add_argument("--folds", type=int, default=5, help="0 tests a study's usual subjects")
    parser.add_argument("--labels", type=float, default=1.0, help="the share that fedwear keeps")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--plain", action="store_true", help="skip masking, which saves time")
    given = parser.parse_args()
    if given.labels < 1 and set(given.rows) - set(STUDIES):
        parser.error("the peers always have every label: with --labels, name other --rows")
    print("| Set |", " | ".join(given.rows), "|\n|---|" + "---|" * len(given.rows))
    table = []
    for name in given.sets:
        seeds = range(given.seeds)
        table.append([mean(score(given, name, row, seed) for seed in seeds) for row in given.rows])
        print(f"| {name} |", *(f"{value:.3f} |" for value in table[-1]), flush=True)
    print("| Mean |", *(f"{value:.3f} |" for value in np.mean(table, 0)))


if __name__ == "__main__":
    main()
