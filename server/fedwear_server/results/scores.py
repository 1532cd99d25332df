"""From what devices count to the scores in `metrics.json`."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import astuple, dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from fedwear_common.record import Record
from fedwear_common.targets.f1 import f1_scores


@dataclass(frozen=True)
class Confusion:
    """Rows are the truth, with a last one for activities that the model does not know."""

    classes: tuple[str, ...]
    counts: NDArray[np.int64]


@dataclass(frozen=True)
class Errors:
    """Sums over windows, in the order of `FATIGUE_TOTALS` and `FATIGUE_CALLS`."""

    windows: float
    absolute: float
    squared: float
    baseline_absolute: float
    baseline_squared: float
    hits: float
    false_alarms: float
    misses: float
    baseline_right: float


@dataclass(frozen=True)
class Tallies:
    activity: dict[str, Confusion]
    fatigue: dict[str, Errors]

    def __or__(self, other: "Tallies") -> "Tallies":
        return Tallies(self.activity | other.activity, self.fatigue | other.fatigue)


class SubjectActivity(Record):
    f1_weighted: float
    accuracy: float
    baseline_f1_weighted: float
    windows: int


class Activity(SubjectActivity):
    """The baseline always answers the most common class of the tested windows."""

    f1_macro: float
    linear_f1_weighted: float
    classes: tuple[str, ...]
    confusion: list[list[int]]
    per_subject: dict[str, SubjectActivity]


class SubjectFatigue(Record):
    """The baseline answers the training subjects' mean. The last three need a cut-off."""

    mae: float
    mse: float
    baseline_mae: float
    baseline_mse: float
    windows: int
    accuracy: float | None = None
    f1: float | None = None
    baseline_accuracy: float | None = None


class Fatigue(SubjectFatigue):
    """Intervals are 95%, over subjects. `gain` is the baseline's MAE less the model's."""

    cutoff: float | None
    mae_interval: tuple[float, float] | None
    gain_interval: tuple[float, float] | None
    beats_baseline: bool
    per_subject: dict[str, SubjectFatigue]


class Scores(Record):
    activity: Activity | None = None
    fatigue: Fatigue | None = None


def pool_confusions(parts: Collection[Confusion]) -> Confusion:
    """By name, since folds may know different classes."""
    classes = tuple(dict.fromkeys(name for part in parts for name in part.classes))
    counts = np.zeros((len(classes) + 1, len(classes)), np.int64)
    for part in parts:
        places = [classes.index(name) for name in part.classes]
        counts[np.ix_([*places, -1], places)] += part.counts
    return Confusion(classes, counts)


def pool_errors(parts: Iterable[Errors]) -> Errors:
    return Errors(*np.sum([astuple(part) for part in parts], 0).tolist())


def _subject_activity(confusion: Confusion, common: str) -> SubjectActivity:
    counts = confusion.counts
    naive = np.outer(counts.sum(1), np.array(confusion.classes) == common)
    return SubjectActivity(
        f1_weighted=f1_scores(counts)[0],
        accuracy=counts.trace() / counts.sum(),
        baseline_f1_weighted=f1_scores(naive)[0],
        windows=int(counts.sum()),
    )


def _activity(final: Mapping[str, Confusion], linear: Mapping[str, Confusion]) -> Activity:
    pooled = pool_confusions(final.values())
    common = pooled.classes[pooled.counts[:-1].sum(1).argmax()]
    return Activity(
        **dict(_subject_activity(pooled, common)),
        f1_macro=f1_scores(pooled.counts)[1],
        linear_f1_weighted=f1_scores(pool_confusions(linear.values()).counts)[0],
        classes=pooled.classes,
        confusion=pooled.counts.tolist(),
        per_subject={name: _subject_activity(part, common) for name, part in final.items()},
    )


def _subject_fatigue(errors: Errors, cutoff: float | None) -> SubjectFatigue:
    count, wrong = round(errors.windows), errors.false_alarms + errors.misses
    scores = SubjectFatigue(
        mae=errors.absolute / count,
        mse=errors.squared / count,
        baseline_mae=errors.baseline_absolute / count,
        baseline_mse=errors.baseline_squared / count,
        windows=count,
    )
    if cutoff is None:
        return scores
    return scores.replace(
        accuracy=1 - wrong / count,
        f1=2 * errors.hits / max(2 * errors.hits + wrong, 1),
        baseline_accuracy=errors.baseline_right / count,
    )


def _interval(totals: NDArray[np.float64], windows: NDArray[np.float64]) -> tuple[float, float]:
    """Student's, for a mean over windows that come in clusters, one for each subject.

    Resampling subjects gives too narrow an interval for the handful that a study tests.
    """
    count, mean = len(totals), totals.sum() / windows.sum()
    error = np.std(totals - mean * windows, ddof=1) * count**0.5 / windows.sum()
    reach = stdtrit(count - 1, 0.975) * error
    return float(mean - reach), float(mean + reach)


def _fatigue(final: Mapping[str, Errors], cutoff: float | None) -> Fatigue:
    mae = gain = None
    if len(final) >= 3:  # Fewer subjects give an interval that only looks like one.
        sums = [(e.windows, e.absolute, e.baseline_absolute) for e in final.values()]
        windows, model, baseline = np.transpose(sums)
        low, high = _interval(model, windows)
        mae, gain = (max(low, 0), high), _interval(baseline - model, windows)
    return Fatigue(
        **dict(_subject_fatigue(pool_errors(final.values()), cutoff)),
        cutoff=cutoff,
        mae_interval=mae,
        gain_interval=gain,
        beats_baseline=gain is not None and gain[0] > 0,
        per_subject={name: _subject_fatigue(errors, cutoff) for name, errors in final.items()},
    )


def score(final: Tallies, linear: Tallies, cutoff: float | None) -> Scores:
    return Scores(
        activity=_activity(final.activity, linear.activity or final.activity)
        if final.activity
        else None,
        fatigue=_fatigue(final.fatigue, cutoff) if final.fatigue else None,
    )
