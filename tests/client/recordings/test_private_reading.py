"""Under DP, no value or label makes reading fail, and a bad one costs only its own time."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fedwear_client.recordings import cache
from fedwear_client.recordings.subjects import find_owner
from fedwear_common.errors import InputError
from fedwear_common.signals.sensors import Preparation

NINE = 1_718_701_200
STRICT = Preparation(sensors=("acc",), rate=50)
PRIVATE = [STRICT.replace(private=True), STRICT.replace(segment=100)]


def on_a_device(folder, preparation):
    """What a device reads. A simulation refuses the same files, before and after."""
    with pytest.raises(InputError):
        folder.load("s", preparation.replace(private=False))
    prepared, facts = cache.prepare_subject(find_owner(Path(folder.location) / "s"), preparation)
    assert facts.problems
    with pytest.raises(InputError, match=r"\.csv: "):
        folder.load("s", preparation)
    return prepared


def by_row(prepared, target):
    labels, rows = prepared.labels[target], np.full(len(prepared.signal), "-", object)
    for first, stop, value in zip(labels.first, labels.stop, labels.value, strict=True):
        rows[first:stop] = labels.classes[int(value)] if labels.classes else f"{value:g}"
    return rows


@pytest.mark.parametrize("preparation", PRIVATE)
@pytest.mark.parametrize(
    ("row", "seconds"),
    [
        (",2,3,b", "aa-abbbb"),
        (",3,2,b", "aaaabbbb"),
        (",2,,b", "aaaabbbb"),
        (",noon,3,b", "aaaabbbb"),
        (",2,inf,b", "aaaabbbb"),
        ("elsewhere,2,3,b", "aaaabbbb"),
        (",2,3,b,c", "aaaabbbb"),
    ],
)
def test_a_bad_row_of_a_label_table_costs_no_other(row, seconds, preparation, walk, study):
    table = f"recording,start,end,activity\n,0,4,a\n{row}\n,4,8,b\n"
    folder = study({"s/a.csv": walk(), "s/activity_labels.csv": table, "t.csv": walk(1)})
    assert "".join(by_row(on_a_device(folder, preparation), "activity")[::50]) == seconds


@pytest.mark.parametrize("preparation", PRIVATE)
def test_text_in_a_regression_s_column_is_unlabelled_and_is_cached(
    preparation, walk, study, monkeypatch
):
    folder = study({"s/a.csv": walk(8, 50).assign(note=np.repeat(["1", "seizure", "3", "4"], 100))})
    preparation = preparation.replace(targets=(("note", "regression"),))
    assert "".join(by_row(on_a_device(folder, preparation), "note")[::100]) == "1-34"
    monkeypatch.delattr(cache, "assemble")
    cache.prepare_subject(find_owner(Path(folder.location) / "s"), preparation)


FAULTS = {
    "a unit that fits nothing": lambda f: {"s/a.csv": f.assign(acc_z=f.acc_z * 2048)},
    "skin conductance out of range": lambda f: {"s/a.csv": f.assign(eda=120)},
    "text among numbers": lambda f: {
        "s/a.csv": f.assign(acc_y=["x" if i == 9 else 0.1 for i in f.index])
    },
    "two devices": lambda f: {"s/a.csv": f, "s/b.csv": f.assign(acc_y=0.4)},
}
BY_SUBJECT = {
    "no gravity": lambda f: {"s/a.csv": f.assign(acc_z=0).rename(columns={"acc_z": "acc_z (g)"})},
    "a restart that is no copy": lambda f: {"s/a.csv": pd.concat([f, f.assign(acc_y=0.4)])},
}


@pytest.mark.parametrize(
    ("fault", "preparation"),
    [
        *((name, each) for name in FAULTS for each in PRIVATE),
        *((n, PRIVATE[0]) for n in BY_SUBJECT),
    ],
)
def test_no_recorded_value_makes_a_device_refuse(fault, preparation, walk, study):
    folder = study((FAULTS | BY_SUBJECT)[fault](walk(start=NINE).assign(eda=5)))
    signal = on_a_device(folder, preparation.replace(sensors=("acc", "eda"))).signal
    assert (signal.shape, np.isfinite(signal).all()) == ((400, 4), True)
