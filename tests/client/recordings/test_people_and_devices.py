"""Each person is one subject, each moment counts once, and any target may label it."""

import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from fedwear.owner_data import OwnerData
from fedwear_client.recordings import table
from fedwear_client.recordings.single import each_recording
from fedwear_common.errors import InputError
from fedwear_common.signals.sensors import Preparation
from fedwear_simulation.datasets.check import check

NINE = 1_718_701_200
ACC = Preparation(sensors=("acc",), rate=50)


@pytest.fixture
def marked(walk):
    """Makes dated seconds whose acc_y tells them from others."""
    return lambda mark, start=0, seconds=6: walk(seconds, 50, NINE + start).assign(acc_y=mark)


def marks(prepared):
    return np.unique(prepared.signal[:, 1].astype(float).round(3)).tolist()


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize(
    ("column", "suffix"), [("subject", "csv"), ("Participant ID", "csv"), ("user", "parquet")]
)
def test_a_subject_column_beats_the_files_names(
    column, suffix, interleaved, marked, study, monkeypatch
):
    monkeypatch.setattr(table, "_BLOCK_BYTES", 9000)
    files = {"fatigue_labels.csv": "subject,fatigue\np1,1\np2,2\np3,3"}
    for day, prefix in enumerate("pP"):
        people = [
            marked(n / 10, 86_400 * day).assign(**{column: f"{prefix}{n}"}) for n in (1, 2, 3)
        ]
        frame = pd.concat(people).sort_values(["timestamp" if interleaved else column, "timestamp"])
        files[f"day{day}.{suffix}"] = frame if suffix == "csv" else frame.to_parquet(index=False)
    folder = study(files)
    assert folder.subjects == ("p1", "p2", "p3")
    assert folder.layout(["p3"]).rates["acc"] == 50
    for number, name in enumerate(folder.subjects, 1):
        prepared = folder.load(name, ACC)
        assert (len(prepared.signal), marks(prepared)) == (600, [number / 10])
        assert set(prepared.labels["fatigue"].value) == {number}


def test_a_repeated_header_or_a_total_is_no_person(marked, study):
    text = "".join(marked(0.1).assign(user=name).to_csv(index=False) for name in "abc")
    assert study({"all.csv": text + ",,,,,,,Total"}).subjects == ("a", "b", "c")


def test_a_fault_in_one_person_s_rows_is_theirs_alone(marked, study):
    rows = pd.concat([marked(0.1).assign(user="a"), marked("broken").assign(user="b")])
    report = check(study({"all.csv": rows}))
    assert report.subjects["a"].seconds == 6
    assert "'broken' in data row 301" in report.problems[0]


def test_labels_may_still_use_the_name_of_a_one_person_file(marked, study):
    files = {"s1.csv": marked(0.1).assign(user="Ada"), "mood_labels.csv": "subject,mood\ns1,glad"}
    assert study(files).load("Ada", ACC).labels["mood"].classes == ("glad",)


@pytest.mark.parametrize("form", ["one table", "a file each", "names", "a zip inside"])
def test_a_device_refuses_the_data_of_several_people(form, marked, study, tmp_path):
    one, two = marked(0.1).assign(user="a"), marked(0.2, 100).assign(user="b")
    files = {"a file each": {"x.csv": one, "y.csv": two}}
    files["names"] = {"subject_1.csv": marked(0.1), "subject_2.csv": marked(0.2, 100)}
    path = study(files.get(form, {"all.csv": pd.concat([one, two])})).location
    if form == "a zip inside":
        shutil.make_archive(tmp_path / "outer/inner", "zip", path)
        path = str(tmp_path / "outer")
    for use in (OwnerData.check, lambda own: own.load(ACC)):
        with pytest.raises(InputError, match=r"(2|several) people"):
            use(OwnerData.open(path, "a"))


def test_a_real_device_imports_no_data_set_and_windows_need_only_numpy(marked, study):
    script = (
        "import sys, fedwear_client.recordings.windows\n"
        "assert not {'pyarrow', 'torch'} & sys.modules.keys()\n"
        "from fedwear.owner_data import OwnerData\n"
        "OwnerData.open(sys.argv[1], 'me').check()\n"
        "assert 'fedwear_simulation' not in sys.modules"
    )
    path = study({"subject_1.csv": marked(0.1)}).location
    subprocess.run([sys.executable, "-c", script, path], check=True)


@pytest.mark.parametrize(
    "names",
    [
        (
            "s/MW_2024-06-18T09.00.00_C4_Accelerometer_50.000Hz",
            "s/MW_2024-06-18T09.00.00_C4_Gyroscope_50.000Hz",
        ),
        ("s/Polar_20240618_085959_ACC", "s/Polar_20240618_090001_GYRO"),
        ("s_acc", "s_gyro"),
        ("s/accelerometer", "s/gyroscope"),
    ],
)
def test_one_file_for_each_sensor_is_one_recording(names, marked, study):
    frame = marked(0.1)
    parts = (frame.iloc[:, c].set_axis(list("txyz"), axis=1) for c in ([0, 1, 2, 3], [0, 4, 5, 6]))
    folder = study({f"{name}.csv": part for name, part in zip(names, parts, strict=True)})
    prepared = folder.load("s", ACC.replace(sensors=("acc", "gyro")))
    np.testing.assert_allclose(prepared.signal, frame.iloc[:, 1:], atol=1e-4)


def test_a_sensor_s_own_file_joins_the_recording_beside_it(marked, study):
    pulse = pd.DataFrame({"time (s)": NINE + np.arange(6), "bpm": 70})
    found = check(study({"s/motion.csv": marked(0.1), "s/hr.csv": pulse})).subjects["s"]
    assert (found.recordings, found.sensors) == (1, ["acc", "gyro", "hr"])


def test_the_empty_file_of_a_sensor_that_was_off_is_passed_over(marked, study):
    report = check(study({"s/acc.csv": marked(0.1).iloc[:, :4], "s/gyroscope.csv": "time,x,y,z\n"}))
    assert (report.problems, report.subjects["s"].sensors) == ([], ["acc"])


@pytest.mark.parametrize("segment", [None, 100])
@pytest.mark.parametrize(
    ("one", "other", "choice"),
    [
        ("s/phone.csv", "s/watch.csv", "watch"),
        ("s/phone/acc.csv", "s/watch/acc.csv", "Watch"),
        ("s/MW_AAAA.csv", "s/MW_BBBB.csv", "bbbb"),
        ("s_hip.csv", "s_wrist.csv", "wrist"),
        ("phone/s.csv", "watch/s.csv", "watch"),
        ("s/Accelerometer.csv", "s/WristMotion.csv", "watch"),
    ],
)
def test_two_devices_at_one_time_need_a_choice(one, other, choice, segment, marked, study):
    files, preparation = {one: marked(0.1), other: marked(0.2, 1)}, ACC.replace(segment=segment)
    with pytest.raises(InputError, match=r"data\.device"):
        study(files).load("s", preparation)
    assert marks(study(files, device=choice).load("s", preparation)) == [0.2]


def test_two_devices_in_one_table_need_a_choice_too(marked, study):
    files = {
        "s.csv": pd.concat([marked(0.1).assign(device="hip"), marked(0.2).assign(device="arm")])
    }
    with pytest.raises(InputError, match=r"two devices.*data\.device"):
        study(files).load("s", ACC)
    assert marks(study(files, device="arm").load("s", ACC)) == [0.2]


def test_a_copy_of_some_time_counts_once(marked, study, tmp_path):
    whole = marked(0.1, seconds=40)
    assert (
        len(study({"s/a.csv": whole[:1500], "s/b.csv": whole[500:]}).load("s", ACC).signal) == 2000
    )
    assert [len(p.signal) for _, _, p in each_recording(tmp_path / "study", ACC)] == [1500, 500]


def test_any_target_comes_from_its_table_or_its_column(marked, study):
    frame = marked(0.1).assign(posture=np.repeat(["1", "up"], 150), pain=np.repeat([2, 3], 150))
    folder = study({"s.csv": frame, "Mood Labels.csv": "subject,mood\ns,7.5"})
    assert {n: own.value.tolist() for n, own in folder.load("s", ACC).labels.items()} == {
        "mood": [7.5]
    }
    for kind, classes in ((None, None), ("classification", ("2", "3"))):
        targets = (("posture", None), ("pain", kind), ("absent", "classification"))
        labels = folder.load("s", ACC.replace(targets=targets)).labels
        assert [own.classes for own in labels.values()] == [("1", "up"), classes, ()]
    with pytest.raises(InputError, match="'up' in data row 151"):
        folder.load("s", ACC.replace(targets=(("posture", "regression"),)))


def test_a_recording_that_is_named_like_labels_is_a_recording(marked, study):
    assert study({"walk_with_labels.csv": marked(0.1)}).subjects == ("walk_with_labels",)


def test_data_check_lists_every_problem_of_a_subject(marked, study):
    files = {f"s/{name}.csv": marked("broken") for name in "ab"} | {"s/good.csv": marked(0.1)}
    files |= {"s/e/acc.csv": "x,y,z\n0,0,1", "s/e/eda.csv": "eda\n2", "s/run.fit": ".FIT"}
    files |= {"activity_labels.csv": "subject,start\ns,1", "mood_labels.csv": "mood\n1"}
    report = check(study(files))
    named = sorted(problem.split(": ")[0].rpartition("study/")[2] for problem in report.problems)
    assert named == sorted(files.keys() - {"s/good.csv", "s/run.fit"})
    assert report.subjects["s"].seconds == 6
    assert "Garmin FIT" in report.unread_files[0]
