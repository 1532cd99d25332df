"""Models and recordings for these tests."""

import numpy as np
import pandas as pd
import torch
from torch import nn

from fedwear_client.edge.predictor import Output
from fedwear_client.recordings.windows import Windows
from fedwear_common.learning.model import Model
from fedwear_common.learning.model_file import MODEL_FILE, Provenance, save_model
from fedwear_common.learning.spec import Contract, ModelSpec
from fedwear_common.settings.schema import Architecture
from fedwear_common.signals.sensors import SENSORS, Preparation, columns
from fedwear_common.targets.kinds import Classification, Regression
from fedwear_simulation.datasets.synthetic import Synthetic
from fedwear_simulation.datasets.synthetic.schedule import CLASSES

MOTION, WRIST = ("acc", "gyro"), ("acc", "gyro", "ppg", "eda", "temp")
DISPLAY = tuple(f"<i>{name.title()}" for name in CLASSES)
ACTIVITY = Classification(name="activity", window=200, hop=100, classes=CLASSES, display=DISPLAY)
FATIGUE = Regression(name="fatigue", window=600, hop=600, range=(0, 10))
POSTURE = Classification(name="body-posture", window=300, hop=150, classes=("low", "high"))


def contract(sensors, targets, rate=50):
    window = min((target.window for target in targets), default=200)
    return Contract(sensors=sensors, rate=rate, window=window, hop=window // 2, targets=targets)


@torch.no_grad()
def model(sensors=("acc",), targets=(ACTIVITY,), rate=50, hidden=0, familiar=(), **architecture):
    """Builds a random encoder, with heads that are scaled to one subject and roughly fitted."""
    spec = ModelSpec(
        contract=contract(sensors, targets, rate),
        architecture=Architecture(**{"encoder": "strided", "features": "rich"} | architecture),
        hidden=(hidden,) * len(targets),
        familiar=familiar,
    )
    built = Model.initial(spec, 0)
    prepared = Synthetic().load("20", Preparation(sensors=sensors, rate=rate))
    for target in targets:
        head, windows = built.heads[target.name], Windows.cut(prepared, target.window, 7)
        chosen = np.linspace(0, len(windows) - 1, 48).astype(int)
        inputs = built.inputs(target.name, torch.from_numpy(windows.rows(chosen))).nan_to_num()
        head.scaling.centre[:], head.scaling.scale[:] = inputs.mean(0), 1 / (inputs.std(0) + 0.1)
        last, seen = head.layers[-1], head.layers[:-1](head.scaling(inputs))
        if target.kind == "classification":
            labels = torch.tensor(windows.classes("activity", CLASSES)[chosen]) % target.outputs
            wanted = 6 * head.encode(labels)
        else:
            wanted = head.encode(torch.tensor(windows.scores("fatigue")[chosen]).float())
        if target.name in familiar:  # Half of the windows will be unfamiliar.
            precision = built.familiarity[target.name].precision.fill_(1)
            precision /= built.unfamiliarity(target.name, inputs).median()
        ridge = seen.T @ seen + 100 * torch.eye(seen.shape[1])
        last.weight[:] = torch.linalg.solve(ridge, seen.T @ wanted).T
    return built


def save_run(folder, *, provenance=None, **how):
    folder.mkdir(exist_ok=True)
    provenance = provenance or Provenance(synthetic=True, private=False, asked=1)
    save_model(folder / MODEL_FILE, model(**how), provenance)
    return folder


class Recurrent(nn.Module):
    """An encoder of ordinary torch layers."""

    def __init__(self, channels):
        super().__init__()
        self.front = nn.Sequential(
            nn.Conv1d(channels, 16, 9, 4), nn.GroupNorm(4, 16), nn.GELU(), nn.Conv1d(16, 16, 5, 4)
        )
        self.memory = nn.GRU(16, 16, batch_first=True)
        self.attention = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)

    def forward(self, signals):
        return self.attention(self.memory(self.front(signals).mT)[0]).mean(1)


class Probe:
    """A model whose answer moves with every value of its window, and with its baseline."""

    synthetic = True

    def __init__(
        self, sensors=MOTION, window=100, hop=50, long=300, classes=("a",), personal=False
    ):
        short = classes and [
            Classification(name="activity", window=window, hop=hop, classes=classes)
        ]
        targets = [*short, *([Regression(name="fatigue", window=long, hop=long)] if long else [])]
        self.contract, self.personal = contract(sensors, tuple(targets)), personal

    def baseline_size(self, target):
        return 2 * (self.personal and target == "fatigue")

    def answer(self, target, windows, baseline=None):
        flat = np.nan_to_num(windows.reshape(len(windows), -1).astype(float), nan=7)
        sums = flat @ np.sin(np.arange(flat.shape[1]) ** 2.0)
        if target == "activity":
            return Output(sums[:, None])
        usual = 0 if baseline is None else baseline[0] / baseline[1]
        return Output(sums - usual, None, sums[:, None] if self.personal else None)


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


def on_a_table(seconds, rate=50, noise=0.003, width=3):
    """Returns the rows of motion sensors that lie flat, with white noise."""
    rows = np.random.default_rng(1).normal(0, noise, (round(seconds * rate), width))
    rows[:, 2] -= 1
    return rows.astype(np.float32)


def streamed(predictor, times, rows, sizes=(500,)):
    edges = np.resize(sizes, len(times)).cumsum()
    edges = edges[edges < len(times)]
    chunks = zip(np.split(times, edges), np.split(rows, edges), strict=True)
    return [row for chunk in chunks for row in predictor.push(*chunk)] + predictor.close()


def write(path, sensors, times, rows):
    units = {"acc": " (g)", "gyro": " (rad/s)", "temp": " (C)"}
    names = [c + units.get(s, "") for s in sensors for c in SENSORS[s].channels]
    index = pd.Index(times, name="time (s)")
    pd.DataFrame(rows, index, names).to_csv(path)
    return path


def assert_same(found, expected, tolerance=1e-4):
    """Compares predictions with the table of `fedwear.predict`."""
    assert len(expected)
    expected = expected.infer_objects()
    table = pd.DataFrame(found).replace("", None)[expected.columns].astype(expected.dtypes)
    pd.testing.assert_frame_equal(table, expected, atol=tolerance, rtol=0)
