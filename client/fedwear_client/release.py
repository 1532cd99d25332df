"""The one exit: every number that depends on a recording leaves the device through `release`."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray

from fedwear_client.tasks.job import Units
from fedwear_common.errors import Refusal
from fedwear_common.privacy.mechanism import Mechanism
from fedwear_common.privacy.randomness import Stream

Mask = Callable[[NDArray[np.uint64]], NDArray[np.uint64]]


@torch.no_grad()
def clipped_sum(units: Units, mechanism: Mechanism) -> NDArray[np.int64]:
    """The units' vectors, each of norm at most `mechanism.bound`, added up on the integer grid.

    Under DP this is total: a unit that is not finite counts as zero. Without DP nothing is cut
    silently, so such a unit is refused.
    """
    total, count = torch.zeros(mechanism.dimension, dtype=torch.float64), 0
    for blocks in units:
        lengths = torch.stack([torch.linalg.vector_norm(block, dim=1).double() for block in blocks])
        norms = torch.linalg.vector_norm(lengths, dim=0)
        if mechanism.noise is None and not (norms <= mechanism.bound).all():
            raise Refusal("not_finite", "the result is not finite, or too large to add up")
        if not (finite := norms.isfinite()).all():
            blocks, norms = [block[finite] for block in blocks], norms[finite]
        factors = (mechanism.bound / norms).clamp(max=1)
        total += torch.cat([factors.to(block) @ block for block in blocks]).cpu()
        count += len(norms)
    assert count <= 1 or mechanism.by_segment, "a subject is one unit"
    return (total / mechanism.grid).round().long().numpy()


def release(units: Units, mechanism: Mechanism, mask: Mask | None) -> bytes:
    """Clips, adds up, rounds, noises and masks."""
    integers = clipped_sum(units, mechanism)
    if mechanism.noise:
        noise = Stream().normal(mechanism.dimension) * (mechanism.deviation / mechanism.grid)
        integers += np.rint(noise).astype(np.int64)
    vector = integers.view(np.uint64)
    return (mask(vector) if mask else vector).astype("<u8", copy=False).tobytes()
