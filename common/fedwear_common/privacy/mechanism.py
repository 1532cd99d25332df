"""One object binds the clip, the grid, the noise and the event, so that they cannot disagree.

The device and the server each derive it from the instruction. The proofs are in
`docs/privacy-proofs.md`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from math import ceil, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from fedwear_common.privacy.events import Aggregation, Event
from fedwear_common.privacy.randomness import RandomStream
from fedwear_common.protocol.secure_aggregation.roster import quorum, threshold
from fedwear_common.protocol.words import FULL_WORD, signed
from fedwear_common.record import Record
from fedwear_common.settings.schema import Clip, Fraction, Trust, Unit

MAX_SEGMENTS = 2**22  # Over a year of 8 s segments.
LEAST_MULTIPLIER, MOST_MULTIPLIER = 0.01, 1e4
_PLAIN_BOUND = 2.0**36  # Without DP nothing is clipped: a vector past this is refused.
_ROOM = 2.0**62
_ROUNDING = 2.0**-8  # What rounding to the grid may add to the sensitivity, as a share of the clip.
_ARITHMETIC = 2.0**-9  # The same for float32 error in norms and sums.
_REACH = 39  # `RandomStream.normal` never gets further than this from zero.
_FEWEST_STEPS = 16  # The least deviation of any noise, in grid steps.
_RARITY = 50  # An honest sum fails each bound of the norm check with a chance below exp(-50).


class Noise(Record):
    """The differential privacy that an instruction asks for.

    Attributes:
        multiplier: The deviation of the noise that the guarantee counts on, over the sensitivity.
        clip: The largest norm of one unit's vector.
        sample_rate: The chance that a segment is used.
        colluders: How many devices may tell the server their share of the noise.
        group: The mean size of a contrastive group.
        planned_steps: How many such releases the stage expects. It only speeds up pricing.
    """

    unit: Unit
    trust: Trust
    multiplier: float = Field(ge=LEAST_MULTIPLIER, le=MOST_MULTIPLIER)
    clip: Clip
    sample_rate: Fraction = 1.0
    colluders: int = Field(default=1, ge=0)
    group: int = Field(default=8, ge=2, le=1024)
    planned_steps: int = Field(default=1, ge=1, le=100_000)


class NoisePart(NamedTuple):
    """One independent part of a device's noise.

    Attributes:
        deviation: Its standard deviation in each coordinate.
        surplus_from: With this many survivors or more it is not needed, and its seed is revealed.
            It is 0 for the part that always stays.
    """

    deviation: float
    surplus_from: int = 0


class Resolution(NamedTuple):
    """No value of a device's vector exceeds `limit`, and `step` is precise enough for it."""

    limit: float
    step: float


def count_groups(segments: int, sample_rate: float, mean_size: int) -> int:
    """Returns the number of contrastive groups, which never depends on what was drawn."""
    return max(1, round(segments * sample_rate / mean_size))


@dataclass(frozen=True)
class Mechanism:
    """How one vector from each device of a cohort is clipped, rounded, noised and priced.

    Attributes:
        dimension: The length of a vector.
        cohort: How many devices are asked.
        noise: None for a sum without differential privacy.
        coupled: The loss ties a unit to others, so that segments are clipped in groups.
        minimum: The fewest contributors that the instruction allows, or 0 for the protocol's own.
        with_helper: The sum goes through the helper, and not through masks among peers.
        resolution: What is known of a vector without noise, which can make its words shorter.
    """

    dimension: int
    cohort: int
    noise: Noise | None
    coupled: bool = False
    minimum: int = 0
    with_helper: bool = False
    resolution: Resolution | None = None

    def __post_init__(self) -> None:
        if self.minimum > self.cohort:
            raise ValueError("the minimum exceeds the cohort")
        if self.colluders >= (self.fewest if self.with_helper else threshold(self.cohort)):
            raise ValueError("the threshold must exceed the number of colluders")
        if self.sample_rate < 1 and not self.by_segment:
            raise ValueError("only segments are sampled")
        if self.reach > _ROOM:
            raise ValueError("the sum could leave the range of the integers")

    @property
    def by_segment(self) -> bool:
        return self.noise is not None and self.noise.unit == "segment"

    @property
    def sample_rate(self) -> float:
        return self.noise.sample_rate if self.noise else 1.0

    def groups(self, segments: int) -> int:
        """Returns how many contrastive groups a device draws among, or 0 if it uses none."""
        if not (self.noise and self.by_segment and self.coupled):
            return 0
        return count_groups(segments, self.sample_rate, self.noise.group)

    @property
    def bound(self) -> float:
        """The largest norm of one unit's vector."""
        return self.noise.clip if self.noise else _PLAIN_BOUND

    @cached_property
    def grid(self) -> float:
        """The value that the integer 1 stands for."""
        if self._narrow:
            return self._narrow.step
        if not self.noise:
            return self.bound * 2.0 ** self.cohort.bit_length() / _ROOM
        finest = min(part.deviation for part in self.parts) / _FEWEST_STEPS
        return min(self.bound * _ROUNDING / sqrt(max(self.dimension, 1024)), finest)

    @property
    def limit(self) -> float:
        """The largest size of one value of a unit's vector."""
        return self._narrow.limit if self._narrow else self.bound

    @property
    def word_bytes(self) -> int:
        """How many bytes of each value are sent. They hold any sum of honest devices."""
        return ceil(self.reach).bit_length() // 8 + 1 if self._narrow else FULL_WORD

    @property
    def sensitivity(self) -> float:
        """How far one unit can move the integers that a device sends, before noise."""
        clips = 2 if self.by_segment and self.coupled else 1
        return self.bound * clips * (1 + _ROUNDING + _ARITHMETIC)

    @property
    def colluders(self) -> int:
        """How many devices may side with the server. Only shared noise allows for any."""
        return self.noise.colluders if self.noise and self._shares_noise else 0

    @property
    def fewest(self) -> int:
        """The fewest contributors whose sum is ever unmasked."""
        if self.with_helper:
            return self.minimum or threshold(self.cohort)
        return max(self.minimum, quorum(self.cohort, self.colluders))

    @property
    def honest(self) -> int:
        """The fewest devices whose noise is in a sum and unknown to an adversary."""
        return self.fewest - self.colluders if self._shares_noise else 1

    @property
    def deviation(self) -> float:
        """The deviation of all the noise that one device adds to each coordinate."""
        return self._needed / sqrt(self.honest)

    @cached_property
    def parts(self) -> tuple[NoisePart, ...]:
        """The parts of one device's noise, from the one that stays to the first that can go.

        This is XNoise (Jiang et al., EuroSys 2024), with three levels of attendance in place of one
        for each number of dropouts, so that its cost does not grow with the cohort. At a level of m
        survivors, the parts that remain add up to the needed variance over m less the colluders.
        """
        if not self.noise:
            return ()
        if self.with_helper or not self._shares_noise:
            return (NoisePart(self.deviation),)
        most = self.cohort
        levels = sorted({most, most - ceil((most - self.fewest) / 3), self.fewest}, reverse=True)
        share = {level: 1 / (level - self.colluders) for level in levels}
        surplus = (
            NoisePart(self._needed * sqrt(share[lower] - share[upper]), surplus_from=upper)
            for upper, lower in pairwise(levels)
        )
        return (NoisePart(self._needed * sqrt(share[most])), *surplus)

    def draw(self, part: NoisePart, seed: bytes | None = None) -> NDArray[np.int64]:
        """Returns one part of the noise on the grid, of shape (dimension,).

        Without a seed, the operating system gives one and nobody can draw it again.
        """
        noise = RandomStream(seed).normal(self.dimension)
        noise *= part.deviation / self.grid
        return np.rint(noise, out=noise).astype(np.int64)

    def variance(self, survivors: int) -> float:
        """Returns the variance in each coordinate of a sum whose surplus noise has all gone."""
        kept = (part for part in self.parts if not 0 < part.surplus_from <= survivors)
        return survivors * sum(part.deviation**2 for part in kept)

    def remove_surplus(
        self, total: NDArray[np.uint64], survivors: int, seeds: Iterable[Sequence[bytes]]
    ) -> tuple[NDArray[np.uint64], float]:
        """Returns the sum without the noise whose seeds were revealed, and the variance left.

        Args:
            total: The unmasked sum, of shape (dimension,).
            survivors: How many devices' vectors are in it.
            seeds: For each device that revealed any, the seeds of its surplus parts in order.
        """
        surplus = [part for part in self.parts if 0 < part.surplus_from <= survivors]
        total, variance = total.copy(), survivors * self.deviation**2
        for own in seeds:
            for part, seed in zip(surplus, own, strict=False):
                total -= self.draw(part, seed).view(np.uint64)
                variance -= part.deviation**2
        return total, variance

    @property
    def reach(self) -> float:
        """No coordinate of an honest cohort's sum is further from zero, in grid steps."""
        units = MAX_SEGMENTS if self.by_segment else 1
        noise = sum(_REACH * part.deviation for part in self.parts)
        return self.cohort * ((units * self.limit * 1.001 + noise) / self.grid + 2)

    def decode(self, total: NDArray[np.uint64]) -> NDArray[np.float64]:
        """Returns the values that integers stand for, or raises ValueError if none can."""
        values = signed(total, self.word_bytes).astype(np.float64)
        if len(total) != self.dimension or np.abs(values).max(initial=0) > self.reach:
            raise ValueError("the sum is outside the possible range")
        return values * self.grid

    def largest_norm(
        self, contributors: int, segments: Mapping[str, int], variance: float
    ) -> float:
        """Returns a norm that the sum of honest devices exceeds with a chance below 1e-21.

        Args:
            contributors: How many devices' vectors are in the sum.
            segments: The public number of segments of each, under the segment unit.
            variance: That of the noise in each coordinate of the sum.
        """
        units = float(contributors)
        if self.by_segment:
            held = sum(segments.values())
            mean = held * self.sample_rate
            units = min(held, mean + sqrt(2 * _RARITY * mean) + _RARITY)  # Bernstein's inequality.
            if self.coupled:
                units = min(units, sum(map(self.groups, segments.values())))
        # The norm of Gaussian noise is a 1-Lipschitz function of it, and so concentrates.
        noise = sqrt(variance) * (sqrt(self.dimension) + sqrt(2 * _RARITY))
        rounding = contributors * (1 + len(self.parts)) * sqrt(self.dimension) * self.grid / 2
        return units * self.bound * (1 + _ARITHMETIC) + noise + rounding

    def event(self, stage: str, segments: int, segment_seconds: float) -> Event:
        """Returns what one release costs a subject who has this many segments of this length."""
        if self.noise is None:
            raise ValueError("a release without noise has no price")
        # A float64 normal is off by under 2**-44, so a cell's probability is off by this share.
        error = 2.0**-43 * self.deviation / self.grid
        aggregation: Aggregation = "helper" if self.with_helper else "peers"
        return Event(
            stage=stage,
            unit=self.noise.unit,
            trust=self.noise.trust,
            noise_multiplier=self.noise.multiplier,
            sample_rate=self.sample_rate,
            honest=self.honest,
            colluders=self.noise.colluders,
            aggregation=aggregation if self._shares_noise else None,
            cohort=self.cohort if self._shares_noise and not self.with_helper else 0,
            segments=segments if self.by_segment else 0,
            segment_seconds=segment_seconds if self.by_segment else 0.0,
            groups=self.groups(segments),
            drift=error**2 * self.dimension * self.honest,
        )

    @property
    def _narrow(self) -> Resolution | None:
        """The resolution, if there is no noise and it saves at least a byte."""
        own = self.resolution
        saves = own and not self.noise and own.limit * max(self.cohort, 1) < own.step * 2.0**54
        return own if saves else None

    @property
    def _shares_noise(self) -> bool:
        return self.noise is not None and self.noise.trust == "distributed"

    @property
    def _needed(self) -> float:
        """The deviation that the guarantee counts on."""
        return self.noise.multiplier * self.sensitivity if self.noise else 0.0
