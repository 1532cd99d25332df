"""A moment in time lies in one segment, however often the files list it."""

import numpy as np
import pandas as pd
import pytest

from fedwear_common.signals.sensors import Preparation
from fedwear_simulation.datasets.folder import Folder

NOON = 1_700_000_000


@pytest.mark.parametrize(
    ("origin", "second", "starts"),
    [
        (NOON, (4, 12), [4, 6, 8, 10]),
        (NOON, (7, 17), [4, 6, 8, 10, 12, 14]),
        (NOON, (0, 16), [0, 2, 4, 6, 8, 10, 12, 14]),
        (NOON, (12, 16), [4, 6, 8, 10, 12, 14]),
        (0, (4, 8), [4, 6, 8, 10]),  # Without dates, what is in pretrain/ may be a copy.
    ],
)
def test_recordings_that_overlap_give_disjoint_segments(tmp_path, origin, second, starts):
    assert cut(tmp_path, origin, {"raw/s1.csv": (4, 12), "pretrain/s1.csv": second}) == starts


@pytest.mark.parametrize("folder", ["raw", "pretrain"])
def test_trials_whose_clocks_each_start_anew_are_not_one_time(tmp_path, folder):
    trials = {f"{folder}/s1/a.csv": (4, 12), f"{folder}/s1/b.csv": (4, 8)}
    assert cut(tmp_path, 0, trials) == [4, 4, 6, 6, 8, 10]


def cut(tmp_path, origin, files):
    """The second at which each segment starts."""
    for name, (start, end) in files.items():
        seconds = np.arange(50 * start, 50 * end) / 50
        columns = {"timestamp": origin + seconds, "acc_x (g)": seconds, "acc_y (g)": 0}
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        frame = pd.DataFrame(columns | {"acc_z (g)": -1})
        frame.to_csv(tmp_path / name, index=False)
    prepared = Folder(tmp_path).load("s1", Preparation(sensors=("acc",), rate=50, segment=100))
    return np.sort(prepared.signal[prepared.stretches.first, 0]).round(3).tolist()
