import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fedwear_client.recordings import cache
from fedwear_common.errors import InputError
from fedwear_common.signals.sensors import Preparation
from fedwear_simulation.datasets.folder import Folder

ACC = Preparation(sensors=("acc",), rate=50)
UNIX_MS = 1_710_496_800_000  # 2024-03-15 10:00:00


def recording(x=0.0, *, start=0, step=20, extra=("", "")):
    """Ten seconds at rest, timed in milliseconds."""
    rows = (f"{start + t},{x},0,-1{extra[1]}\n" for t in range(0, 10_000, step))
    return f"timestamp,acc_x,acc_y,acc_z{extra[0]}\n" + "".join(rows)


@pytest.fixture
def make(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDWEAR_CACHE", str(tmp_path / "cache"))

    def write(files, *, zipped=False):
        root = tmp_path / "data"
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text, encoding="utf-8")
        if zipped:
            shutil.make_archive(root, "zip", tmp_path, "data")
        return Folder(root.with_suffix(".zip") if zipped else root)

    return write


def spans(found):
    return list(
        zip(*(column.tolist() for column in (found.first, found.stop, found.value)), strict=True)
    )


STUDY = {
    "raw/subject_10.csv": recording(extra=(",eda", ",2")),
    "raw/subject_02.csv": recording(step=10),
    "raw/.DS_Store": "",
    "pretrain/subject_02/night.csv": recording(extra=(",label", ",secret")),
    "pretrain/subject_11.csv": recording(),
    "processed/subject_99.csv": "derived",
    "README.txt": "About this study",
    "train/activity_labels.csv": "subject,start,end,label\n02,0,4000,walk\n2,4000,9000,sit\n",
    "train/fatigue_labels.csv": "Subject;Start;End;Fatigue\nSUBJECT_10;2000;60000;3,5\n",
}


@pytest.mark.parametrize("zipped", [False, True])
def test_the_documented_layout(zipped, make):
    folder = make(STUDY, zipped=zipped)
    assert folder.subjects == ("subject_02", "subject_10", "subject_11")
    assert folder.layout(folder.subjects).rates == {"acc": 50, "eda": 50}
    assert folder.layout(["subject_02"]).rates == {"acc": 50}
    both = ACC.replace(sensors=("acc", "eda"))
    two, ten, eleven = (folder.load(subject, both) for subject in folder.subjects)
    assert spans(two.stretches) == [(0, 500, 0), (500, 1000, 0)]
    assert (two.labels["activity"].classes, spans(two.labels["activity"])) == (
        ("sit", "walk"),
        [(0, 200, 1), (200, 450, 0)],
    )
    assert np.isnan(two.signal[:, 3]).all()
    assert (spans(ten.labels["fatigue"]), list(ten.labels)) == ([(100, 500, 3.5)], ["fatigue"])
    assert (len(eleven.signal), eleven.labels) == (500, {})


def test_a_subject_without_the_sensor_loads_empty(make):
    prepared = make(STUDY).load("subject_02", ACC.replace(sensors=("eda",)))
    assert (prepared.signal.shape, spans(prepared.stretches)) == ((0, 1), [])


@pytest.mark.parametrize(
    ("names", "subjects"),
    [
        (["study/s1/a.csv", "study/s2/a.csv"], ("s1", "s2")),
        (["study/raw/s1.csv"], ("s1",)),
        (["s1/a.csv", "s1/b.csv"], ("s1",)),
        (["s1/morning/acc.csv", "s1/evening/acc.csv"], ("s1",)),
        (["acc.csv", "Metadata.csv"], ("data",)),
    ],
)
def test_a_wrapping_folder_is_told_from_a_lone_subject(names, subjects, make):
    assert make(dict.fromkeys(names, "unread")).subjects == subjects


def test_a_subject_may_hand_in_zipped_exports(make, tmp_path):
    make({"s1/day/acc.csv": recording(), "s2.csv": recording()})
    day = tmp_path / "data/s1/day"
    shutil.make_archive(day, "zip", day)
    shutil.rmtree(day)
    folder = make({"fatigue_labels.csv": "subject,recording,fatigue\ns1,day.zip,4"}, zipped=True)
    assert spans(folder.load("s1", ACC).labels["fatigue"]) == [(0, 500, 4)]


def test_other_subjects_files_and_rows_do_no_harm(make):
    labels = "subject,fatigue\ns1,7\ns2,exhausted\n"
    folder = make({"s1.csv": recording(), "s2.csv": "broken", "fatigue_labels.csv": labels})
    assert spans(folder.load("s1", ACC).labels["fatigue"]) == [(0, 500, 7)]


def test_a_broken_sensor_stops_only_a_study_that_names_it(make):
    folder = make({"s1/acc.csv": recording(), "s1/eda.csv": "broken"})
    assert (folder.layout(["s1"]).rates, len(folder.load("s1", ACC).signal)) == ({"acc": 50}, 500)
    with pytest.raises(InputError, match=r"eda\.csv"):
        folder.load("s1", ACC.replace(sensors=("acc", "eda")))


def test_a_recording_in_two_formats_is_not_counted_twice(make):
    with pytest.raises(InputError, match="same recording name"):
        make({"s1.csv": recording(), "s1.txt": recording()}).load("s1", ACC)


def test_labels_per_recording(make):
    files = {f"s1/{name}.csv": recording() for name in ("1.morning", "2.evening")}
    files["activity_labels.csv"] = "subject,recording,activity\ns1,2.evening,sit\n"
    files["fatigue_labels.csv"] = "subject,recording,fatigue\ns1,2.evening.csv,9\ns1,1.morning,0\n"
    prepared = make(files).load("s1", ACC)
    assert spans(prepared.labels["fatigue"]) == [(0, 500, 0), (500, 1000, 9)]
    assert spans(prepared.labels["activity"]) == [(500, 1000, 0)]


@pytest.mark.parametrize(
    "interval",
    [
        f"{UNIX_MS + 2000},{UNIX_MS + 5000}",
        f"{UNIX_MS / 1000 + 2},{UNIX_MS / 1000 + 5}",
        "2024-03-15 10:00:02,2024-03-15T11:00:05+01:00",
        "15/03/2024 10:00:02,3/15/2024 10:00:05",
        '15-Mar-2024 10:00:02,"March 15, 2024 10:00:05"',
        f"{45366 + 36001.999 / 86400},{45366 + 36004.999 / 86400}",
    ],
)
def test_intervals_in_any_spelling_of_the_recordings_clock(interval, make):
    labels = f"subject,start_time,end_time,label\ns1,{interval},walk\n"
    folder = make({"s1.csv": recording(start=UNIX_MS), "activity_labels.csv": labels})
    assert spans(folder.load("s1", ACC).labels["activity"]) == [(100, 250, 0)]


@pytest.mark.parametrize(
    ("cause", "labels"),
    [
        ("no 'activity' column", "subject,start,end,doing\ns1,0,9,a"),
        ("no 'end' column", "subject,start,activity\ns1,0,a"),
        ("'beginn' is not understood", "subject,beginn,ende,activity\ns1,0,9,a"),
        ("no 'subject' column", "recording,activity\na,walk"),
        ("none of its subjects", "subject,activity\nAda,walk"),
        ("names the recording 'c'", "subject,recording,activity\ns1,c,walk"),
        ("fit several recordings", "subject,start,end,activity\ns1,0,900,walk"),
        ("falls inside", "subject,start,end,activity\ns1,50000,60000,walk"),
        ("before its start", "subject,start,end,activity\ns1,900,0,walk"),
        ("both a start and an end", "subject,start,end,activity\ns1,900,,walk"),
        ("rows 1 and 2", "subject,recording,start,end,activity\ns1,a,0,90,x\ns1,a,50,99,y"),
    ],
)
def test_doubtful_labels_are_refused(cause, labels, make):
    folder = make({"s1/a.csv": recording(), "s1/b.csv": recording(), "activity_labels.csv": labels})
    with pytest.raises(InputError, match=rf"activity_labels\.csv: .*{cause}"):
        folder.layout(["s1"])
        folder.load("s1", ACC)


@pytest.mark.parametrize(
    ("name", "table", "remedy"),
    [
        ("Fatigue scores.csv", "who,how much\ns1,3", "rename it fatigue_labels.csv"),
        ("diary.tsv", "subject\tactivity\ns1\twalk", "rename it activity_labels.tsv"),
        ("prices.csv", "what,how much\ntea,3", "out of the folder"),
    ],
)
def test_a_table_that_is_no_recording_gets_the_fitting_remedy(name, table, remedy, make):
    folder = make({"s1.csv": recording(), name: table})
    with pytest.raises(InputError, match=remedy):
        folder.layout(folder.subjects)


def test_bad_paths_and_subjects_are_refused(make, tmp_path):
    with pytest.raises(InputError, match="no such file"):
        Folder(tmp_path / "absent")
    with pytest.raises(InputError, match="holds no recording"):
        make({"s1/scan.pdf": ""})
    with pytest.raises(InputError, match="no subject 's2'"):
        make({"s1/a.csv": recording()}).load("s2", ACC)


def test_the_cache_serves_repeats_and_notices_changes(make, monkeypatch, tmp_path):
    builds = []
    assemble = cache.assemble
    monkeypatch.setattr(cache, "assemble", lambda *a: builds.append(a) or assemble(*a))
    first = make({"s1.csv": recording(0.1)}).load("s1", ACC)
    again = make({}).load("s1", ACC)
    assert (len(builds), type(again.signal)) == (1, np.memmap)
    assert make({"s1.csv": recording(0.25)}).load("s1", ACC).signal[0, 0] == 0.25
    assert first.signal[0, 0] == again.signal[0, 0] == np.float32(0.1)
    assert (
        make({"fatigue_labels.csv": "subject,fatigue\ns1,2"})
        .load("s1", ACC)
        .labels["fatigue"]
        .value
        == 2
    )
    (entry,) = (tmp_path / "cache/prepared").iterdir()
    entry.write_bytes(entry.read_bytes()[12:])
    assert make({}).load("s1", ACC).signal[-1].tolist() == [0.25, 0, -1]
    assert len(make({}).load("s1", ACC.replace(rate=25)).signal) == 250
    assert len(builds) == 5


def test_simultaneous_loads_agree_and_leave_one_entry(make, tmp_path):
    folder = make({"s1.csv": recording(0.5), "s2.csv": recording()}, zipped=True)
    with ThreadPoolExecutor(4) as pool:
        loads = list(pool.map(lambda _: folder.load("s1", ACC), range(8)))
    assert all(prepared.signal.tolist() == [[0.5, 0, -1]] * 500 for prepared in loads)
    assert len(list((tmp_path / "cache/prepared").iterdir())) == 1


def test_only_the_private_fingerprint_depends_on_values_and_labels(make):
    changes = [{}, {"raw/subject_02.csv": recording(0.125)}, {"train/fatigue_labels.csv": "other"}]
    prints = [
        (folder.fingerprint(public=True), folder.fingerprint(public=False))
        for folder in (make(STUDY | change) for change in changes)
    ]
    assert [len(set(kind)) for kind in zip(*prints, strict=True)] == [1, 3]
    assert make({}, zipped=True).fingerprint(public=False) == prints[-1][1]
