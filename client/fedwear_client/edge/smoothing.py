"""Smooths class probabilities over time with a hidden Markov model.

Its only assumption is that classes come in bouts. Transitions are not learned, since counting them
would spend privacy budget, and the scripted order of a study says little about daily life.
"""

import numpy as np

from fedwear_client.edge.predictor import Array
from fedwear_common.arrays import Floats

_WINDOWS_A_BOUT = 15
_SLIP = 0.02  # The share of windows whose answer is taken to say nothing, however sure it is.


def smoothed(probabilities: Array, starts: Floats, window: float, hop: float) -> Array:
    """Returns each window's probabilities given all the windows, by the forward-backward algorithm.

    Args:
        probabilities: (windows, classes).
        starts: (windows,) in seconds, ascending. A long gap leaves its two sides independent.
        window: A window's length in seconds.
        hop: The usual step between starts. Windows that overlap share their evidence.
    """
    classes = probabilities.shape[1]
    evidence = ((1 - _SLIP) * probabilities.astype(float) + _SLIP / classes) ** min(hop / window, 1)
    stays = np.exp(-np.abs(np.diff(starts)) / (_WINDOWS_A_BOUT * window))
    before = _filter(evidence, stays)
    after = _filter(evidence[::-1], stays[::-1])[::-1]
    joint = before * evidence * after
    return np.asarray(joint / joint.sum(1, keepdims=True), np.float32)


def _filter(evidence: Floats, stays: Floats) -> Floats:
    """Returns each window's class distribution given the earlier windows alone."""
    classes = evidence.shape[1]
    priors = np.full(evidence.shape, 1 / classes)
    for index, stay in enumerate(stays.tolist()):
        prior, seen = priors[index], evidence[index]
        priors[index + 1] = prior * seen * (stay / prior.dot(seen)) + (1 - stay) / classes
    return priors
