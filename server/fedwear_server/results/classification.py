"""The scores of a classification target, from each tested subject's confusion matrix."""

from collections.abc import Mapping
from functools import partial
from typing import Literal

import numpy as np

from fedwear_common.arrays import Floats
from fedwear_common.record import Record
from fedwear_common.targets.f1 import f1_scores
from fedwear_common.targets.tallies import Confusion, pool_confusions
from fedwear_server.results.intervals import (
    FEWEST_SUBJECTS,
    Interval,
    mean_interval,
    share_interval,
)


class SubjectClassification(Record):
    """One subject's scores. The baseline always answers the commonest tested class."""

    f1_weighted: float
    accuracy: float
    baseline_f1_weighted: float
    windows: int


class ClassScores(Record):
    """One class against the rest. `interval` is that of its F1.

    Precision is unset if the model never answers the class, and recall if no window has it.
    """

    precision: float | None = None
    recall: float | None = None
    f1: float | None = None
    interval: Interval | None = None
    windows: int


class ClassificationScores(SubjectClassification):
    """Scores over all tested windows. Those that may be unset are missing from older runs.

    Attributes:
        interval: That of the weighted F1. Every interval is 95%, over three or more subjects.
        balanced_accuracy: The mean recall of the classes that occur.
        auc: The area under the ROC curve, where there are two classes and both occur.
        calibration_error: The mean gap between confidence and accuracy, over bins of confidence.
        gain_interval: That of the model's accuracy less the baseline's.
        display: The names for people, of those classes that have one.
        confusion: Rows are the truth, and the last is for classes that the model does not know.
    """

    kind: Literal["classification"] = "classification"
    interval: Interval | None = None
    f1_macro: float
    f1_macro_interval: Interval | None = None
    accuracy_interval: Interval | None = None
    balanced_accuracy: float | None = None
    balanced_accuracy_interval: Interval | None = None
    auc: float | None = None
    auc_interval: Interval | None = None
    calibration_error: float | None = None
    linear_f1_weighted: float
    baseline_accuracy: float | None = None
    gain_interval: Interval | None = None
    beats_baseline: bool | None = None
    classes: tuple[str, ...]
    display: dict[str, str] = {}
    confusion: list[list[int]]
    per_class: dict[str, ClassScores] = {}
    per_subject: dict[str, SubjectClassification]

    def shown(self, name: str) -> str:
        """Returns a class's name for people."""
        return self.display.get(name) or name.replace("_", " ")


def _margins(tally: Confusion) -> Floats:
    """Returns (classes + 1, 3): each class's right answers, true windows and answers."""
    counts = tally.counts
    columns = np.append(counts.diagonal(), 0), counts.sum(1), np.append(counts.sum(0), 0)
    return np.stack(columns, 1).astype(np.float64)


def _f1(margins: Floats) -> Floats:
    return np.asarray(2 * margins[..., 0] / margins[..., 1:].sum(-1).clip(min=1))


def _f1_weighted(margins: Floats) -> Floats:
    return np.asarray(np.average(_f1(margins), -1, margins[..., 1]))


def _f1_macro(margins: Floats) -> Floats:
    return np.asarray(np.average(_f1(margins), -1, margins[..., 1:].any(-1)))


def _accuracy(margins: Floats) -> Floats:
    return np.asarray(margins[..., 0].sum(-1) / margins[..., 1].sum(-1))


def _balanced_accuracy(margins: Floats) -> Floats:
    right, true = margins[..., 0], margins[..., 1]
    return np.asarray(np.average(right / true.clip(min=1), -1, true > 0))


def _auc(odds: Floats) -> Floats:
    """Returns the share of pairs in the right order, where two in one bin count as a half."""
    first, second = odds[..., 0, :], odds[..., 1, :]
    ordered = (second * (first.cumsum(-1) - first / 2)).sum(-1)
    return np.asarray(ordered / (first.sum(-1) * second.sum(-1)))


def _class_scores(margins: Floats) -> ClassScores:
    """Scores one class from (subjects, 3). Its interval needs enough subjects who have it."""
    right, true, answered = total = margins.sum(0)
    seen = margins[margins.any(1)]
    enough = np.count_nonzero(margins[:, 1]) >= FEWEST_SUBJECTS
    return ClassScores(
        precision=right / answered if answered else None,
        recall=right / true if true else None,
        f1=float(_f1(total)) if true or answered else None,
        interval=share_interval(_f1, seen, true) if enough else None,
        windows=int(true),
    )


def _subject_scores(tally: Confusion, commonest: int) -> SubjectClassification:
    counts = tally.counts
    naive = np.outer(counts.sum(1), np.arange(len(tally.classes)) == commonest)
    return SubjectClassification(
        f1_weighted=f1_scores(counts)[0],
        accuracy=counts.trace() / counts.sum(),
        baseline_f1_weighted=f1_scores(naive)[0],
        windows=tally.windows,
    )


def score_classification(
    final: Mapping[str, Confusion], linear: Mapping[str, Confusion], display: Mapping[str, str]
) -> ClassificationScores:
    """Scores one target.

    Args:
        final: Each subject's tally of the finished model.
        linear: The same for the linear head on the frozen encoder.
        display: Names for people, by class.
    """
    pooled = pool_confusions(final.values())
    classes, windows = pooled.classes, pooled.windows
    tallies = {name: tally.among(classes) for name, tally in final.items()}
    margins = np.array([_margins(tally) for tally in tallies.values()])
    total, over = margins.sum(0), partial(share_interval, sums=margins, windows=windows)
    commonest = int(total[:-1, 1].argmax())
    gains = margins[..., 0].sum(1) - margins[:, commonest, 1]
    gain = mean_interval(gains, margins[..., 1].sum(1))
    auc = auc_interval = None
    if len(classes) == 2 and (rarer := pooled.odds.sum(1).min()):
        odds = np.array([tally.odds for tally in tallies.values()])
        auc, auc_interval = float(_auc(pooled.odds)), share_interval(_auc, odds, rarer)
    binned, right, confidence = pooled.confidence
    return ClassificationScores(
        **dict(_subject_scores(pooled, commonest)),
        interval=over(_f1_weighted),
        f1_macro=float(_f1_macro(total)),
        f1_macro_interval=over(_f1_macro),
        accuracy_interval=over(_accuracy),
        balanced_accuracy=float(_balanced_accuracy(total)),
        balanced_accuracy_interval=over(_balanced_accuracy),
        auc=auc,
        auc_interval=auc_interval,
        calibration_error=abs(right - confidence).sum() / binned.sum() if binned.any() else None,
        linear_f1_weighted=f1_scores(pool_confusions(linear.values()).counts)[0],
        baseline_accuracy=total[commonest, 1] / windows,
        gain_interval=gain,
        beats_baseline=gain is not None and gain[0] > 0,
        classes=classes,
        display={name: display[name] for name in classes if display.get(name, name) != name},
        confusion=pooled.counts.tolist(),
        per_class={name: _class_scores(margins[:, i]) for i, name in enumerate(classes)},
        per_subject={name: _subject_scores(tally, commonest) for name, tally in tallies.items()},
    )
