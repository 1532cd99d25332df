import numpy as np
import pandas as pd
import pytest

from fedwear_client.recordings.single import prepare_recording
from fedwear_common.signals.reading_options import ReadingOptions
from fedwear_common.signals.sensors import Preparation
from fedwear_simulation.datasets.folder import Folder


@pytest.fixture(scope="session")
def walk():
    """Makes a recording in g and rad/s whose value at any time is known."""

    def make(seconds=8, rate=100, start=0):
        t = start + np.arange(round(seconds * rate)) / rate
        sway = np.sin(2 * np.pi * 1.5 * t)
        axes = {"acc_x": 0.3 * sway, "acc_y": 0.1, "acc_z": -1 + 0.2 * np.cos(2 * np.pi * t)}
        axes |= {"gyro_x": 2 * sway, "gyro_y": -0.5, "gyro_z": 0.25 * sway}
        return pd.DataFrame({"timestamp": t, **axes}).round(6)

    return make


@pytest.fixture(scope="session")
def read(tmp_path_factory):
    """Prepares a frame, a text, or a dict of those as an export folder."""

    def prepare(content, sensors=("acc",), *, name="recording.csv", options=(), **settings):
        folder = tmp_path_factory.mktemp("recording")
        save(folder, content if isinstance(content, dict) else {name: content})
        path = folder if isinstance(content, dict) else folder / name
        preparation = Preparation(sensors=sensors, **{"rate": 50} | settings)
        return prepare_recording(path, preparation, ReadingOptions(**dict(options)))

    return prepare


@pytest.fixture
def study(tmp_path):
    """Writes frames and texts by their paths, and opens the folder with these reading options."""

    def make(files, **options):
        save(tmp_path / "study", files)
        return Folder(tmp_path / "study", ReadingOptions(**options))

    return make


def save(folder, files):
    for name, held in files.items():
        text = held.to_csv(index=False) if isinstance(held, pd.DataFrame) else held
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
