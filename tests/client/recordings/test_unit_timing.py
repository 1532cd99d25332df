"""Under DP, the work of guessing a unit does not show which recordings are still."""

import numpy as np

from fedwear.owner_data import OwnerData
from fedwear_client.recordings import calibration
from fedwear_common.signals.sensors import Preparation


def record(folder, moving):
    """Writes a device that swings about one axis, or lies still, and states no unit."""
    folder.mkdir()
    time = np.arange(1000) / 50
    for number, swing in enumerate(moving):
        angle, speed = swing * np.sin(4 * time), swing * 4 * np.cos(4 * time)
        noise = np.random.default_rng(number).normal(0, 0.003, (6, len(time)))
        rows = noise + np.array([0 * time, np.sin(angle), np.cos(angle), speed, 0 * time, 0 * time])
        header = "timestamp,acc_x,acc_y,acc_z,gyro_x,gyro_y,gyro_z"
        table = np.column_stack([time, *rows])
        np.savetxt(folder / f"{number}.csv", table, "%.5f", ",", header=header, comments="")
    return OwnerData.open(str(folder), "1")


def test_as_many_files_are_read_whichever_are_still(tmp_path, monkeypatch):
    read, calls = calibration.read_recording, []
    monkeypatch.setattr(calibration, "read_recording", lambda *a: calls.append(a) or read(*a))
    early, late = record(tmp_path / "a", (1, 0, 0)), record(tmp_path / "b", (0, 0, 1))

    def prepare(data, private):
        calls.clear()
        signal = data.load(Preparation(sensors=("acc", "gyro"), rate=50, private=private)).signal
        return len(calls), np.array(signal)

    counts = {}
    for data in early, late:
        (plain, usual), (padded, same) = prepare(data, False), prepare(data, True)
        np.testing.assert_array_equal(usual, same)
        counts[plain] = padded
    assert len(counts) == 2 and len(set(counts.values())) == 1
