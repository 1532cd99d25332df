"""The one-run lower bound of Steinke, Nasr and Jagielski (arXiv 2305.08846)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import bisect
from scipy.special import expit
from scipy.stats import binom

CONFIDENCE = 0.95
# The shares of canaries to guess about. They are fixed before the run, and divide the risk equally.
_BOLDNESS = (0.2, 0.5, 1.0)
_LARGEST = 30.0


@dataclass(frozen=True, order=True)
class Guesses:
    epsilon: float
    made: int
    right: int


def _chance(epsilon: float, canaries: int, made: int, right: int, delta: float) -> float:
    """Bounds, under (epsilon, delta)-DP, the chance of this many right guesses."""
    guessing, short = binom(made, expit(epsilon)), np.arange(1, right + 1)
    nearly = (guessing.pmf(right - short).cumsum() / short).max(initial=0)
    return float(guessing.sf(right - 1) + 2 * canaries * delta * nearly)


def refuted(canaries: int, made: int, right: int, delta: float, risk: float) -> float:
    """Returns the largest epsilon at which so many right guesses have a chance below `risk`."""

    def excess(epsilon: float) -> float:
        return _chance(epsilon, canaries, made, right, delta) - risk

    return float(bisect(excess, 0, _LARGEST, xtol=1e-6)) if excess(0) < 0 else 0.0


def best_guesses(scores: NDArray[np.float64], present: NDArray[np.bool_], delta: float) -> Guesses:
    """Guesses that the highest scores were in and the lowest were out."""
    ranked, tries = present[scores.argsort(kind="stable")], []
    for share in _BOLDNESS:
        each = int(share * len(ranked) / 2)
        right = int(np.count_nonzero(~ranked[:each]) + np.count_nonzero(ranked[-each:]))
        risk = (1 - CONFIDENCE) / len(_BOLDNESS)
        tries.append(Guesses(refuted(len(ranked), 2 * each, right, delta, risk), 2 * each, right))
    return max(tries)
