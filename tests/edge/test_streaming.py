import tracemalloc

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import fedwear
from edge.specimens import MOTION, WRIST, Probe, assert_same, samples, save_run, streamed, write
from fedwear_client.edge.answers import person_baselines
from fedwear_client.edge.predictions import Prediction, predict_recording
from fedwear_client.edge.streaming import StreamingPredictor
from fedwear_client.recordings.single import prepare_recording
from fedwear_common.errors import InputError


def from_the_file(probe, path):
    prepared = prepare_recording(path, probe.contract.preparation())
    columns, _ = predict_recording(probe, prepared, person_baselines(probe, [prepared]))
    return [
        Prediction(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
    ]


def assert_streams_as_the_file(probe, folder, times, rows, sizes):
    expected = from_the_file(probe, write(folder / "r.csv", probe.contract.sensors, times, rows))
    found = streamed(StreamingPredictor(probe), times, rows, sizes)
    numbers = [[(p.start, p.end, p.confidence, p.fatigue) for p in ps] for ps in (found, expected)]
    np.testing.assert_allclose(*numbers, atol=1e-3)
    return found


@pytest.mark.parametrize("sizes", [[1], [7, 0, 130], [100_000]])
def test_any_chunks_give_the_rows_of_predict(bundle, tmp_path, sizes):
    times, rows = samples(MOTION, 70, 62, 0.6, [(None, 30, 33), ("gyro", 50, 58)])
    expected = fedwear.predict(bundle, write(tmp_path / "r.csv", MOTION, times, rows))
    assert expected.activity.nunique() > 1 and 0 < expected.fatigue.isna().mean() < 1
    assert_same(streamed(fedwear.stream(bundle), times, rows, sizes), expected)


GAPS = st.tuples(st.sampled_from([None, *MOTION]), st.floats(6, 40), st.floats(0.1, 7))


@settings(max_examples=25, phases=[Phase.generate])
@given(
    rate=st.sampled_from([26, 50, 55, 60, 75, 100, 208]),
    jitter=st.sampled_from([0, 0.3, 0.9]),
    gaps=st.lists(GAPS, max_size=4),
    window=st.sampled_from([20, 100, 333]),
    sizes=st.lists(st.integers(1, 600), min_size=1, max_size=4),
)
def test_rates_jitter_and_gaps_are_treated_as_in_a_file(
    tmp_path_factory, rate, jitter, gaps, window, sizes
):
    spans = [(sensor, start, start + length) for sensor, start, length in gaps]
    times, rows = samples(MOTION, 45, rate, jitter, spans)
    probe, folder = Probe(window=window, hop=window // 2), tmp_path_factory.mktemp("stream")
    assert_streams_as_the_file(probe, folder, times, rows, sizes)


@pytest.mark.parametrize("sizes", [[3], [999]])
def test_sensors_at_their_own_rates_that_start_late_and_stop(tmp_path, sizes):
    times, rows = samples(WRIST, 100, 64, 0, [("ppg", -1, 9), ("eda", 40, 55), (None, 70, 71)])
    for place, every in (slice(0, 3), 2), (7, 16), (8, 128):
        rows[np.arange(len(rows)) % every > 0, place] = np.nan
    assert len(assert_streams_as_the_file(Probe(WRIST), tmp_path, times, rows, sizes)) > 80


@pytest.mark.parametrize("probe", [Probe(long=None), Probe(classes=())])
def test_repeated_swapped_and_lone_samples(tmp_path, probe):
    times, rows = samples(MOTION, 60, 50, 0.5, [(None, 0, 9), (None, 30, 31), (None, 31.02, 33)])
    times[100::50], rows[300] = times[99:-1:50], 1e12
    times[[700, 704]] = times[[704, 700]]
    assert assert_streams_as_the_file(probe, tmp_path, times, rows, [1])


@pytest.mark.parametrize(("packet", "spacing"), [(5, 0), (50, 0), (10, 2e-4), (50, 2e-4)])
def test_samples_that_are_stamped_in_bursts_get_their_even_clock_back(packet, spacing):
    (times, rows), probe = samples(MOTION, 40), Probe(long=None)
    stamped = times[::packet].repeat(packet) + np.arange(len(times)) % packet * spacing
    expected, found = (
        streamed(StreamingPredictor(probe), t, rows, [packet]) for t in (times, stamped)
    )
    assert len(found) == len(expected) == 39
    np.testing.assert_allclose(*([p.confidence for p in ps] for ps in (found, expected)), atol=0.05)


def changing(before, after, seconds):
    (early, first), (late, then) = samples(MOTION, 8, before), samples(MOTION, seconds, after)
    return np.r_[early, late + 8], np.r_[first, then]


def test_a_sensor_that_speeds_up_is_filtered_as_its_file_is(tmp_path):
    """At the opening's rate, this vibration would pass for a slow sway."""
    probe, (times, rows) = Probe(long=None), changing(50, 200, 50)
    rows[400:, 0] += np.sin(2 * np.pi * 49 * times[400:])
    path = write(tmp_path / "r.csv", MOTION, times, rows)
    expected = from_the_file(probe, path)
    found = streamed(StreamingPredictor(probe), times, rows, [40])
    assert [p.end for p in found] == [p.end for p in expected]
    late = [[p.confidence for p in each if p.end > 25] for each in (found, expected)]
    np.testing.assert_allclose(*late, atol=0.5)


def test_a_sensor_that_slows_down_too_far_is_refused_as_its_file_is(tmp_path):
    probe, (times, rows) = Probe(), changing(50, 10, 50)
    path = write(tmp_path / "r.csv", MOTION, times, rows)
    with pytest.raises(InputError, match="too low a rate"):
        prepare_recording(path, probe.contract.preparation())
    with pytest.raises(InputError, match="too low a rate"):
        streamed(StreamingPredictor(probe), times, rows, [40])


def test_a_baseline_is_the_whole_persons_in_a_file_and_grows_in_a_stream(tmp_path):
    times, rows = samples(MOTION, 60)
    path = write(tmp_path / "r.csv", MOTION, times, rows)
    plain = np.array([row.fatigue for row in from_the_file(Probe(classes=()), path)])
    probe = Probe(classes=(), personal=True)
    whole = [row.fatigue for row in from_the_file(probe, path)]
    live = [row.fatigue for row in streamed(StreamingPredictor(probe), times, rows)]
    np.testing.assert_allclose(whole, plain - plain.mean(), atol=1e-3)
    np.testing.assert_allclose(live, plain - plain.cumsum() / np.arange(1, 11), atol=1e-3)


def test_an_answer_follows_its_window_closely():
    times, rows = samples(MOTION, 20)
    predictor = StreamingPredictor(Probe())
    waits = [
        time - times[0] - prediction.end
        for time, row in zip(times, rows, strict=True)
        for prediction in predictor.push([time], [row])
        if prediction.end > 6
    ]
    assert len(waits) == 13 and max(waits) < 0.65


def test_a_run_folder_streams_too(tmp_path):
    run, (times, rows) = save_run(tmp_path, encoder="none"), samples(("acc",), 20)
    expected = fedwear.predict(run, write(tmp_path / "r.csv", ("acc",), times, rows))
    assert_same(streamed(fedwear.stream(run), times, rows, [50]), expected)


def test_memory_stays_flat():
    (times, rows), predictor, held = samples(MOTION, 60), StreamingPredictor(Probe(hop=100)), []
    tracemalloc.start()
    for minute in range(8):
        assert predictor.push(times + 60 * minute, rows)
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[-1] - held[2] < rows.nbytes


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t, r: (t, r[:, :5]), "row of 6 values"),
        (lambda t, r: (t * np.nan, r), "time is missing"),
        (lambda t, r: (t[::-1], r), "older than an earlier"),
        (lambda t, r: (t[::5], r[::5]), "too low a rate"),
        (lambda t, r: (t * 1000, r), "too low a rate"),
        (lambda t, r: (t / 1000, r), "over 2000 rows"),
        (lambda t, r: (np.zeros(400_000), np.ones((400_000, 6))), "over 2000 rows"),
        (lambda t, r: (t, r * 9.81), "averages"),
        (lambda t, r: (t, r - r.mean(0)), "no gravity"),
        (lambda t, r: (t, r * [1, 1, 1, np.nan, 1, 1]), "gyro, which the model needs"),
    ],
)
def test_unusable_samples_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        streamed(StreamingPredictor(Probe()), *change(*samples(MOTION, 8)), [500])
