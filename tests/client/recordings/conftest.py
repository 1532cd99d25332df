import numpy as np
import pandas as pd
import pytest

from fedwear_client.recordings.single import prepare_recording
from fedwear_common.signals.sensors import Preparation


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

    def prepare(content, sensors=("acc",), *, name="recording.csv", **settings):
        folder = tmp_path_factory.mktemp("recording")
        for file, held in (content if isinstance(content, dict) else {name: content}).items():
            text = held.to_csv(index=False) if isinstance(held, pd.DataFrame) else held
            (folder / file).write_bytes(text.encode() if isinstance(text, str) else text)
        path = folder if isinstance(content, dict) else folder / name
        return prepare_recording(path, Preparation(sensors=sensors, **{"rate": 50} | settings))

    return prepare
