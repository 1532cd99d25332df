"""When simulated devices are online. The patterns are plausible guesses, and not measurements."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import count

from fedwear_client.backends.pytorch.local_data import seeded

MINUTE, HOUR, DAY = 60.0, 3600.0, 86400.0


@dataclass(frozen=True)
class Pattern:
    """A device is online at most once in each period. Times are in seconds.

    Attributes:
        habits: The span of the period in which each device has its own usual start.
        jitter: The deviation of a session's start from that usual one.
        length: How long a session lasts.
        missed: The chance that a device stays away for a period.
        once: It leaves as soon as it has answered, as with `fedwear device up --once`.
    """

    period: float
    habits: tuple[float, float]
    jitter: float
    length: float
    missed: float
    once: bool


PATTERNS = {
    "nightly": Pattern(DAY, (21 * HOUR, 25 * HOUR), HOUR, 7 * HOUR, 0.15, once=False),
    "daily": Pattern(DAY, (7 * HOUR, 22 * HOUR), HOUR, 15 * MINUTE, 0.2, once=True),
    "weekly": Pattern(7 * DAY, (0, 7 * DAY), 6 * HOUR, 15 * MINUTE, 0.2, once=True),
}


class Presence:
    """Each subject's sessions, which follow from the seed and the subject's name alone."""

    def __init__(self, pattern: Pattern, seed: int) -> None:
        self.pattern, self._seed = pattern, seed
        self._start = lru_cache(maxsize=1 << 16)(self._draw)

    def session(self, subject: str, time: float) -> tuple[float, float]:
        """Returns the start and end of the subject's first session that ends after `time`."""
        period, length = self.pattern.period, self.pattern.length
        starts = (self._start(subject, index) for index in count(max(0, int(time / period) - 2)))
        start = next(each for each in starts if each is not None and each + length > time)
        return start, start + length

    def _draw(self, subject: str, index: int) -> float | None:
        pattern, rng = self.pattern, seeded(subject, self._seed, index + 1)
        if rng.random() < pattern.missed:
            return None
        habit = seeded(subject, self._seed, 0).uniform(*pattern.habits)
        return index * pattern.period + habit + rng.normal(0, pattern.jitter)
