"""One object binds the clip, the grid, the noise and the event, so that they cannot disagree.

The device and the server each derive it from the instruction. `docs/privacy.md` has the proofs.
"""

from dataclasses import dataclass
from math import sqrt

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from fedwear_common.privacy.events import Event
from fedwear_common.protocol.secure_aggregation.roster import threshold
from fedwear_common.record import Record
from fedwear_common.settings.schema import Clip, Fraction, Trust, Unit

MAX_SEGMENTS = 2**22  # Over a year of 8 s segments.
LEAST_MULTIPLIER, MOST_MULTIPLIER = 0.01, 1e4
_PLAIN_BOUND = 2.0**36  # Without DP nothing is clipped: a vector past this is refused.
_ROOM = 2.0**62
_ROUNDING = 2.0**-8  # What rounding to the grid may add to the sensitivity, as a share of the clip.
_ARITHMETIC = 2.0**-9  # The same for float32 error in norms and sums.
_REACH = 39  # `Stream.normal` never gets further than this from zero.


class Noise(Record):
    """The privacy that an instruction asks for. `group` is the mean size of a contrastive group."""

    unit: Unit
    trust: Trust
    multiplier: float = Field(ge=LEAST_MULTIPLIER, le=MOST_MULTIPLIER)
    clip: Clip
    sample_rate: Fraction = 1.0
    colluders: int = Field(default=1, ge=0)
    group: int = Field(default=8, ge=2, le=1024)
    planned_steps: int = Field(default=1, ge=1, le=100_000)


def count_groups(segments: int, sample_rate: float, mean_size: int) -> int:
    """From public numbers alone, never from how many segments were drawn."""
    return max(1, round(segments * sample_rate / mean_size))


@dataclass(frozen=True)
class Mechanism:
    """`coupled`: the loss ties a unit to others, so that segments are clipped in groups."""

    dimension: int
    cohort: int
    noise: Noise | None
    coupled: bool = False

    def __post_init__(self) -> None:
        if self.honest < 1:
            raise ValueError("the threshold must exceed the number of colluders")
        if self.sample_rate < 1 and not self.by_segment:
            raise ValueError("only segments are sampled")
        if self.noise and self.deviation / self.grid < 16:
            raise ValueError("the noise is too small for the grid")
        if self.reach > _ROOM:
            raise ValueError("the sum could leave the range of the integers")

    @property
    def by_segment(self) -> bool:
        return self.noise is not None and self.noise.unit == "segment"

    @property
    def sample_rate(self) -> float:
        return self.noise.sample_rate if self.noise else 1.0

    def groups(self, segments: int) -> int:
        """How many contrastive groups a device draws among, or 0 if it clips each unit alone."""
        if not (self.noise and self.by_segment and self.coupled):
            return 0
        return count_groups(segments, self.sample_rate, self.noise.group)

    @property
    def bound(self) -> float:
        """The largest norm of one unit's vector."""
        return self.noise.clip if self.noise else _PLAIN_BOUND

    @property
    def grid(self) -> float:
        """What the integer 1 stands for."""
        if self.noise:
            return self.bound * _ROUNDING / sqrt(max(self.dimension, 1024))
        return self.bound * 2.0 ** self.cohort.bit_length() / _ROOM

    @property
    def sensitivity(self) -> float:
        """How far one unit can move the integers that a device sends, before noise."""
        clips = 2 if self.by_segment and self.coupled else 1
        return self.bound * clips * (1 + _ROUNDING + _ARITHMETIC)

    @property
    def honest(self) -> int:
        """The fewest devices whose noise is in a sum and unknown to an adversary."""
        if self.noise and self.noise.trust == "distributed":
            return threshold(self.cohort) - self.noise.colluders
        return 1

    @property
    def deviation(self) -> float:
        """Of the noise that one device adds to each coordinate."""
        return self.noise.multiplier * self.sensitivity / sqrt(self.honest) if self.noise else 0.0

    @property
    def reach(self) -> float:
        """No coordinate of an honest cohort's sum is further from zero, in grid steps."""
        units = MAX_SEGMENTS if self.by_segment else 1
        return self.cohort * (
            (units * self.bound * 1.001 + _REACH * self.deviation) / self.grid + 2
        )

    def decode(self, total: NDArray[np.uint64]) -> NDArray[np.float64]:
        """Raises ValueError on a sum that honest devices cannot have made."""
        signed = total.view(np.int64).astype(np.float64)
        if len(total) != self.dimension or np.abs(signed).max(initial=0) > self.reach:
            raise ValueError("the sum is outside the possible range")
        return signed * self.grid

    def event(self, stage: str, segments: int, segment_seconds: float) -> Event:
        """What one release costs a subject."""
        if self.noise is None:
            raise ValueError("a release without noise has no price")
        # A float64 normal is off by under 2**-44, so a cell's probability is off by this share.
        error = 2.0**-43 * self.deviation / self.grid
        return Event(
            stage=stage,
            unit=self.noise.unit,
            trust=self.noise.trust,
            noise_multiplier=self.noise.multiplier,
            sample_rate=self.sample_rate,
            honest=self.honest,
            colluders=self.noise.colluders,
            segments=segments if self.by_segment else 0,
            segment_seconds=segment_seconds if self.by_segment else 0.0,
            groups=self.groups(segments),
            drift=error**2 * self.dimension * self.honest,
        )
