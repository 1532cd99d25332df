"""An exported graph, loaded as a bundle would load it, beside torch."""

from hashlib import sha256
from time import perf_counter

import numpy as np

from fedwear_client.edge.answers import Array
from fedwear_client.edge.bundle import Check, Precision, Session

# The least agreement and the largest mean error.
_TOLERANCES: dict[Precision, tuple[float, float]] = {"float": (0.995, 1e-3), "int8": (0.97, 0.02)}
_TIE = 1e-4


def compare(content: bytes, windows: Array, expected: Array, span: float) -> Check:
    """`span` is the range of fatigue scores."""
    session, answers, seconds = Session(content), [], []
    for window in windows:
        start = perf_counter()
        answers.append(session(window[None])[0])
        seconds.append(perf_counter() - start)
    found = np.array(answers)
    differences = np.nan_to_num(np.abs(found - expected), nan=span, posinf=span)
    agreement, error = 1.0, differences.mean() / span
    if expected.ndim == 2:
        chosen = np.take_along_axis(expected, found.argmax(1)[:, None], 1)[:, 0]
        agreement, error = (chosen > expected.max(1) - _TIE).mean(), differences.sum(1).mean() / 2
    return Check(
        agreement=agreement,
        error=error,
        microseconds=round(1e6 * float(np.median(seconds))),
        bytes=len(content),
        sha256=sha256(content).hexdigest(),
    )


def disagreement(check: Check, precision: Precision) -> str | None:
    agreement, error = _TOLERANCES[precision]
    if check.agreement < agreement:
        return f"it agrees with torch on {check.agreement:.1%} of windows, under {agreement:.1%}"
    if check.error > error:
        return f"its mean error against torch is {check.error:.2g}, over {error:g}"
    return None
