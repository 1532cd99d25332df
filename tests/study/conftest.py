"""Small studies through real devices and the real secure sum, hosted in the test's process."""

from itertools import count

import numpy as np
import pandas as pd
import pytest

from fedwear_common.signals.sensors import SENSORS, Preparation
from fedwear_server.study.progress import Silent
from fedwear_simulation.datasets.catalogue import open_dataset
from fedwear_simulation.hosts.exchange import LocalLink
from fedwear_simulation.hosts.inline import host
from fedwear_simulation.simulation import Simulation

SMALL = {
    "data.source": "synthetic:5",
    "data.sensors": "acc",
    "data.tasks": "activity",
    "data.overlap": 0,
    "pretrain.rounds": 2,
    "pretrain.steps": 2,
    "finetune.rounds": 2,
    "finetune.steps": 2,
}


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """Runs the small study with some settings changed; None unsets one."""
    folders, root = count(), tmp_path_factory.mktemp("runs")

    def run(changes=(), *, out=None, resume=False, through=lambda link: link):
        changes = dict(changes)
        # A private study would not read the rounds and steps of FedAvg.
        base = {n: v for n, v in SMALL.items() if "privacy.epsilon" not in changes or "data" in n}
        if changes.get("privacy.epsilon"):
            base["privacy.insist"] = True
        chosen = {name: v for name, v in (base | changes).items() if v is not None}
        simulation = Simulation.plan(chosen, out or root / str(next(folders)), resume=resume)
        return simulation.run(lambda people: through(LocalLink(host, people.pack())), Silent())

    return run


@pytest.fixture(scope="session")
def usual(study):
    return study()


@pytest.fixture(scope="session")
def write_cohort():
    """Saves synthetic people as a researcher's folder. `edit` may change each one's table."""

    def write(folder, people=5, sensors=("acc",), edit=lambda name, table: table):
        cohort, labels = open_dataset(f"synthetic:{people}"), {"activity": [], "fatigue": []}
        (folder / "raw").mkdir(parents=True)
        (folder / "train").mkdir()
        for subject in cohort.subjects:
            name = f"subject_{int(subject):02}"
            own = cohort.load(subject, Preparation(sensors=sensors, rate=50))
            table = pd.DataFrame(
                own.signal, columns=[c for s in sensors for c in SENSORS[s].channels]
            )
            table.insert(0, "timestamp", np.arange(len(table)) / 50)
            edit(name, table).to_csv(folder / "raw" / f"{name}.csv", index=False)
            activity, fatigue = own.labels["activity"], own.labels["fatigue"]
            names = np.array(activity.classes)[activity.value.astype(int)]
            for task, spans, values in (
                ("activity", activity, names),
                ("fatigue", fatigue, fatigue.value),
            ):
                rows = {
                    "subject": name,
                    "start": spans.first / 50,
                    "end": spans.stop / 50,
                    task: values,
                }
                labels[task].append(pd.DataFrame(rows))
        for task, parts in labels.items():
            pd.concat(parts).to_csv(folder / "train" / f"{task}_labels.csv", index=False)
        return folder

    return write
