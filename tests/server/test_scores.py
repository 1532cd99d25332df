import numpy as np
import pytest

from fedwear_server.results.scores import (
    Confusion,
    Errors,
    Tallies,
    f1_scores,
    pool_confusions,
    score,
)


def test_f1_by_hand_with_an_activity_that_the_model_does_not_know():
    weighted, macro = f1_scores(np.array([[3, 1, 0], [0, 2, 0], [0, 0, 0], [2, 0, 0]]))
    first, second = 6 / 9, 4 / 5
    assert weighted == pytest.approx((4 * first + 2 * second) / 8)
    assert macro == pytest.approx((first + second) / 3)


def test_folds_pool_by_class_name():
    one = Confusion(("a", "b"), np.array([[1, 2], [3, 4], [5, 0]]))
    two = Confusion(("b", "c"), np.array([[10, 20], [30, 40], [0, 0]]))
    assert pool_confusions([one, two]).counts.tolist() == [
        [1, 2, 0],
        [3, 14, 20],
        [0, 30, 40],
        [5, 0, 0],
    ]


def test_the_baseline_answers_the_most_common_class():
    tallies = Tallies({"1": Confusion(("a", "b"), np.array([[1, 0], [0, 3], [0, 0]]))}, {})
    activity = score(tallies, tallies, None).activity
    assert (activity.f1_weighted, activity.baseline_f1_weighted) == (1, pytest.approx(0.75 * 6 / 7))


@pytest.mark.parametrize(
    ("errors", "beats"), [([1, 1.2, 0.9, 1.1], True), ([1, 3, 1, 2.5], False), ([1, 1], False)]
)
def test_fatigue_beats_the_baseline_only_if_it_does_across_subjects(errors, beats):
    tallies = Tallies(
        {}, {str(i): Errors(10, 10 * e, 0, 20, 0, 0, 0, 0, 0) for i, e in enumerate(errors)}
    )
    fatigue = score(tallies, tallies, None).fatigue
    assert (fatigue.mae, fatigue.baseline_mae) == (pytest.approx(np.mean(errors)), 2)
    assert fatigue.beats_baseline is beats


@pytest.mark.parametrize("subjects", [3, 5, 20])
def test_a_model_that_is_no_better_seldom_beats_the_baseline_by_chance(subjects):
    rng, wins = np.random.default_rng(0), 0
    for _ in range(400):
        windows = rng.integers(20, 60, subjects)
        each = enumerate(zip(windows, rng.normal(5, 1, subjects), strict=True))
        errors = {str(i): Errors(n, n * e, 0, n * 5, 0, 0, 0, 0, 0) for i, (n, e) in each}
        tallies = Tallies({}, errors)
        wins += score(tallies, tallies, None).fatigue.beats_baseline
    assert 0.005 < wins / 400 < 0.05
