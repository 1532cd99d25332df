"""Who is asked in which round. The choice is public, so it earns no privacy."""

from collections.abc import Sequence
from math import ceil

import numpy as np

_CENSUS = 512  # More subjects than this add nothing to a mean or a covariance.


class Cohorts:
    """Consecutive runs along one shuffled ring, so that everyone is asked equally often."""

    def __init__(self, subjects: Sequence[str], size: int, seed: int) -> None:
        self._ring = [subjects[i] for i in np.random.default_rng(seed).permutation(len(subjects))]
        self.size = min(size, len(subjects))

    def of_round(self, index: int) -> tuple[str, ...]:
        places = range(index * self.size, (index + 1) * self.size)
        return tuple(sorted(self._ring[place % len(self._ring)] for place in places))

    def most_turns(self, rounds: int) -> int:
        """In how many of a stage's rounds one subject can be."""
        return ceil(rounds * self.size / len(self._ring))

    def census(self) -> list[tuple[str, ...]]:
        """Disjoint cohorts, for a statistic that is asked once."""
        everyone = self._ring[: max(_CENSUS, self.size)]
        count = max(1, min(ceil(len(everyone) / self.size), len(everyone) // 3))
        return [tuple(sorted(everyone[first::count])) for first in range(count)]
