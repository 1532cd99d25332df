"""Units are stated or fit closely, and signal that is no signal is a gap or is pointed out."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.transform import Rotation

from fedwear.owner_data import OwnerData
from fedwear_client.recordings import columns as spellings
from fedwear_common.errors import InputError
from fedwear_common.signals.sensors import SENSORS, Preparation
from fedwear_common.signals.units import PhysicalUnit
from fedwear_simulation.datasets.check import check

ACC, GYRO = ["acc_x", "acc_y", "acc_z"], ["gyro_x", "gyro_y", "gyro_z"]
MOTION = Preparation(sensors=("acc", "gyro"), rate=50)


def scaled(frame, columns, factor):
    return frame.assign(**{column: frame[column] * factor for column in columns})


def swinging(angle, hertz=0.5, seconds=12):
    """A limb that swings about x, with acceleration and rotation that agree."""
    t = np.arange(50 * seconds) / 50
    turned = Rotation.from_rotvec(np.outer(angle * np.sin(2 * np.pi * hertz * t), [1, 0, 0]))
    speed = np.outer(2 * np.pi * hertz * angle * np.cos(2 * np.pi * hertz * t), [1, 0, 0])
    pull = 0.003 * speed[:, [1, 2, 0]] ** 2
    values = np.column_stack([t, turned.inv().apply([0, 0, -1]) - pull, speed])
    return pd.DataFrame(values, columns=["timestamp", *ACC, *GYRO])


@pytest.mark.parametrize("counts", [32, 256, 512, 2048, 4096, 16384])
def test_raw_counts_are_refused_until_their_size_is_stated(counts, walk, read):
    frame, expected = scaled(walk(), ACC, counts), read(walk()).signal
    with pytest.raises(InputError, match=r"not 1 g in any known unit.*data\.units"):
        read(frame)
    stated = read(frame, options={"units": f"acc=1/{counts} g"})
    np.testing.assert_allclose(stated.signal, expected, atol=1e-5)
    headed = frame.rename(columns={name: f"{name} [{counts} LSB/g]" for name in ACC})
    np.testing.assert_allclose(read(headed).signal, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("sensor", "header", "value", "expected"),
    [
        ("eda", "GSR (kOhms)", 400, 2.5),
        ("eda", "gsr_ohm", 4e5, 2.5),
        ("eda", "EDA [mS]", 0.0025, 2.5),
        ("hr", "Heart Rate", 72, 72),
        ("baro", "pressure", 101_325, 1013.25),
        ("baro", "Pressure (kPa)", 101.3, 1013),
    ],
)
def test_a_single_channel_arrives_in_its_own_unit(sensor, header, value, expected, walk, read):
    signal = read(walk()[["timestamp"]].assign(**{header: value}), (sensor,)).signal
    np.testing.assert_allclose(signal, expected, rtol=1e-5)


@pytest.mark.parametrize(("unit", "factor"), [("", 1), ("", 0.01), (" (G)", 0.01), (" (T)", 1e-6)])
def test_a_magnetometer_arrives_in_microtesla(unit, factor, walk, read):
    field = {axis + unit: size * factor for axis, size in zip("xyz", (20, 5, -40), strict=True)}
    prepared = read(walk()[["timestamp"]].assign(**field), ("mag",), name="s1_Magnetometer.csv")
    np.testing.assert_allclose(prepared.signal, [[20, 5, -40]] * 400, rtol=1e-5)


@pytest.mark.parametrize(
    ("sensor", "header", "value", "cause"),
    [
        ("eda", "GSR (ADC)", 3, "the unit 'ADC', which is not known"),
        ("eda", "gsr", 512, "typically 512"),
        ("temp", "temp", 3312, "typically 3312"),
    ],
)
def test_an_unknown_or_misfitting_unit_is_refused(sensor, header, value, cause, walk, read):
    with pytest.raises(InputError, match=cause):
        read(walk().assign(**{header: value}), (sensor,))


@pytest.mark.parametrize("factor", [1, 180 / np.pi])
@pytest.mark.parametrize(("angle", "hertz"), [(0.03, 0.3), (1, 0.5), (1.2, 3)])
def test_slow_degrees_and_fast_radians_are_told_apart(angle, hertz, factor, study):
    frame = swinging(angle, hertz)
    frame.loc[100:] = swinging(min(angle, 1), min(hertz, 0.5)).loc[100:]
    signal = study({"s.csv": scaled(frame, GYRO, factor)}).load("s", MOTION).signal
    np.testing.assert_allclose(signal[:, 3:], frame[GYRO], atol=1e-4)


def test_a_short_or_still_recording_takes_its_device_s_units(study):
    throw = swinging(1, seconds=3).assign(acc_x=0.01, acc_y=0.1, acc_z=0.05)
    still = swinging(0).assign(gyro_z=0.01)
    trials = {"s/1 throw.csv": throw, "s/2 still.csv": still, "s/3 swing.csv": swinging(1)}
    saved = {name: scaled(scaled(f, ACC, 9.80665), GYRO, 180 / np.pi) for name, f in trials.items()}
    expected = pd.concat(trials.values())[ACC + GYRO]
    np.testing.assert_allclose(study(saved).load("s", MOTION).signal, expected, atol=1e-4)


@pytest.mark.parametrize(("columns", "factor"), [(ACC, 2048), (GYRO, 180 / np.pi)])
def test_a_unit_that_segments_would_misread_stops_the_set_up_but_not_a_device_s_answer(
    columns, factor, study
):
    folder = study({"s.csv": scaled(swinging(1), columns, factor)})
    own, segments = OwnerData.open(folder.location, "s"), MOTION.replace(segment=50)
    for setting_up in (lambda: folder.load("s", segments), lambda: own.check(segment_seconds=1)):
        with pytest.raises(InputError, match=r"data\.units"):
            setting_up()
    assert len(own.load(segments).stretches.first) == 12


@pytest.mark.parametrize("linear", [False, True])
def test_gravity_beside_acceleration_is_added_only_if_it_is_missing(linear, read):
    frame = swinging(1)
    gravity = frame[ACC].to_numpy()
    total = gravity + [0.8, 0, 0] + 0.1 * gravity[:, [1, 2, 0]]
    frame[["gravity_x", "gravity_y", "gravity_z"]], frame[ACC] = gravity, total - linear * gravity
    np.testing.assert_allclose(read(frame).signal, total, atol=1e-5)


def test_zeros_are_a_gap_even_if_they_fill_most_of_a_file(walk, read):
    frame = walk(60, 50)
    frame.loc[400:2599, ACC] = 0
    prepared = read(frame)
    assert (prepared.stretches.value.tolist(), len(prepared.signal)) == ([0, 52], 800)
    assert any("44 s of zeros" in note for note in prepared.notes)
    asleep = read(frame[400:2600], ("acc", "gyro"))
    assert (len(asleep.signal), "nothing but zeros" in asleep.notes[0]) == (0, True)


@pytest.fixture
def lively(walk):
    frame = walk(30, 50)
    frame[ACC] += np.random.default_rng(0).normal(0, 0.02, (len(frame), 3))
    return frame


def test_a_new_row_is_all_that_a_sensor_needs_even_in_percent(walk, read, monkeypatch):
    row = replace(SENSORS["hr"], channels=("spo2",), spellings="spo2", guesses={"%": (50, 100)})
    row = replace(row, units={PhysicalUnit("%", 1.0): "percent"})
    monkeypatch.setitem(SENSORS, "spo2", row)
    monkeypatch.setitem(spellings._SPELLINGS, "spo2", (row.spellings, row.units))
    monkeypatch.setattr(spellings, "_columns", cache(spellings._columns.__wrapped__))
    for header in ("SpO2 (%)", "SpO2 %", "SpO2"):
        np.testing.assert_allclose(read(walk().assign(**{header: 97}), ("spo2",)).signal, 97)


def test_sound_signal_has_no_flag(lively, read):
    prepared = read(lively)
    assert (prepared.flags, prepared.notes) == ({}, ())


@pytest.mark.parametrize(("limit", "unit"), [(2, 1), (8, 9.80665)])
def test_clipping_is_flagged_row_by_row(limit, unit, lively, read, study):
    lively["acc_x"] = (
        (lively.acc_x * 3.3 * limit).clip(-limit, limit).where(lively.index < 300, 0.1)
    )
    prepared = read(saved := scaled(lively, ACC, unit))
    spans = prepared.flags["clipped"]
    assert (spans.stop - spans.first).sum() == (lively.acc_x.abs() == limit).sum() > 0
    assert f"clipped at ±{limit} g" in " ".join(check(study({"s.csv": saved})).subjects["s"].notes)


@pytest.mark.parametrize(("flag", "columns"), [("stuck", ["acc_y"]), ("idle", ACC)])
def test_axes_that_stand_still_are_flagged(flag, columns, lively, read):
    lively.loc[500:1249, columns] = lively.loc[500, columns].to_numpy()
    prepared = read(lively)
    assert {name: (*s.first, *s.stop) for name, s in prepared.flags.items()} == {flag: (500, 1250)}
    assert "15 s" in prepared.notes[0]
