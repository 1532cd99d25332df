"""Compares an exported graph, loaded as a bundle would load it, with torch."""

from hashlib import sha256
from time import perf_counter

import numpy as np

from fedwear_client.edge.bundle import Graph, GraphCheck, WeightFormat
from fedwear_client.edge.predictor import Array

# The least agreement and the largest mean error.
_TOLERANCES: dict[WeightFormat, tuple[float, float]] = {
    "float": (0.995, 1e-3),
    "int8": (0.97, 0.02),
}
_TIE = 1e-4


def compare(
    content: bytes, windows: Array, baseline: Array | None, expected: Array, span: float
) -> GraphCheck:
    """Runs half the windows one at a time, and the rest together.

    `span` is the range of a regression's scores.
    """
    graph, answers, seconds, half = Graph(content), [], [], len(windows) // 2
    for window in windows[:half]:
        start = perf_counter()
        answers.append(graph(window[None], baseline).values)
        seconds.append(perf_counter() - start)
    found = np.concatenate([*answers, graph(windows[half:], baseline).values])
    differences = np.nan_to_num(np.abs(found - expected), nan=span, posinf=span)
    agreement, error = 1.0, differences.mean() / span
    if expected.ndim == 2:
        chosen = np.take_along_axis(expected, found.argmax(1)[:, None], 1)[:, 0]
        agreement, error = (chosen > expected.max(1) - _TIE).mean(), differences.sum(1).mean() / 2
    return GraphCheck(
        agreement=agreement,
        error=error,
        microseconds=round(1e6 * float(np.median(seconds))),
        bytes=len(content),
        sha256=sha256(content).hexdigest(),
    )


def disagreement(check: GraphCheck, precision: WeightFormat) -> str | None:
    """Returns why a graph is not close enough to torch, or None if it is."""
    agreement, error = _TOLERANCES[precision]
    if check.agreement < agreement:
        return f"it agrees with torch on {check.agreement:.1%} of windows, under {agreement:.1%}"
    if check.error > error:
        return f"its mean error against torch is {check.error:.2g}, over {error:g}"
    return None
