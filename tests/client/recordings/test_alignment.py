"""Resampling, gaps and missing values, and the isolation of segments."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedwear_client.recordings import alignment
from fedwear_client.recordings.cache import prepare_subject
from fedwear_client.recordings.subjects import find_owner
from fedwear_common.signals.sensors import Preparation

ALL = ("acc", "gyro", "ppg", "eda", "temp")


def tone(frame, hertz):
    return np.sin(2 * np.pi * hertz * frame.timestamp)


@pytest.mark.parametrize("rate", [25, 32, 50, 64, 100, 208])
def test_any_rate_gives_the_motion_without_delay(rate, walk, read):
    expected = walk(rate=50).to_numpy()[:, 1:4]
    np.testing.assert_allclose(read(walk(rate=rate)).signal[5:-5], expected[5:-5], atol=0.006)


@pytest.mark.parametrize(("rate", "hertz"), [(100, 30), (100, 45), (200, 52), (64, 30)])
def test_vibration_above_the_study_rate_does_not_alias(rate, hertz, walk, read):
    frame = walk(rate=rate)
    assert np.abs(read(frame.assign(acc_y=0.5 * tone(frame, hertz))).signal[10:-10, 1]).max() < 0.03


def test_ppg_keeps_the_pulse_and_loses_offset_and_noise(walk, read):
    frame = walk(12)
    noisy = frame.assign(ppg=20_000 + 50 * tone(frame, 1.2) + 30 * tone(frame, 15))
    pulse = 50 * tone(walk(12, 50), 1.2)
    np.testing.assert_allclose(read(noisy, ("ppg",)).signal[100:-100, 0], pulse[100:-100], atol=1)


@pytest.mark.parametrize("reading", [33.0, 91.4, 306.15])
def test_temperature_arrives_in_celsius(reading, walk, read):
    np.testing.assert_allclose(read(walk().assign(temp=reading), ("temp",)).signal, 33, atol=1e-3)


def test_a_gap_splits_and_nothing_leaks_across_it(walk, read):
    prepared = read(pd.concat([walk(3), walk(2, start=1e6).assign(acc_y=0.7)]))
    assert prepared.stretches.stop.tolist() == [150, 250]
    assert prepared.stretches.value.tolist() == [0, 1e6]
    np.testing.assert_allclose(prepared.signal[:, 1], [0.1] * 150 + [0.7] * 100, atol=1e-6)


def test_short_holes_are_bridged_and_long_ones_are_gaps(walk, read):
    frame = walk().astype(object)
    frame.loc[[50, 60, 70, 80], "acc_y"] = [np.inf, 1e30, "#DIV/0!", "n/a"]
    frame.loc[300:499, "acc_x"] = np.nan
    prepared = read(frame)
    assert prepared.stretches.value.tolist() == [0, 5]
    np.testing.assert_allclose(prepared.signal[:, 1], 0.1, atol=1e-6)


def test_rows_that_are_written_twice_count_once(walk, read):
    frame = pd.concat([walk(), walk()]).sort_values("timestamp")
    np.testing.assert_array_equal(read(frame).signal, read(walk()).signal)


@pytest.mark.parametrize("segment", [None, 100])
def test_a_slow_sensor_may_fill_only_some_rows(segment, walk, read):
    frame = walk().assign(eda=np.where(np.arange(800) % 25, np.nan, 2.5))
    prepared = read(frame, ("acc", "eda"), segment=segment)
    np.testing.assert_allclose(prepared.signal[:, 3], [2.5] * 400, atol=1e-6)


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    def prepare(frame, **settings):
        path = tmp_path_factory.mktemp("owner") / "a.csv"
        frame.to_csv(path, index=False)
        return prepare_subject(find_owner(path), Preparation(sensors=ALL, rate=50, **settings))[0]

    return prepare


def everything(frame):
    pulse = 40 * tone(frame, 1.1)
    label = np.where(frame.timestamp < 3.3, "sit", "walk")
    return frame.assign(ppg=pulse, eda=2 + pulse / 100, temp=33 + pulse / 100, label=label)


@pytest.mark.parametrize("segment", [None, 70])
def test_chunks_join_without_a_seam(segment, walk, load, monkeypatch):
    frame = everything(walk(30, 64))
    whole = load(frame, segment=segment)
    monkeypatch.setattr(alignment, "_CHUNK_SAMPLES", 300)
    chunked = load(frame, segment=segment)
    np.testing.assert_allclose(chunked.signal, whole.signal, atol=1e-5)
    np.testing.assert_equal(vars(chunked.stretches), vars(whole.stretches))
    np.testing.assert_equal(vars(chunked.labels["activity"]), vars(whole.labels["activity"]))


def row_labels(prepared):
    names = np.full(len(prepared.signal), "", object)
    labels = prepared.labels["activity"]
    for first, stop, value in zip(labels.first, labels.stop, labels.value, strict=True):
        names[first:stop] = labels.classes[int(value)]
    return names


@settings(max_examples=40)
@given(
    rate=st.sampled_from([32, 50, 100]),
    count=st.sampled_from([2, 5]),
    victim=st.integers(0, 4),
    value=st.sampled_from([np.nan, np.inf, 1e300, 1e8, 9.81, 0.0]),
    label=st.sampled_from(["", "a new class"]),
    jitter=st.sampled_from([0, 0.004]),
    packet=st.sampled_from([1, 8]),
)
def test_a_segment_affects_no_other(walk, load, rate, count, victim, value, label, jitter, packet):
    frame, victim = everything(walk(1.4 * count + 0.5, rate)), victim % count
    frame.loc[1:, "timestamp"] += (
        np.random.default_rng(0).normal(0, jitter, len(frame) - 1).round(3)
    )
    frame["timestamp"] = frame.timestamp.to_numpy()[np.arange(len(frame)) // packet * packet]
    frame = frame.round({"timestamp": 6})
    changed = frame.copy()
    inside = (frame.timestamp * 1e6).round() // 1_400_000 == victim
    changed.loc[inside, frame.columns[1:-1]] = value
    changed.loc[inside, "label"] = label
    before, after = load(frame, segment=70), load(changed, segment=70)
    assert before.stretches.stop.tolist() == [70 * (i + 1) for i in range(count)]
    np.testing.assert_equal(vars(after.stretches), vars(before.stretches))
    others = np.arange(70 * count) // 70 != victim
    np.testing.assert_array_equal(after.signal[others], before.signal[others])
    np.testing.assert_array_equal(row_labels(after)[others], row_labels(before)[others])
    own = after.signal[~others]
    asleep = np.arange(9) < (3 if value == 0 else 0)
    assert (np.isnan(own) == (asleep | (not value <= 1e8))).all()
    assert set(row_labels(after)[~others]) == {label}


def test_each_segment_finds_its_own_unit(walk, read):
    frame = walk()
    metres = frame.assign(**{f"acc_{axis}": frame[f"acc_{axis}"] * 9.80665 for axis in "xyz"})
    np.testing.assert_allclose(
        read(metres, segment=100).signal, read(frame, segment=100).signal, atol=1e-6
    )


def test_labels_change_neither_signal_nor_stretches(walk, load):
    frame = everything(walk())
    frame.loc[200:500, "label"] = ""
    labelled, bare = load(frame), load(frame.drop(columns="label"))
    np.testing.assert_array_equal(labelled.signal, bare.signal)
    np.testing.assert_equal(vars(labelled.stretches), vars(bare.stretches))
    assert row_labels(labelled).tolist() == ["sit"] * 100 + [""] * 151 + ["walk"] * 149
