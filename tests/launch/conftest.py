"""Tiny runs on recordings in a folder, hosted in the test's process."""

import numpy as np
import pytest

from stored.make import simulate

PLAIN = {
    "data.window": 2,
    "data.classes": "sit,walk",
    "data.test_subjects": "none",
    "model.encoder": "separable",
    "pretrain.rounds": 1,
    "pretrain.steps": 1,
    "finetune.rounds": 0,
}
PRIVATE = {
    "data.window": 2,
    "data.classes": "sit,walk",
    "data.test_subjects": "none",
    "privacy.epsilon": 4,
    "privacy.insist": True,
    "privacy.linear.rounds": 2,
}


@pytest.fixture(scope="session")
def record():
    """Writes one file for each name. A seed stands for a person."""

    def write(folder, seeds, seconds=lambda seed: 40):
        folder.mkdir()
        for name, seed in seeds.items():
            times = np.arange(int(25 * seconds(seed))) / 25
            rows = np.random.default_rng(seed).normal([0, 0, -1], 0.02, (len(times), 3))
            rows += np.outer(np.sin(12 * times) * (times >= 20), [0.3, 0.2, 0.5])
            table = np.column_stack([times, rows.round(4), np.where(times >= 20, "walk", "sit")])
            header = "timestamp,acc_x,acc_y,acc_z,activity"
            np.savetxt(folder / f"{name}.csv", table, "%s", ",", header=header, comments="")
        return folder

    return write


@pytest.fixture(scope="session")
def run():
    def make(out, data, more=(), *, private=False):
        chosen = (PRIVATE if private else PLAIN) | {"data.source": str(data)} | dict(more)
        return simulate(out, chosen)

    return make
