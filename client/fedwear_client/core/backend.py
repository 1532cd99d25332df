"""What a device's core asks of the code that computes, which alone may need torch."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from fedwear_client.recordings.prepared import Prepared
from fedwear_common.protocol.instruction import Instruction
from fedwear_common.signals.sensors import Preparation

Load = Callable[[Preparation], Prepared]
"""Reads the subject's recordings."""
Units = Iterator[Sequence[NDArray[np.floating]]]
"""Batches of vectors, with a row for each unit. A batch is (units, width) blocks, side by side."""


class Backend(Protocol):
    """Computes one subject's vectors. It sends nothing: the core clips, noises and masks them."""

    @property
    def load(self) -> Load: ...

    def check(self, instruction: Instruction) -> None:
        """Raises Refusal unless it can compute this instruction. It reads no recording."""

    def count_segments(self, instruction: Instruction) -> int:
        """Returns the size of the subject's public grid. Raises InputError on unreadable files."""

    def compute(self, instruction: Instruction) -> Units:
        """Yields the vector of each unit: the subject, a segment, or a group of segments."""
