import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import find_peaks

from fedwear_common.errors import InputError
from fedwear_common.signals.sensors import SENSORS, Preparation, columns
from fedwear_simulation.datasets.synthetic import Synthetic

COHORT = Synthetic()
EVERYTHING = Preparation(sensors=tuple(SENSORS), rate=50)


@pytest.fixture(scope="module")
def people():
    return [COHORT.load(subject, EVERYTHING) for subject in COHORT.subjects]


def windows(people, labels, length):
    """(person, label, window) for disjoint windows inside the labelled spans."""
    for person, prepared in enumerate(people):
        spans = prepared.labels[labels]
        for first, stop, value in zip(spans.first, spans.stop, spans.value, strict=True):
            for row in range(first, stop - length + 1, length):
                yield person, value, prepared.signal[row : row + length]


def ridge_on_unseen_people(features, targets, person):
    features = np.column_stack([(features - features.mean(0)) / features.std(0), person * 0 + 1])
    predicted = np.empty_like(targets)
    for fold in range(4):
        unseen = person % 4 == fold
        seen = features[~unseen]
        gram = seen.T @ seen + np.eye(seen.shape[1])
        predicted[unseen] = features[unseen] @ np.linalg.solve(gram, seen.T @ targets[~unseen])
    return predicted


def heart(ppg):
    """Beats per minute, and the root mean square of the change between beat intervals."""
    intervals = np.diff(find_peaks(ppg, distance=15, prominence=1.5 * ppg.std())[0]) / 50
    return 60 / intervals.mean(), np.sqrt(np.mean(np.diff(intervals) ** 2))


def test_a_person_depends_on_their_number_alone(people):
    large = Synthetic.named("synthetic:1000000")
    assert np.array_equal(large.load("7", EVERYTHING).signal, people[6].signal)
    assert large.load("1000000", EVERYTHING).signal.shape == (30_000, 14)
    assert large.fingerprint(public=True) != COHORT.fingerprint(public=True)


@pytest.mark.parametrize("sensors", [*zip(SENSORS, strict=True), ("eda", "gyro", "ppg")])
def test_a_sensor_is_the_same_whichever_others_are_named(people, sensors):
    signal = COHORT.load("1", Preparation(sensors=sensors, rate=50)).signal
    wanted = [people[0].signal[:, columns(tuple(SENSORS))[sensor]] for sensor in sensors]
    assert np.array_equal(signal, np.hstack(wanted))


@given(st.integers(1, 24), st.floats(0.001, 130), st.none() | st.integers(1, 2000))
def test_any_rate_and_segment_give_a_well_formed_subject(subject, rate, segment):
    prepared = COHORT.load(str(subject), EVERYTHING.replace(rate=rate, segment=segment))
    stretches, rows = prepared.stretches, len(prepared.signal)
    assert prepared.signal.dtype == np.float32
    assert np.isfinite(prepared.signal).all()
    assert np.array_equal(np.append(stretches.first, rows), np.append(0, stretches.stop))
    assert segment is None or (stretches.stop - stretches.first == segment).all()
    for spans in stretches, prepared.labels["activity"], prepared.labels["fatigue"]:
        assert (spans.first < spans.stop).all()
        assert (spans.stop <= np.append(spans.first[1:], rows)).all()


def test_every_rate_samples_the_same_person(people):
    faster = COHORT.load("1", EVERYTHING.replace(rate=100)).signal[::2]
    for channel in range(14):
        assert np.corrcoef(faster[:, channel], people[0].signal[:, channel])[0, 1] > 0.98


def test_segments_cut_the_recordings_and_change_no_value_or_label(people):
    def by_row(prepared):
        rows = np.column_stack([prepared.signal, np.full((len(prepared.signal), 2), -1)])
        for column, spans in (-2, prepared.labels["activity"]), (-1, prepared.labels["fatigue"]):
            for first, stop, value in zip(spans.first, spans.stop, spans.value, strict=True):
                rows[first:stop, column] = value
        return rows.reshape(5, -1, 16)

    cut = COHORT.load("1", EVERYTHING.replace(segment=700))
    assert np.array_equal(by_row(cut), by_row(people[0])[:, :5600])
    assert cut.stretches.value.tolist() == [0, 14, 28, 42, 56, 70, 84, 98] * 5


def test_everyone_labels_every_activity_and_leaves_some_time_unlabelled(people):
    for prepared in people:
        assert prepared.labels["activity"].classes == COHORT.protocols.targets["activity"].classes
        assert set(prepared.labels["activity"].value) == set(range(6))
        assert (
            0.7
            < (prepared.labels["activity"].stop - prepared.labels["activity"].first).sum() / 30_000
            < 0.9
        )
        assert (
            (prepared.labels["fatigue"].value >= 0) & (prepared.labels["fatigue"].value <= 10)
        ).all()


def test_people_differ_in_gait_orientation_and_physiology(people):
    walking, traits = COHORT.protocols.targets["activity"].classes.index("walking"), {}
    for person, activity, window in windows(people, "activity", 800):
        if activity == walking:
            bounce = np.linalg.norm(window[:, :3], axis=1)
            cadence = abs(np.fft.rfft(bounce - bounce.mean(), 5000)).argmax() / 100
            traits.setdefault(person, []).append(
                [cadence, bounce.std(), window[:, 1].mean(), window[:, 8].mean()]
            )
    between = np.std([np.mean(walks, axis=0) for walks in traits.values()], axis=0)
    within = np.mean([np.std(walks, axis=0) for walks in traits.values()], axis=0)
    assert (between > 1.5 * within).all()


def test_activities_can_be_learnt_across_people_but_not_perfectly(people):
    def features(acc):
        down = acc.mean(0) / np.linalg.norm(acc.mean(0))
        bounce = (acc - acc.mean(0)) @ down
        power = abs(np.fft.rfft(bounce * np.hanning(200))) ** 2
        bands = np.add.reduceat(power, [1, 5, 7, 8, 9, 10, 13, 17]) / power.sum()
        return [*down, bounce.std(), np.mean((bounce / bounce.std()) ** 3), *bands]

    person, activity, signal = map(np.array, zip(*windows(people, "activity", 200), strict=True))
    table = np.array([features(window[:, :3]) for window in signal])
    scores = ridge_on_unseen_people(table, np.eye(6)[activity.astype(int)], person)
    assert 0.8 < np.mean(scores.argmax(1) == activity) < 0.97


def test_fatigue_shows_in_pulse_and_skin_conductance_and_hardly_in_movement(people):
    def features(window):
        size, ppg, eda = np.linalg.norm(window[:, :3], axis=1), window[:, 6], window[:, 7]
        trend = np.polyfit(np.arange(1500), eda, 1)[0]
        return [size.mean(), size.std(), window[:, 8].mean(), *heart(ppg), eda.mean(), trend]

    person, score, signal = map(np.array, zip(*windows(people, "fatigue", 1500), strict=True))
    table = np.array([features(window) for window in signal])
    baseline = abs(score - score.mean()).mean()
    assert abs(ridge_on_unseen_people(table, score, person) - score).mean() < 0.36 * baseline
    assert abs(ridge_on_unseen_people(table[:, :3], score, person) - score).mean() > 0.9 * baseline
    assert (np.corrcoef(score, table[:, 3:].T)[0, 1:] * [1, -1, 1, 1] > 0.5).all()


@pytest.mark.parametrize("size", ["", "0", "-3", "2.5", "many", "1000001", "²", "9" * 5000])
def test_an_impossible_size_is_refused(size):
    with pytest.raises(InputError, match="from 1 to 1,000,000"):
        Synthetic.named(f"synthetic:{size}")


@pytest.mark.parametrize("subject", ["0", "25", "07", "ann"])
def test_an_unknown_subject_is_refused(subject):
    with pytest.raises(InputError, match="Name 1 to 24"):
        COHORT.load(subject, EVERYTHING)
