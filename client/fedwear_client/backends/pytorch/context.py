"""One subject's part in one instruction."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from torch import Tensor

from fedwear_client.backends.examples import Examples, chunks
from fedwear_client.recordings.windows import Indices
from fedwear_common.learning.model import Model
from fedwear_common.privacy.mechanism import MAX_SEGMENTS, Mechanism
from fedwear_common.privacy.randomness import Stream
from fedwear_common.settings.schema import TaskName

Units = Iterator[Sequence[Tensor]]
"""Batches of vectors, a row for each unit. A batch is (units, width) blocks, side by side."""
Vectors = Callable[[Indices], Sequence[Tensor]]

_MOST_WINDOWS = 2048
_BATCH = 64  # Keeps per-sample gradients in cache, and their float32 sum accurate.
_SEATS, _TURNS = 16, 16

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TaskContext:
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

    def by_segment(self, indices: Indices, vectors: Vectors) -> Units:
        """A vector for each of these segments, computed in batches.

        A row's rounding depends on its place and on its batch's size, and a server can choose
        weights that magnify rounding. So both follow from the segment's place in the grid alone,
        and never from which other segments are sampled or labelled.
        """
        rate, segments = self.mechanism.sample_rate, len(self.examples("activity").windows)
        seats, run = _BATCH, _BATCH
        if rate <= 0.5:  # Several segments share a seat, and those that are sampled take turns.
            seats, run = _SEATS, _SEATS * round(_TURNS / max(rate, 1 / MAX_SEGMENTS))
        for members in split_by(indices // run, indices):
            seated = partial(
                _seated, vectors, seats, min(seats, segments - members[0] // run * run)
            )
            queues = split_by(members % seats, members)
            for turn in range(max(map(len, queues))):
                batch = np.array([queue[turn] for queue in queues if turn < len(queue)])
                try:
                    yield seated(batch)
                except Exception:
                    yield from apart(seated, chunks(batch, 1))


def _seated(vectors: Vectors, seats: int, size: int, batch: Indices) -> Sequence[Tensor]:
    """A stand-in fills each empty seat, and its row is zeroed."""
    taken = np.full(size, -1)
    taken[batch % seats] = batch
    blocks = vectors(np.where(taken < 0, batch[0], taken))
    for block in blocks if len(batch) < size else ():
        block[np.flatnonzero(taken < 0)] = 0
    return blocks


def split_by(keys: Indices, indices: Indices) -> list[Indices]:
    """The indices that share each key."""
    order = keys.argsort(kind="stable")
    return np.split(indices[order], np.unique(keys[order], return_index=True)[1])[1:]


def apart(vectors: Vectors, units: Iterable[Indices]) -> Units:
    """A unit that fails counts as zero. Had it silenced the device, it would move many clips."""
    for members in units:
        try:
            yield vectors(members)
        except Exception as error:
            log.warning("a segment counts as zero: %r", error)


def whole(*pieces: Tensor) -> list[Tensor]:
    """The one unit that a subject is."""
    return [piece.reshape(1, -1) for piece in pieces]
