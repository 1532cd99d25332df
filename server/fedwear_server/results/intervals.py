"""95% intervals over subjects.

A subject's windows are alike, so the subject is the unit that is resampled. The bootstrap gives
too narrow an interval for the handful of subjects that a study tests. These intervals leave out
one subject at a time instead (the jackknife), and use Student's quantile.
"""

from collections.abc import Callable
from math import isfinite, sqrt

import numpy as np
from scipy.special import stdtrit

from fedwear_common.arrays import Floats

Interval = tuple[float, float]
Statistic = Callable[[Floats], Floats]
"""Maps sums over windows to a score, and keeps any leading axes."""

FEWEST_SUBJECTS = 3  # Fewer give an interval that only looks like one.


def _jackknife(statistic: Statistic, sums: Floats) -> tuple[float, float] | None:
    """Returns the pooled score and its standard error times Student's quantile."""
    if (count := len(sums)) < FEWEST_SUBJECTS:
        return None
    with np.errstate(invalid="ignore", divide="ignore"):
        error = float(np.std(statistic(sums.sum(0) - sums))) * sqrt(count - 1)
    if not isfinite(error):  # The score rests on one subject.
        return None
    return float(statistic(sums.sum(0))), float(stdtrit(count - 1, 0.975)) * error


def interval(statistic: Statistic, sums: Floats) -> Interval | None:
    """Returns a symmetric interval. `sums` has a row for each subject."""
    if (found := _jackknife(statistic, sums)) is None:
        return None
    return found[0] - found[1], found[0] + found[1]


def mean_interval(totals: Floats, counts: Floats) -> Interval | None:
    """Returns the interval of `totals.sum() / counts.sum()`. Both have a value for each subject."""
    return interval(lambda sums: sums[..., 0] / sums[..., 1], np.stack([totals, counts], 1))


def share_interval(statistic: Statistic, sums: Floats, windows: float) -> Interval | None:
    """Returns the interval of a score from 0 to 1, which leans away from the nearer end.

    It is Wilson's, for the number of independent windows that would give the same standard
    error. That number is at most `windows`, so subjects who all agree still leave some doubt.
    """
    if (found := _jackknife(statistic, sums)) is None:
        return None
    score, reach = found
    spread = max(score * (1 - score), 0)
    least = float(stdtrit(len(sums) - 1, 0.975)) ** 2 / windows
    pull = max(reach**2 / spread if spread else 0, least)
    middle, half = score + pull / 2, sqrt(pull * spread + pull**2 / 4)
    return max((middle - half) / (1 + pull), 0), min((middle + half) / (1 + pull), 1)
