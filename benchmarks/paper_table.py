"""The table of Tang et al. 2020, on their split, with their encoder and recipe.

    python benchmarks/paper_table.py A_DeviceMotion_data.zip

Centralised means that one client holds the recordings of all the training subjects.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from fedwear_common.signals.sensors import Preparation
from fedwear_simulation.datasets.catalogue import open_dataset
from trials import arguments, spread, trial

# The paper gives no optimiser for these two. They use that of its fine-tuning.
_AS_FINETUNING = {
    "pretrain.rounds": 50,
    "pretrain.batch": 200,
    "pretrain.optimiser": "adam",
    "pretrain.rate": 1e-3,
}
ROWS = {
    "supervised": {"pretrain.rounds": 0, "linear.rounds": 0, "finetune.frozen_layers": 0},
    "simclr": {},
    "transformations": {"pretrain.objective": "transformations", **_AS_FINETUNING},
    "masked": {"pretrain.objective": "masked", "pretrain.views.apply": (), **_AS_FINETUNING},
}
# Ten epochs a round, since Adam starts afresh in each round.
_ONE_CLIENT = {"federation.secure_sum": False, "finetune.rounds": 5, "finetune.epochs": 10}


def pool_training_subjects(data, folder: Path):
    """Writes the recordings as a user's folder, and returns the arguments that keep the split."""
    dataset = open_dataset(data)
    tested = dataset.protocols.test_subjects
    for subject in () if (folder / ".written").exists() else dataset.subjects:
        own = dataset.load(subject, Preparation(sensors=("acc",), rate=50))
        holder = folder / (subject if subject in tested else "everyone")
        holder.mkdir(parents=True, exist_ok=True)
        spans = own.activity
        for first, stop, value in zip(spans.first, spans.stop, spans.value, strict=True):
            table = pd.DataFrame(own.signal[first:stop], columns=["acc_x", "acc_y", "acc_z"])
            table = table.assign(
                timestamp=np.arange(stop - first) / 50, activity=own.classes[int(value)]
            )
            table.to_csv(holder / f"{subject}-{first}.csv", index=False)
    (folder / ".written").touch()
    return {"data.test_subjects": tested, "data.window": dataset.protocols.window_seconds}


def main():
    parser = arguments(__doc__, "paper-table", ROWS)
    ways = ["centralised", "federated"]
    parser.add_argument("--ways", nargs="+", choices=ways, default=ways)
    given = parser.parse_args()
    pooled = given.out / "pooled"
    split = pool_training_subjects(given.data, pooled)
    for name in given.rows:
        for way in given.ways:
            data, own = (pooled, split | _ONE_CLIENT) if way == ways[0] else (given.data, {})
            same = {"recipe": "paper", "settings": ROWS[name] | own}
            runs = [
                trial(given.out / f"{name}-{way}-{seed}", data, seed=seed, **same)["activity"]
                for seed in range(given.seeds)
            ]
            keys = ["f1_weighted", "linear_f1_weighted"][: 1 + (name != "supervised")]
            figures = (f"{key} {spread([run[key] for run in runs])}" for key in keys)
            print(name, way, *figures, f"{runs[0]['windows']} windows", sep=" | ", flush=True)


if __name__ == "__main__":
    main()
