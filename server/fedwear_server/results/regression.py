"""The scores of a regression target, from each tested subject's sums of errors."""

from collections.abc import Mapping
from typing import Literal

import numpy as np

from fedwear_common.record import Record
from fedwear_common.targets.tallies import Errors, pool_errors
from fedwear_server.results.intervals import Interval, mean_interval


class SubjectRegression(Record):
    """One subject's errors, beside those of a constant baseline. The last three need a cut-off."""

    mae: float
    mse: float
    baseline_mae: float
    baseline_mse: float
    windows: int
    accuracy: float | None = None
    f1: float | None = None
    baseline_accuracy: float | None = None


class RegressionScores(SubjectRegression):
    """Errors over all tested windows.

    Attributes:
        baseline: Whose mean the baseline answers.
        interval, mae_interval: Both are that of the MAE. Every interval is 95%, over three or
            more subjects.
        gain_interval: That of the baseline's MAE less the model's.
    """

    kind: Literal["regression"] = "regression"
    baseline: Literal["training", "tested"] = "training"
    cutoff: float | None = None
    interval: Interval | None = None
    mae_interval: Interval | None = None
    gain_interval: Interval | None = None
    beats_baseline: bool
    per_subject: dict[str, SubjectRegression]


def _subject_scores(errors: Errors, cutoff: float | None) -> SubjectRegression:
    count, wrong = round(errors.windows), errors.false_alarms + errors.misses
    scores = SubjectRegression(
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


def score_regression(
    final: Mapping[str, Errors], cutoff: float | None, *, private: bool
) -> RegressionScores:
    """Scores one target from each subject's tally.

    A private study knows the training subjects' mean only with noise, and a wrong mean is easy to
    beat. Its baseline answers the mean of the tested windows instead.
    """
    pooled = pool_errors(final.values())
    binned, total, _ = pooled.truths.sum(1)
    if tested := bool(private and binned):
        final = {name: errors.against(total / binned) for name, errors in final.items()}
        pooled = pool_errors(final.values())
    sums = [
        (errors.windows, errors.absolute, errors.baseline_absolute) for errors in final.values()
    ]
    windows, model, baseline = np.transpose(sums)
    mae, gain = mean_interval(model, windows), mean_interval(baseline - model, windows)
    mae = mae and (max(mae[0], 0), mae[1])
    return RegressionScores(
        **dict(_subject_scores(pooled, cutoff)),
        baseline="tested" if tested else "training",
        cutoff=cutoff,
        interval=mae,
        mae_interval=mae,
        gain_interval=gain,
        beats_baseline=gain is not None and gain[0] > 0,
        per_subject={name: _subject_scores(errors, cutoff) for name, errors in final.items()},
    )
