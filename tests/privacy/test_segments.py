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
        (0, (4, 8), [4, 4, 6, 6, 8, 10]),  # Trials whose clocks each start anew are not one time.
    ],
)
def test_dated_recordings_that_overlap_give_disjoint_segments(tmp_path, origin, second, starts):
    for folder, (start, end) in ("raw", (4, 12)), ("pretrain", second):
        seconds = np.arange(50 * start, 50 * end) / 50
        columns = {"timestamp": origin + seconds, "acc_x (g)": seconds, "acc_y (g)": 0}
        (tmp_path / folder).mkdir()
        frame = pd.DataFrame(columns | {"acc_z (g)": -1})
        frame.to_csv(tmp_path / folder / "s1.csv", index=False)
    prepared = Folder(tmp_path).load("s1", Preparation(sensors=("acc",), rate=50, segment=100))
    assert np.sort(prepared.signal[prepared.stretches.first, 0]) == pytest.approx(starts, abs=1e-3)
