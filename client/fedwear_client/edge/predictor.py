"""What prediction needs of a model, whichever runtime holds it."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from fedwear_common.learning.spec import Contract

Array = NDArray[np.float32]


class Output(NamedTuple):
    """A model's answers for some windows.

    Attributes:
        values: Class probabilities, (windows, classes), or scores, (windows,).
        unfamiliarity: (windows,), above 1 where a window is unlike the training data. It is None
            if the model holds no statistics of its training data.
        baseline_terms: (windows, terms), which a person's baseline sums, if the target has one.
    """

    values: Array
    unfamiliarity: Array | None = None
    baseline_terms: Array | None = None


class Predictor(Protocol):
    @property
    def contract(self) -> Contract: ...

    @property
    def synthetic(self) -> bool: ...

    def baseline_size(self, target: str) -> int:
        """Is 0 unless the target compares each window with the same person's other windows."""

    def answer(self, target: str, windows: Array, baseline: Array | None = None) -> Output:
        """Answers one target. Several threads may call this at once.

        Args:
            windows: (windows, time, channels).
            baseline: The sum of `baseline_terms` over the person's windows, followed by their
                number. None stands for a person of whom nothing is known.
        """
