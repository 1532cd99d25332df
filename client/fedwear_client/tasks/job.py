"""One subject's part in one instruction."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from fedwear_client.examples import Examples
from fedwear_client.windows import Indices
from fedwear_common.learning.model import Model
from fedwear_common.privacy.mechanism import Mechanism
from fedwear_common.privacy.randomness import Stream
from fedwear_common.settings import TaskName

Units = Iterator[Sequence[Tensor]]
"""Batches of vectors, a row for each unit. A batch is (units, width) blocks, side by side."""

_MOST_WINDOWS = 2048


@dataclass(frozen=True)
class Job:
    model: Model
    mechanism: Mechanism
    examples: Callable[[TaskName], Examples]
    rng: np.random.Generator

    def sample(self, examples: Examples, *, labelled: bool = False) -> Indices:
        """The windows that a statistic or a gradient uses.

        Segments are drawn independently, at the rate that the mechanism's event states. A subject
        uses an even spread of its windows, so that a week of them costs no more than hours do.
        """
        indices = examples.everything
        if self.mechanism.by_segment:
            indices = indices[Stream().coins(len(indices), self.mechanism.sample_rate)]
        if labelled:
            indices = indices[examples.labelled[indices]]
        if self.mechanism.by_segment or len(indices) <= _MOST_WINDOWS:
            return indices
        return indices[np.arange(_MOST_WINDOWS) * len(indices) // _MOST_WINDOWS]


def whole(*pieces: Tensor) -> list[Tensor]:
    """The one unit that a subject is."""
    return [piece.reshape(1, -1) for piece in pieces]
