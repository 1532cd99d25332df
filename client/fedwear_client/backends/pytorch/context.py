"""What a task works with, and how it picks and batches a subject's windows."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from fedwear_client.backends.pytorch.examples import Examples, chunks
from fedwear_client.recordings.windows import Indices
from fedwear_common.learning.model import Model
from fedwear_common.privacy.mechanism import MAX_SEGMENTS, Mechanism
from fedwear_common.privacy.randomness import RandomStream

Blocks = Iterator[Sequence[Tensor]]
"""A backend's `Units`, as tensors."""
Vectors = Callable[[Indices], Sequence[Tensor]]

_MOST_WINDOWS = 2048
_BATCH = 64  # Keeps per-sample gradients in cache, and their float32 sum accurate.
_SLOTS, _TURNS = 16, 16

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TaskContext:
    """One subject's part in one instruction. `examples` takes a target's name, or None."""

    model: Model
    mechanism: Mechanism
    examples: Callable[[str | None], Examples]
    rng: np.random.Generator

    def sample(self, examples: Examples, wanted: NDArray[np.bool_] | None = None) -> Indices:
        """Returns the windows that a statistic or a gradient uses.

        Segments are drawn independently, at the rate that the mechanism's event states. A subject
        uses an even spread of its windows, so that a week of them costs no more than hours do.

        Args:
            wanted: Marks the windows that count, such as the labelled ones. Under DP the result
                holds others too, which the caller must give no weight: the time that a device
                takes would otherwise show how many it has.
        """
        indices = examples.everything
        if self.mechanism.by_segment:
            return indices[RandomStream().coins(len(indices), self.mechanism.sample_rate)]
        return self.up_to(indices if wanted is None else indices[wanted], indices, _MOST_WINDOWS)

    def up_to(self, chosen: Indices, among: Indices, most: int) -> Indices:
        """Returns up to `most` of the `chosen`. Under DP, others of `among` make up that number."""
        if len(chosen) > most:
            chosen = chosen[np.arange(most) * len(chosen) // most]
        if self.mechanism.noise is None:
            return chosen
        return np.concatenate([chosen, among[~np.isin(among, chosen)]])[:most]

    def by_segment(self, indices: Indices, vectors: Vectors) -> Blocks:
        """Yields a vector for each of these segments, computed in batches.

        A row's rounding depends on its place and on its batch's size, and a server can choose
        weights that magnify rounding. So both follow from the segment's place in the grid alone,
        and never from which other segments are sampled or labelled.
        """
        rate, segments = self.mechanism.sample_rate, len(self.examples(None).windows)
        slots, run = _BATCH, _BATCH
        if rate <= 0.5:  # Several segments share a slot, and those that are sampled take turns.
            slots, run = _SLOTS, _SLOTS * round(_TURNS / max(rate, 1 / MAX_SEGMENTS))
        for members in split_by(indices // run, indices):
            slotted = partial(
                _in_slots, vectors, slots, min(slots, segments - members[0] // run * run)
            )
            queues = split_by(members % slots, members)
            for turn in range(max(map(len, queues))):
                batch = np.array([queue[turn] for queue in queues if turn < len(queue)])
                try:
                    yield slotted(batch)
                except Exception:
                    yield from apart(slotted, chunks(batch, 1))


def _in_slots(vectors: Vectors, slots: int, size: int, batch: Indices) -> Sequence[Tensor]:
    """Fills each empty slot with a stand-in, whose row is then zeroed."""
    taken = np.full(size, -1)
    taken[batch % slots] = batch
    blocks = vectors(np.where(taken < 0, batch[0], taken))
    for block in blocks if len(batch) < size else ():
        block[np.flatnonzero(taken < 0)] = 0
    return blocks


def split_by(keys: Indices, indices: Indices) -> list[Indices]:
    """Groups the indices by their keys."""
    order = keys.argsort(kind="stable")
    return np.split(indices[order], np.unique(keys[order], return_index=True)[1])[1:]


def apart(vectors: Vectors, units: Iterable[Indices]) -> Blocks:
    """Computes each unit alone. One that fails counts as zero, since to silence the device would
    move the sum by many clips."""
    for members in units:
        try:
            yield vectors(members)
        except Exception as error:
            log.error("a segment counts as zero: %r", error)


def whole(*pieces: Tensor) -> list[Tensor]:
    """Returns the pieces of a subject's one vector as a batch of one unit."""
    return [piece.reshape(1, -1) for piece in pieces]
