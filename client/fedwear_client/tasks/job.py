"""One subject's part in one instruction."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from fedwear_client.examples import Examples, chunks
from fedwear_client.windows import Indices
from fedwear_common.learning.model import Model
from fedwear_common.privacy.mechanism import MAX_SEGMENTS, Mechanism
from fedwear_common.privacy.randomness import Stream
from fedwear_common.settings import TaskName

Units = Iterator[Sequence[Tensor]]
"""Batches of vectors, a row for each unit. A batch is (units, width) blocks, side by side."""

_MOST_WINDOWS = 2048
_BATCH = 64  # Keeps per-sample gradients in cache, and their float32 sum accurate.

log = logging.getLogger(__name__)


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

    def by_segment(self, indices: Indices, vectors: Callable[[Indices], Sequence[Tensor]]) -> Units:
        """A vector for each of these segments, computed in batches.

        A batch is a fixed run of the grid, so one segment's label or coin moves no other segment
        to another batch, where it would be rounded differently.
        """
        run = round(_BATCH / max(self.mechanism.sample_rate, 1 / MAX_SEGMENTS))
        for members in split_by(indices // run, indices):
            for batch in chunks(members, _BATCH):
                try:
                    yield vectors(batch)
                except Exception:
                    yield from apart(vectors, chunks(batch, 1))


def split_by(keys: Indices, indices: Indices) -> list[Indices]:
    """The indices that share each key."""
    order = keys.argsort(kind="stable")
    return np.split(indices[order], np.flatnonzero(np.diff(keys[order])) + 1)


def apart(vectors: Callable[[Indices], Sequence[Tensor]], units: Iterable[Indices]) -> Units:
    """A unit that fails counts as zero. Had it silenced the device, it would move many clips."""
    for members in units:
        try:
            yield vectors(members)
        except Exception as error:
            log.warning("a segment counts as zero: %r", error)


def whole(*pieces: Tensor) -> list[Tensor]:
    """The one unit that a subject is."""
    return [piece.reshape(1, -1) for piece in pieces]
