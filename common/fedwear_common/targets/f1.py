"""F1 from a confusion matrix, whose last row is for classes that the model does not know."""

import numpy as np
from numpy.typing import NDArray


def f1_scores(counts: NDArray[np.int64]) -> tuple[float, float]:
    """Weighted and macro F1. Macro is over the classes that occur or are predicted."""
    support, predicted = counts.sum(1), np.append(counts.sum(0), 0)
    f1 = 2 * np.append(counts.diagonal(), 0) / (support + predicted).clip(min=1)
    return float(f1 @ support / support.sum()), float(f1[support + predicted > 0].mean())
