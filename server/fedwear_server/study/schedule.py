"""Who is asked in which round. The choice is public, so it earns no privacy."""

from collections.abc import Sequence
from math import ceil

import numpy as np

from fedwear_common.errors import InputError
from fedwear_common.privacy.events import Aggregation
from fedwear_common.protocol.secure_aggregation.roster import MAX_COHORT, MIN_COHORT
from fedwear_common.settings.schema import Settings

_USUAL_COHORT = 32  # Without DP, a larger cohort adds little to a round of FedAvg.
_CENSUS = 512  # More subjects than this add nothing to a mean or a covariance.


def choose_aggregation(settings: Settings, subjects: int) -> Aggregation | None:
    """Returns the protocol for this many training subjects, or None if sums are not masked."""
    federation = settings.federation
    if not federation.secure_sum:
        return None
    if subjects < MIN_COHORT:  # No sum is possible. Peers say so before anyone is asked.
        return "peers"
    return federation.aggregation or ("peers" if subjects <= MAX_COHORT else "helper")


def cohort_size(settings: Settings, subjects: int) -> int:
    """Returns how many of the training subjects are asked in a round.

    Unless `federation.cohort` is set, a private round asks everyone, since its noise is the same
    however many share it.
    """
    usual = _USUAL_COHORT if settings.privacy.epsilon is None else subjects
    size = min(settings.federation.cohort or usual, subjects)
    if choose_aggregation(settings, subjects) == "peers" and size > MAX_COHORT:
        raise InputError(
            f"A round would ask {size} subjects, and masks among peers take at most {MAX_COHORT}. "
            'Set federation.aggregation = "helper", or a smaller federation.cohort.'
        )
    return size


class Cohorts:
    """Cohorts are consecutive runs along one shuffled ring, so all are asked equally often."""

    def __init__(self, subjects: Sequence[str], size: int, seed: int) -> None:
        self._ring = [subjects[i] for i in np.random.default_rng(seed).permutation(len(subjects))]
        self.size = min(size, len(subjects))

    def of_round(self, index: int) -> tuple[str, ...]:
        """Returns the cohort of a stage's round, counting from 0."""
        places = range(index * self.size, (index + 1) * self.size)
        return tuple(sorted(self._ring[place % len(self._ring)] for place in places))

    def most_turns(self, rounds: int) -> int:
        """Returns the most of a stage's rounds that one subject can be in."""
        return ceil(rounds * self.size / len(self._ring))

    def census(self) -> list[tuple[str, ...]]:
        """Returns disjoint cohorts for a statistic that is asked once."""
        everyone = self._ring[: max(_CENSUS, self.size)]
        count = max(1, min(ceil(len(everyone) / self.size), len(everyone) // 3))
        return [tuple(sorted(everyone[first::count])) for first in range(count)]
