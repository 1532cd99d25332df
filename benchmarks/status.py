"""How often `status` flags windows of unseen people, and how well confidence is calibrated.

    python benchmarks/status.py DATA [--elsewhere DATA] [--set KEY=VALUE]... [--out DIR]

It trains two models on DATA: one on every class, and one without every third class. --elsewhere
names recordings from another body position. Of those, it leaves out people whose name is that of a
training subject.
"""

import argparse
from pathlib import Path

import numpy as np

from fedwear_client.edge.answers import answer_recording, person_baselines
from fedwear_client.edge.predictions import leading_target
from fedwear_client.edge.status import Status
from fedwear_client.edge.torch_predictor import TorchPredictor
from fedwear_server.results.run_folder import Config
from fedwear_simulation.datasets.catalogue import open_dataset
from trials import trial

BINS, MOST_ELSEWHERE = 10, 8


def answered(run: Path, data: str, subjects, classes: tuple[str, ...]):
    """Returns each window's index into `classes`, its status and its probabilities."""
    model, dataset, parts = TorchPredictor.load(run), open_dataset(data), []
    target = leading_target(model.contract)
    for subject in subjects:
        prepared = dataset.load(subject, model.contract.preparation())
        own = answer_recording(model, target, prepared, person_baselines(model, [prepared]))
        parts.append((own.windows.classes(target.name, classes), own.status, own.values))
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    bins = np.minimum(confidence * BINS, BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(bins))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data")
    parser.add_argument("--elsewhere")
    parser.add_argument("--set", action="append", default=[], dest="settings")
    parser.add_argument("--out", type=Path, default=Path("runs/status"))
    given = parser.parse_args()
    whole, fewer = (given.out / Path(given.data).stem / name for name in ("whole", "fewer"))

    trial(whole, given.data, settings=given.settings)
    (split,) = Config.read(whole).origin.splits
    target = leading_target(TorchPredictor.load(whole).contract)
    truth, status, shares = answered(whole, given.data, split.test, target.classes)
    scored = (truth >= 0) & (status < Status.not_worn)
    right = shares[scored].argmax(1) == truth[scored]
    print(f"{Path(given.data).stem}: {(truth >= 0).sum()} windows of {len(split.test)} people")
    flagged = (
        f"{each.name} {(status[truth >= 0] == each).mean():.1%}" for each in list(Status)[1:]
    )
    print("  ordinary windows:", ", ".join(flagged))
    print(f"  expected calibration error {calibration_error(shares[scored].max(1), right):.3f}")

    kept = tuple(name for index, name in enumerate(target.classes) if index % 3 != 1)
    settings = [*given.settings, f"targets.{target.name}.classes={list(kept)}"]
    trial(fewer, given.data, settings=settings, test_subjects=split.test)
    truth, status, _ = answered(fewer, given.data, split.test, kept)
    known = (truth >= 0) & (truth < len(kept))
    print(
        f"  classes left out: {(status[truth == len(kept)] > 0).mean():.1%} flagged, "
        f"and {(status[known] > 0).mean():.1%} of the other windows"
    )
    if given.elsewhere:
        others = [
            name for name in open_dataset(given.elsewhere).subjects if name not in split.train
        ]
        status = answered(whole, given.elsewhere, others[:MOST_ELSEWHERE], ())[1]
        print(f"  {Path(given.elsewhere).stem}: {(status > 0).mean():.1%} flagged")


if __name__ == "__main__":
    main()
