import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit, softmax

from fedwear_common.targets.f1 import f1_scores
from fedwear_common.targets.kinds import Classification, Regression
from fedwear_common.targets.tallies import Confusion, Errors, pool_confusions
from fedwear_server.results.classification import score_classification
from fedwear_server.results.regression import score_regression
from fedwear_server.results.run_folder import Metrics
from fedwear_server.results.scores import score


def classified(*matrices):
    classes = tuple("abcd"[: len(matrices[0][0])])
    tallies = {str(i): Confusion(classes, np.array(counts)) for i, counts in enumerate(matrices)}
    return score_classification(tallies, tallies, {})


def test_scores_by_hand_with_a_class_that_the_model_does_not_know():
    counts = [[3, 1, 0], [0, 2, 0], [0, 0, 0], [2, 0, 0]]
    scores, first, second = classified(counts), 6 / 9, 4 / 5
    expected = pytest.approx(((4 * first + 2 * second) / 8, (first + second) / 3))
    assert f1_scores(np.array(counts)) == expected
    assert (scores.f1_weighted, scores.f1_macro) == expected
    assert scores.balanced_accuracy == pytest.approx((3 / 4 + 1 + 0) / 3)
    a, _, c = scores.per_class.values()
    assert (a.precision, a.recall, a.f1, a.windows) == pytest.approx((3 / 5, 3 / 4, first, 4))
    assert (c.precision, c.recall, c.f1, c.windows) == (None, None, None, 0)
    assert (scores.interval, scores.auc) == (None, None)


def test_folds_pool_by_class_name():
    one = Confusion(("a", "b"), np.array([[1, 2], [3, 4], [5, 0]]))
    two = Confusion(("b", "c"), np.array([[10, 20], [30, 40], [0, 0]]))
    pooled = pool_confusions([one, two]).counts
    assert pooled.tolist() == [[1, 2, 0], [3, 14, 20], [0, 30, 40], [5, 0, 0]]


def test_the_baseline_answers_the_commonest_class():
    scores = classified([[1, 0], [0, 3], [0, 0]])
    assert (scores.f1_weighted, scores.baseline_accuracy) == (1, 0.75)
    assert scores.baseline_f1_weighted == pytest.approx(0.75 * 6 / 7)


@pytest.mark.parametrize("sharpness", [0.05, 1, 6])
def test_the_auc_from_histograms_is_that_of_the_ranks(sharpness):
    rng, tallies = np.random.default_rng(0), {}
    truth = rng.integers(2, size=(4, 300))
    second = expit(sharpness * rng.normal(truth - 0.8))
    for subject, chances in enumerate(np.stack([1 - second, second], 2)):
        # One fold lists the classes the other way round.
        own = (("b", "a"), 1 - truth[0], chances[:, ::-1]) if subject == 0 else None
        tally = Confusion.of(*own or (("a", "b"), truth[subject], chances))
        tallies[str(subject)] = Confusion.from_vector(tally.classes, tally.vector())
    scores = score_classification(tallies, tallies, {})
    yes, no = second[truth == 1], second[truth == 0]
    exact = stats.mannwhitneyu(yes, no).statistic / len(yes) / len(no)
    assert scores.auc == pytest.approx(exact, abs=0.002)
    assert scores.auc_interval[0] < exact < scores.auc_interval[1]


def test_calibration_error_is_small_only_for_honest_probabilities():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(20_000, 3))
    truth = (logits + rng.gumbel(size=logits.shape)).argmax(1)

    def error(chances):
        tallies = {"1": Confusion.of(("a", "b", "c"), truth, chances)}
        return score_classification(tallies, tallies, {}).calibration_error

    assert error(softmax(logits, 1)) < 0.02
    bold = softmax(5 * logits, 1)
    gap = bold.max(1).mean() - (bold.argmax(1) == truth).mean()
    assert error(bold) == pytest.approx(gap, abs=0.005)


@pytest.mark.parametrize(("subjects", "skill"), [(5, (20, 8)), (5, (12, 0.5)), (20, (3, 2))])
def test_the_interval_holds_the_true_score_about_95_times_in_100(subjects, skill):
    rng, held = np.random.default_rng(0), 0
    for _ in range(150):
        windows = rng.integers(50, 200, (subjects, 2))
        right = rng.binomial(windows, rng.beta(*skill, (subjects, 1)))
        wrong = windows - right
        matrices = [[[r[0], w[0]], [w[1], r[1]], [0, 0]] for r, w in zip(right, wrong, strict=True)]
        low, high = classified(*matrices).interval
        held += low < skill[0] / sum(skill) < high
    assert 0.88 < held / 150 < 0.995


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(1, 6), st.integers(2, 4))
def test_any_counts_give_finite_scores_inside_their_intervals(seed, subjects, classes):
    rng = np.random.default_rng(seed)
    counts = rng.integers(0, 9, (subjects, classes + 1, classes))
    counts *= rng.random(counts.shape) < rng.random()
    counts[:, rng.integers(classes + 1), 0] += 1
    scores = classified(*counts)
    pairs = [(scores.f1_weighted, scores.interval), (scores.f1_macro, scores.f1_macro_interval)]
    for value, ends in pairs + [(own.f1, own.interval) for own in scores.per_class.values()]:
        assert ends is None or 0 <= ends[0] <= value + 1e-9 <= ends[1] + 2e-9 <= 1 + 2e-9


@pytest.mark.parametrize(
    ("errors", "beats"), [([1, 1.2, 0.9, 1.1], True), ([1, 3, 1, 2.5], False), ([1, 1], False)]
)
def test_a_regression_beats_the_baseline_only_if_it_does_across_subjects(errors, beats):
    tallies = {str(i): Errors(10, 10 * e, 0, 20) for i, e in enumerate(errors)}
    scores = score_regression(tallies, None, private=False)
    assert (scores.mae, scores.baseline_mae) == (pytest.approx(np.mean(errors)), 2)
    assert scores.beats_baseline is beats


@pytest.mark.parametrize("subjects", [3, 5, 20])
def test_a_model_that_is_no_better_seldom_beats_the_baseline_by_chance(subjects):
    rng, wins = np.random.default_rng(0), 0
    for _ in range(300):
        windows = rng.integers(20, 60, subjects)
        each = enumerate(zip(windows, rng.normal(5, 1, subjects), strict=True))
        errors = {str(i): Errors(n, n * e, 0, n * 5) for i, (n, e) in each}
        wins += score_regression(errors, None, private=False).beats_baseline
    assert 0.005 < wins / 300 < 0.05


def test_under_dp_a_noisy_mean_is_not_the_baseline():
    """The model always answers 5.5 where the mean is 5, and the noise moved that mean to 9."""
    truth = np.random.default_rng(0).normal(5, 1.5, (6, 200)).clip(0, 10)
    sent = [Errors.of(own, np.full(200, 5.5), 9, (0, 10)).vector(0.4) for own in truth]
    tallies = {str(i): Errors.from_vector(vector, 0.4) for i, vector in enumerate(sent)}
    assert score_regression(tallies, None, private=False).beats_baseline
    honest = score_regression(tallies, None, private=True)
    assert (honest.baseline, honest.beats_baseline) == ("tested", False)
    assert honest.baseline_mae == pytest.approx(abs(truth - truth.mean()).mean(), abs=0.005)
    assert honest.baseline_mse == pytest.approx(truth.var())


def test_any_targets_are_scored_by_name_and_read_back():
    frame = {"window": 8, "hop": 8}
    targets = [
        Classification(name="posture", classes=("up", "dn"), display=("Upright", "dn"), **frame),
        Regression(name="mood", **frame),
        Regression(name="items", **frame),
    ]
    errors = {"1": Errors(10, 10, 10, 20, 40)}
    posture = {"1": Confusion.of(("up", "dn"), [0, 1], [[0.9, 0.1], [0.3, 0.7]])}
    tallies = {"posture": posture, "mood": errors, "items": errors}
    scores = score(targets, tallies, {}, private=False)
    stored = Metrics(data="d", synthetic=False, seconds=1, tasks=scores)
    tasks = Metrics.model_validate_json(stored.model_dump_json(exclude_none=True)).tasks
    assert tasks == scores
    assert (tasks.posture.auc, tasks.posture.display) == (1, {"up": "Upright"})
    assert (tasks.mood.mae, tasks["items"].mae, tasks.activity) == (1, 1, None)
    with pytest.raises(AttributeError, match="posture"):
        tasks.postur  # noqa: B018
