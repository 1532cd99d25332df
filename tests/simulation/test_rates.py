"""A study's rate follows its data, and its model declares the slowest that it is right on."""

import pytest

from fedwear_common.errors import InputError
from fedwear_common.learning.spec import Contract
from fedwear_common.settings.schema import Settings
from fedwear_simulation.datasets.folder import Folder
from fedwear_simulation.survey import fill_in


def walking(folder, name, rate):
    rows = "".join(f"{i / rate:.4f},0,0.{i % 3},-1,walk\n" for i in range(round(8 * rate)))
    (folder / f"{name}.csv").write_text(f"time,acc_x,acc_y,acc_z,activity\n{rows}")
    return Folder(folder)


@pytest.mark.parametrize(
    ("recorded", "rate", "lowest"), [(100, 50, 20), (32, 50, 20), (25, 25, 18.75), (20, 20, 15)]
)
def test_the_default_rate_follows_the_slowest_motion(recorded, rate, lowest, tmp_path):
    walking(tmp_path, "fast", 100)
    data = fill_in(Settings(), walking(tmp_path, "slow", recorded), ["fast", "slow"]).data
    assert (data.rate, data.lowest_rate) == (rate, lowest)


def test_a_model_refuses_what_is_slower_than_it_declares_even_from_the_cache(tmp_path):
    folder = walking(tmp_path, "s", 12.5)
    contract = Contract(sensors=("acc",), rate=20, window=40, hop=20)
    assert len(folder.load("s", contract.preparation()).signal) == 160
    with pytest.raises(InputError, match=r"12\.5 Hz.*15 Hz or more"):
        folder.load("s", contract.replace(lowest_rate=15).preparation())
