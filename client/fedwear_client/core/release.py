"""The one exit: every number that depends on a recording leaves the device through `release`."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from fedwear_client.core.backend import Units
from fedwear_common.errors import Refusal
from fedwear_common.privacy.mechanism import Mechanism
from fedwear_common.protocol.secure_aggregation.masks import Vector
from fedwear_common.protocol.words import pack_words

log = logging.getLogger(__name__)

Masking = Callable[[Vector], Vector]

# A float32 norm of this many values is short by at most 2**-13. That of a whole row can be short by
# more than the sensitivity allows for.
_NORM_COLUMNS = 4096


@cache
def _piece(width: int) -> int:
    return next(size for size in range(_NORM_COLUMNS, 0, -1) if width % size == 0)


def _norms(blocks: Sequence[NDArray[np.floating]]) -> NDArray[np.float64]:
    sizes = ((block, _piece(block.shape[1])) for block in blocks)
    pieces = (block.reshape(len(block), block.shape[1] // size, size) for block, size in sizes)
    squares = [np.einsum("upc,upc->up", piece, piece) for piece in pieces]
    return np.asarray(np.sqrt(np.concatenate(squares, 1).sum(1, np.float64)))


@np.errstate(all="ignore")
def clipped_sum(units: Units, mechanism: Mechanism) -> NDArray[np.int64]:
    """Clips each unit's vector to `mechanism.bound`, and returns their sum on the integer grid.

    Under DP no value makes it fail: a unit that is not finite counts as zero, and only the
    device's own log says so. Without DP nothing is cut silently, so such a unit is refused.
    """
    total, count, dropped, bounded = np.zeros(mechanism.dimension), 0, 0, True
    for blocks in units:
        norms = _norms(blocks)
        bounded &= bool((norms <= mechanism.bound).all())
        if not (finite := np.isfinite(norms)).all():
            dropped += int(np.count_nonzero(~finite))
            blocks, norms = [block[finite] for block in blocks], norms[finite]
        factors = (mechanism.bound / norms).clip(max=1)
        total += np.concatenate([factors.astype(block.dtype) @ block for block in blocks])
        count += len(norms)
    # Only now: `units` may hold the backend's state until it is exhausted.
    if mechanism.noise is None and not (bounded and np.abs(total).max() <= mechanism.limit):
        raise Refusal("not_finite", "the result is not finite, or too large to add up")
    if dropped:
        log.error(
            "%d of this device's %d vectors are not finite, and count as zero. Check the model's "
            "plug-ins and learning rates.",
            dropped,
            dropped + count,
        )
    if count > 1 and not mechanism.by_segment:
        raise ValueError("a subject is one unit")
    return (total / mechanism.grid).round().astype(np.int64)


def release(
    units: Units, mechanism: Mechanism, mask: Masking | None, seeds: Mapping[int, bytes]
) -> bytes:
    """Clips, adds up, rounds, noises and masks.

    Args:
        units: The vectors of the subject's units.
        mechanism: The clip, grid and noise.
        mask: Masks the result, unless the policy lets it leave without.
        seeds: The seed of each part of the noise that may turn out to be surplus, by its
            `surplus_from`. Any other part has a seed that nobody keeps.

    Returns:
        `mechanism.dimension` little-endian words of `mechanism.word_bytes` bytes.
    """
    integers = clipped_sum(units, mechanism)
    for part in mechanism.parts:
        integers += mechanism.draw(part, seeds.get(part.surplus_from))
    vector = integers.view(np.uint64)
    return pack_words(mask(vector) if mask else vector, mechanism.word_bytes)
