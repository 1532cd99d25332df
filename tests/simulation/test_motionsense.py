import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest

from fedwear_client.recordings.files import File
from fedwear_common.errors import InputError
from fedwear_common.signals.sensors import Preparation
from fedwear_simulation.datasets.catalogue import open_dataset
from fedwear_simulation.datasets.folder import Folder

ACC = Preparation(sensors=("acc",), rate=50)
BOTH = Preparation(sensors=("acc", "gyro"), rate=50)
TRIALS = {"dws_2": 300, "dws_11": 90, "sit_5": 450, "wlk_7": 520}
A, B, C = "A_DeviceMotion_data", "B_Accelerometer_data", "C_Gyroscope_data"


def axes(table, name):
    return table[[f"{name}.{axis}" for axis in "xyz"]].to_numpy()


def acc_and_gyro(table):
    acc = axes(table, "gravity") + axes(table, "userAcceleration")
    return np.hstack([acc, axes(table, "rotationRate")])


def write(folder, subjects=(1, 2, 10)):
    """Invented values in the real layout. Returns each subject's acc and gyro, end to end."""
    names = ["attitude.roll", "attitude.pitch", "attitude.yaw"]
    names += [f"{q}.{a}" for q in ("gravity", "rotationRate", "userAcceleration") for a in "xyz"]
    signals = {str(subject): [] for subject in subjects}
    for trial, rows in TRIALS.items():
        (folder / trial).mkdir(parents=True, exist_ok=True)
        for subject in subjects:
            values = np.random.default_rng([subject, rows]).normal(0, 0.1, (rows, 12)).round(6)
            table = pd.DataFrame(values, columns=names).assign(**{"gravity.y": 0.98})
            signals[str(subject)].append(signal := acc_and_gyro(table))
            if folder.name in (B, C):
                table = pd.DataFrame(signal[:, :3], columns=list("xyz"))
            table.to_csv(folder / trial / f"sub_{subject}.csv")
    return {subject: np.vstack(parts) for subject, parts in signals.items()}


def zipped(folder, top="", compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path := folder.with_suffix(".zip"), "w", compression) as archive:
        for file in sorted(folder.rglob("*.csv")):
            name = file.relative_to(folder.parent)
            archive.write(file, f"{top}{name}")
            archive.writestr(f"__MACOSX/{name.parent}/._{name.name}", b"\0\5\26\7")
    return path


@pytest.fixture
def folder(tmp_path):
    write(tmp_path / A)
    return tmp_path / A


@pytest.mark.parametrize("part", [A, B])
@pytest.mark.parametrize(
    "pack",
    [lambda f: f, lambda f: f.parent, zipped, lambda f: zipped(f, top=f"{f.name}/")],
    ids=["folder", "its parent", "zip", "doubled zip"],
)
def test_each_trial_is_one_labelled_stretch_of_unchanged_values(tmp_path, part, pack):
    signals = write(tmp_path / part)
    dataset = open_dataset(str(pack(tmp_path / part)))
    assert dataset.name == {A: "MotionSense", B: "MotionSense part B"}[part]
    assert dataset.subjects == ("1", "2", "10")
    assert dataset.layout(["2"]).rates == ({"acc": 50, "gyro": 50} if part == A else {"acc": 50})
    prepared = dataset.load("10", BOTH)
    signals["10"][:, 3:] += np.nan if part == B else 0
    np.testing.assert_allclose(prepared.signal, signals["10"], atol=1e-6)
    for spans in prepared.stretches, prepared.labels["activity"]:
        assert spans.first.tolist() == [0, 300, 390, 840]
        assert spans.stop.tolist() == [300, 390, 840, 1360]
    assert [
        prepared.labels["activity"].classes[int(i)] for i in prepared.labels["activity"].value
    ] == [t[:3] for t in TRIALS]
    assert not prepared.stretches.value.any()
    assert list(prepared.labels) == ["activity"]


def test_segments_keep_their_labels_when_short_trials_yield_none(folder):
    dataset = open_dataset(str(folder))
    prepared = dataset.load("1", ACC.replace(segment=250))
    assert prepared.stretches.value.tolist() == [0, 0, 0, 5]
    assert prepared.labels["activity"].value.tolist() == [0, 2, 5, 5]
    whole = dataset.load("1", ACC).signal
    np.testing.assert_allclose(prepared.signal, whole[np.r_[:250, 390:640, 840:1340]], atol=1e-6)
    assert dataset.load("1", ACC.replace(segment=500)).labels["activity"].value.tolist() == [5]
    assert dataset.load("1", ACC.replace(segment=600)).signal.shape == (0, 3)


def test_another_rate_is_resampled(folder):
    prepared = open_dataset(str(folder)).load("1", ACC.replace(rate=25))
    assert prepared.labels["activity"].stop.tolist() == [150, 195, 420, 680]


def test_a_subject_opens_only_their_own_files_and_only_once(folder, monkeypatch):
    opened, real = [], File.open
    monkeypatch.setattr(File, "open", lambda file: opened.append(file.parts[-1]) or real(file))
    open_dataset(str(folder)).load("1", ACC)
    assert set(opened) == {"sub_1.csv"}
    opened.clear()
    open_dataset(str(folder)).load("1", ACC)
    assert not opened


@pytest.mark.parametrize(("present", "tested"), [((2, 6, 19), ("6", "19")), ((2, 3), None)])
def test_a_partial_copy_offers_the_test_subjects_that_it_has(tmp_path, present, tested):
    write(tmp_path, present)
    (tmp_path / "sit_5/sub_2.csv").unlink()
    dataset = open_dataset(str(tmp_path))
    assert dataset.protocols.test_subjects == tested
    assert dataset.load("2", ACC).labels["activity"].value.tolist() == [0, 0, 5]
    with pytest.raises(InputError, match=r"no subject '1'\. Name one of 2, "):
        dataset.load("1", ACC)


def test_parts_side_by_side_are_never_mixed(tmp_path):
    write(tmp_path / C, [3])
    with pytest.raises(InputError, match="part C, which has no acceleration"):
        open_dataset(str(tmp_path))
    write(tmp_path / B, [2])
    assert open_dataset(str(tmp_path)).subjects == ("2",)
    write(tmp_path / A, [1])
    assert open_dataset(str(tmp_path)).subjects == ("1",)
    shutil.copytree(tmp_path / A, tmp_path / "backup" / A)
    with pytest.raises(InputError, match="several copies"):
        open_dataset(str(tmp_path))


def test_only_the_private_fingerprint_follows_values_and_labels(folder):
    def fingerprints(path=folder):
        return [open_dataset(str(path)).fingerprint(public=public) for public in (True, False)]

    seen = [fingerprints()]
    assert fingerprints(zipped(folder)) == seen[0]
    file = folder / "wlk_7/sub_2.csv"
    file.write_text(file.read_text().replace("0.98", "0.97", 1))
    seen.append(fingerprints())
    (folder / "wlk_7").rename(folder / "jog_7")
    seen.append(fingerprints())
    assert [len(set(kind)) for kind in zip(*seen, strict=True)] == [1, 3]


def test_a_truncated_zip_is_refused(folder):
    path = zipped(folder)
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(InputError, match=rf"{A}\.zip: it cannot be unpacked.*Copy it again"):
        open_dataset(str(path))


def test_a_trial_with_a_damaged_name_is_not_taken_for_a_missing_one(folder):
    path = zipped(folder)
    path.write_bytes(b"wlk_7/sub_2.bsv".join(path.read_bytes().rsplit(b"wlk_7/sub_2.csv", 1)))
    with pytest.raises(InputError, match=r"sub_2\.bsv: it cannot be unpacked"):
        open_dataset(str(path))


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_damaged_member_is_named_and_harms_no_other_subject(folder, compression):
    path = zipped(folder, compression=compression)
    content = bytearray(path.read_bytes())
    content[content.index(b"wlk_7/sub_2.csv") + 5000] ^= 1
    path.write_bytes(content)
    dataset = open_dataset(str(path))
    assert len(dataset.load("1", ACC).signal) == 1360
    with pytest.raises(InputError, match=r"wlk_7/sub_2\.csv: it cannot be unpacked.*Copy it again"):
        dataset.load("2", ACC)


@pytest.mark.parametrize("name", ["missing.zip", "synthetics", "", "x" * 5000, "a\0b"], ids=len)
def test_a_name_of_nothing_is_refused_with_the_choices(name):
    with pytest.raises(InputError, match="Name a folder or zip, motionsense, synthetic") as refusal:
        open_dataset(name)
    assert str(refusal.value).startswith(name)


def test_another_layout_is_users_own_data(folder):
    dataset = open_dataset(str(folder / "wlk_7"))
    assert isinstance(dataset, Folder)
    assert dataset.subjects == ("sub_1", "sub_2", "sub_10")


def test_a_location_opens_the_same_data_from_another_process_and_folder(folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    datasets = [open_dataset(name) for name in (zipped(folder).name, A, "synthetic:7")]
    script = (
        "import sys; from fedwear_simulation.datasets.catalogue import open_dataset\n"
        "for name in sys.argv[1:]: print(open_dataset(name).fingerprint(public=False))"
    )
    command = [sys.executable, "-c", script, *(dataset.location for dataset in datasets)]
    printed = subprocess.check_output(command, cwd=folder, text=True)
    assert printed.split() == [dataset.fingerprint(public=False) for dataset in datasets]


def test_the_real_archive_has_the_known_windows_and_values(motionsense):
    dataset, windows = open_dataset(str(motionsense)), {}
    assert dataset.subjects == tuple(map(str, range(1, 25)))
    for subject in dataset.subjects:
        prepared = dataset.load(subject, BOTH)
        lengths = prepared.stretches.stop - prepared.stretches.first
        assert len(lengths) == 15
        windows[subject] = sum(len(range(0, length - 399, 200)) for length in lengths)
    assert sum(windows.values()) == 6526
    assert sum(windows[subject] for subject in dataset.protocols.test_subjects) == 1402
    raw = []
    for file in dataset.trials["24"]:
        with file.open() as handle:
            raw.append(acc_and_gyro(pd.read_csv(handle)))
    np.testing.assert_allclose(prepared.signal, np.vstack(raw), atol=1e-6)
