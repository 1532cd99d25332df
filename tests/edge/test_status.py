import numpy as np
import pytest

import fedwear
from edge.specimens import MOTION, WRIST, Probe, on_a_table, samples, streamed, write
from fedwear_client.edge.answers import answer_recording
from fedwear_client.edge.predictor import Output
from fedwear_client.edge.smoothing import smoothed
from fedwear_client.edge.status import Status, judge
from fedwear_client.edge.stillness import StillnessMonitor
from fedwear_client.edge.streaming import StreamingPredictor
from fedwear_client.recordings.prepared import Prepared, Spans

WALKING = samples(WRIST, 200)[1][:3000]
ACC = Probe(("acc",), 200, 200, long=None)


def statuses(rows, probe=ACC, **more):
    whole = Spans(np.array([0]), np.array([len(rows)]), np.zeros(1))
    prepared = Prepared(rows.astype(np.float32), whole, **more)
    answers = answer_recording(probe, probe.contract.targets[0], prepared, {})
    assert (np.isnan(answers.values[:, 0]) == (answers.status >= Status.not_worn)).all()
    return answers.status


def sitting(seconds):
    """A table's noise, with breathing of 1.5 mg."""
    rows = on_a_table(seconds, noise=0.002)
    rows[:, 0] += 0.0015 * np.sin(np.arange(len(rows)) / 50 * 2 * np.pi / 4.3)
    return rows


@pytest.mark.parametrize(("seconds", "noise"), [(24, 0), (24, 0.0005), (64, 0.003), (200, 0.01)])
def test_a_short_time_on_a_table_is_not_worn(seconds, noise):
    status = statuses(
        np.r_[WALKING[:1000, :3], on_a_table(seconds, noise=noise), WALKING[:1000, :3]]
    )
    assert (
        (status[5:-5] == Status.not_worn).all() and not status[:4].any() and not status[-4:].any()
    )


def test_a_person_who_sits_still_is_not_flagged():
    assert not statuses(sitting(1200)).any()


def test_a_long_recording_follows_the_published_rule_alone():
    """A sleeper can be as still as a table for 50 minutes."""
    moving = np.resize(WALKING[:, :3], (2 * 3600 * 50, 3))
    status = statuses(np.r_[moving, on_a_table(3000), moving, sitting(4200), moving[:3000]])
    flagged = np.flatnonzero(status) * 4 / 60
    assert (flagged[0], flagged[-1], len(flagged)) == pytest.approx((290, 360, 70 * 15), abs=1)


def test_a_stream_meets_the_published_rule_after_an_hour():
    monitor, rows = StillnessMonitor(50), sitting(3720)
    found = np.array([monitor.add(minute) for minute in np.split(rows, 62)])
    assert np.flatnonzero(found[:, 0]).tolist() == [59, 60, 61] and not found[:, 1].any()


@pytest.mark.parametrize(
    ("still", "eda", "temp", "expected"),
    [
        (True, 0.0, 31, "not_worn"),
        (False, 0.01, 22, "not_worn"),
        (True, np.nan, 22, "not_worn"),
        (False, 0.01, 32, "ok"),
        (True, 1.5, 24, "ok"),
        (False, np.nan, 22, "ok"),
        (False, 1500, 33, "faulty"),
    ],
)
def test_the_skin_tells_at_once(still, eda, temp, expected):
    window = WALKING[:200].copy()
    window[:, :3] = on_a_table(4, noise=0.003 if still else 0.1)
    window[:, -2:] = eda, temp
    assert judge(window[None], WRIST, 50)[0] == Status[expected]


def test_skin_contact_overrules_a_short_stillness():
    rows = WALKING.copy()
    rows[:, :6], rows[:, -2:] = on_a_table(60, noise=0, width=6), (2, 33)
    assert not statuses(rows, Probe(WRIST, long=None)).any()


def test_an_axis_that_the_reader_found_stuck_is_faulty():
    stuck = {"stuck": Spans(np.array([400]), np.array([800]), np.zeros(1))}
    assert np.flatnonzero(statuses(WALKING[:, :3], flags=stuck)).tolist() == [2, 3]


@pytest.mark.parametrize(
    ("spoil", "expected", "within"),
    [
        (lambda rows: rows * 0, "faulty", 2),
        (lambda rows: rows * [9.81, 9.81, 9.81, 1, 1, 1], "faulty", 2),
        (lambda rows: (rows - rows.mean(0)) / 9, "faulty", 3),
        (
            lambda rows: (
                rows * [1, 1, 1, 0, 0, 0]
                + np.sin(np.arange(len(rows)))[:, None] * [0.2, 0, 0, 0, 0, 0]
            ),
            "faulty",
            3,
        ),
        (lambda rows: rows * 0 + [0, 0.6, -0.8, 0, 0, 0], "not_worn", 22),
    ],
    ids=["zeros", "metres", "weightless", "dead gyroscope", "frozen"],
)
def test_a_stream_that_goes_wrong_gets_no_answers_until_it_recovers(spoil, expected, within):
    times, rows = samples(MOTION, 70)
    rows[750:2500] = spoil(rows[750:2500])
    found = streamed(StreamingPredictor(Probe()), times, rows)
    spoiled = [row for row in found if 15 + within <= row.end < 50]
    assert spoiled and {(row.status, row.activity) for row in spoiled} == {(expected, "")}
    assert np.isnan([(row.confidence, row.fatigue) for row in spoiled]).all()
    assert {row.status for row in found if row.end < 15 or row.start > 51} == {"ok"}


def test_an_unfamiliar_window_keeps_its_best_guess():
    class Wary(Probe):
        def answer(self, target, windows, baseline=None):
            return Output(np.ones((len(windows), 1)), windows[:, 0, 0] - 1)

    times, rows = samples(MOTION, 20)
    rows[500:, 0] = 2.5
    found = streamed(StreamingPredictor(Wary(long=None)), times, rows)
    assert [row.status for row in found] == ["ok"] * 10 + ["unfamiliar"] * 9
    assert {row.activity for row in found} == {"a"}


def test_predict_leaves_the_answers_empty_on_a_table(bundle, tmp_path):
    rows = np.r_[WALKING[:1000, :6], on_a_table(80, width=6)]
    table = fedwear.predict(bundle, write(tmp_path / "r.csv", MOTION, np.arange(5000) / 50, rows))
    unworn = table[table.start >= 20]
    assert set(unworn.status) == {"not_worn"} and table.activity[:5].notna().all()
    assert unworn.drop(columns=["start", "end", "status"]).isna().all(axis=None)


def test_smoothing_is_the_exact_posterior_and_removes_a_blip_but_not_a_bout():
    rng = np.random.default_rng(0)
    shares, starts = rng.dirichlet([1, 1], 5), np.array([0.0, 4, 8, 100, 104])
    stays = np.exp(-np.diff(starts) / 60)
    paths = np.indices([2] * 5).reshape(5, -1).T
    steps = np.where(np.diff(paths) == 0, stays, 0) + (1 - stays) / 2
    weights = (0.98 * shares + 0.01)[np.arange(5), paths].prod(1) * steps.prod(1)
    np.testing.assert_allclose(
        smoothed(shares, starts, 4, 4)[:, 1], weights @ paths / weights.sum(), 1e-5
    )

    said = np.array([0] * 9 + [1] + [0] * 9 + [2] * 5 + [0] * 9)
    kept = smoothed(np.eye(3)[said], np.arange(len(said)) * 4.0, 4, 4).argmax(1)
    assert kept.tolist() == np.where(said == 1, 0, said).tolist()
