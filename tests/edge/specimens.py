"""Models and recordings for these tests."""

import numpy as np
import pandas as pd
import torch

from fedwear_client.recordings.windows import Windows
from fedwear_common.learning.model import Model
from fedwear_common.learning.model_file import MODEL_FILE, Provenance, save_model
from fedwear_common.learning.spec import Contract, FatigueContract, ModelSpec
from fedwear_common.settings.schema import Architecture
from fedwear_common.signals.sensors import SENSORS, Preparation, columns
from fedwear_simulation.datasets.synthetic import Synthetic
from fedwear_simulation.datasets.synthetic.schedule import CLASSES

ALL = tuple(SENSORS)


@torch.no_grad()
def model(sensors=("acc",), window=200, rate=50, classes=CLASSES, fatigue=None, **architecture):
    """A random encoder, with heads that are scaled to one subject and roughly fitted."""
    long = fatigue and FatigueContract(window=fatigue, range=(0, 10))
    contract = Contract(
        sensors=sensors, rate=rate, window=window, hop=window // 2, classes=classes, fatigue=long
    )
    hidden = architecture.get("hidden", 0)
    spec = ModelSpec(
        contract=contract, architecture=Architecture(**architecture), fatigue_hidden=hidden
    )
    built = Model.initial(spec, 0)
    prepared = Synthetic().load("20", contract.preparation())
    for task, head in built.heads.items():
        windows = Windows.cut(prepared, contract.framing(task)[0], 7)
        chosen = np.linspace(0, len(windows) - 1, 48).astype(int)
        inputs = built.inputs(task, windows.take(chosen)).nan_to_num()
        head.scaling.centre[:], head.scaling.scale[:] = inputs.mean(0), 1 / (inputs.std(0) + 0.1)
        last, seen = head.layers[-1], head.layers[:-1](head.scaling(inputs))
        if task == "activity":
            labels = torch.tensor(windows.activities(CLASSES)[chosen])
            targets = 6 * (labels[:, None] == torch.arange(len(classes))).float()
        else:
            targets = built.scores(torch.tensor(windows.scores()[chosen, None]).float())
        ridge = seen.T @ seen + 100 * torch.eye(seen.shape[1])
        last.weight[:] = torch.linalg.solve(ridge, seen.T @ targets).T
    return built


def save_run(folder, *, private=False, **how):
    folder.mkdir(exist_ok=True)
    provenance = Provenance(synthetic=True, private=private, subjects={})
    save_model(folder / MODEL_FILE, model(**how), provenance)
    return folder


def samples(sensors, seconds=60, rate=50, jitter=0.0, gaps=(), seed=0):
    """Times in seconds and rows. `gaps` holds (sensor or None for all, from, to)."""
    rng = np.random.default_rng(seed)
    signal = Synthetic().load("21", Preparation(sensors=sensors, rate=50)).signal
    steps = rng.uniform(1 - jitter, 1 + jitter, round(seconds * rate)) / rate
    times = (steps.cumsum() - steps[0]).round(6)
    rows = np.column_stack([np.interp(times * 50, np.arange(len(signal)), c) for c in signal.T])
    for sensor, start, end in gaps:
        place = columns(sensors)[sensor] if sensor else slice(None)
        rows[(times > start) & (times < end), place] = np.nan
    kept = ~np.isnan(rows).all(1)
    return times[kept] + 1000, rows[kept].astype(np.float32)


def write(path, sensors, times, rows):
    units = {"acc": " (g)", "gyro": " (rad/s)", "temp": " (C)"}
    names = [c + units.get(s, "") for s in sensors for c in SENSORS[s].channels]
    index = pd.Index(times, name="time (s)")
    pd.DataFrame(rows, index, names).to_csv(path)
    return path


def assert_same(found, expected, tolerance=1e-4):
    """Predictions against the table of `fedwear.predict`."""
    assert len(expected)
    table = pd.DataFrame(found)[expected.columns].astype(expected.dtypes)
    pd.testing.assert_frame_equal(table, expected, atol=tolerance, rtol=0)
