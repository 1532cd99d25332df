"""What one synthetic person does, when, and how tired they are."""

from dataclasses import dataclass
from math import ceil
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fedwear_common.arrays import Floats


class Activity(NamedTuple):
    """The population's way of doing something. Each person departs from it."""

    steps_per_second: float
    acc: tuple[float, float, float]  # Forward, sideways and up, in g.
    gyro: tuple[float, float, float]  # About the same axes, in rad/s.
    harshness: float  # The strength of each harmonic over the one before it.
    heel_lag: float  # Radians between harmonics: the shape of a step.
    posture: float  # Radians from upright.
    effort: float  # 0 at rest, 1 for a jog.


ACTIVITIES = {
    "downstairs": Activity(1.95, (0.20, 0.15, 0.42), (0.4, 0.9, 0.6), 0.66, -0.6, 0.10, 0.30),
    "jogging": Activity(2.65, (0.42, 0.25, 0.80), (0.8, 2.0, 1.1), 0.50, 0.2, 0.25, 1.00),
    "sitting": Activity(0.50, (0.004, 0.003, 0.003), (0.01, 0.02, 0.01), 0.30, 0.0, 1.15, 0.00),
    "standing": Activity(0.70, (0.008, 0.008, 0.003), (0.02, 0.02, 0.04), 0.30, 0.0, 0.00, 0.05),
    "upstairs": Activity(1.55, (0.17, 0.14, 0.30), (0.5, 1.3, 0.4), 0.42, 0.9, 0.35, 0.65),
    "walking": Activity(1.80, (0.28, 0.13, 0.31), (0.4, 1.3, 0.6), 0.55, 0.2, 0.10, 0.30),
}
CLASSES = tuple(ACTIVITIES)
FATIGUE_RANGE = (0.0, 10.0)
RECORDINGS, SECONDS, BOUTS_EACH = 5, 120, 4
SETTLING_SECONDS = 1.5  # A bout starts and ends with this much unlabelled change.
_STREAMS = ("schedule", "gait", "acc", "gyro", "ppg", "eda", "temp", "mag", "baro")


def randomness(person: int, stream: str) -> np.random.Generator:
    """Separate streams keep a sensor's values the same whichever others are generated."""
    return np.random.default_rng([person, _STREAMS.index(stream)])


@dataclass(frozen=True)
class Schedule:
    """Times are seconds on one clock, on which the recordings follow each other.

    Attributes:
        edges: (bouts + 1,) the start of each bout, then the end of the last.
        activity: (bouts,) indices into `CLASSES`.
        labelled: (bouts,) whether the person noted the bout down.
        fatigue: (recordings,) scores.
    """

    person: int
    edges: Floats
    activity: NDArray[np.int64]
    labelled: NDArray[np.bool_]
    fatigue: Floats

    @classmethod
    def of(cls, person: int) -> Self:
        random, bouts = randomness(person, "schedule"), RECORDINGS * BOUTS_EACH
        edges = np.linspace(0, RECORDINGS * SECONDS, bouts + 1)
        edges += random.uniform(-5, 5, bouts + 1) * (np.arange(bouts + 1) % BOUTS_EACH > 0)
        # Everyone labels every activity equally often. The bouts left over go unlabelled.
        spare = bouts % len(CLASSES)
        turn = random.permutation(bouts)
        activity = random.permutation(len(CLASSES))[turn % len(CLASSES)]
        fatigue = random.uniform(*FATIGUE_RANGE, RECORDINGS).round(1)
        return cls(person, edges, activity, turn >= spare, fatigue)

    def bouts(self) -> list[Activity]:
        return [ACTIVITIES[CLASSES[index]] for index in self.activity]

    def settled(self, values: Floats, times: Floats) -> Floats:
        """Each bout's value at `times`, gliding from one to the next as the person settles."""
        knots = np.column_stack([self.edges[:-1], self.edges[1:]])
        knots += [SETTLING_SECONDS, -SETTLING_SECONDS]
        return np.interp(times, knots.ravel(), values.repeat(2))


def clock(rate: float) -> Floats:
    """Returns (recordings, rows): the time of every sample."""
    return SECONDS * np.arange(RECORDINGS)[:, None] + np.arange(ceil(SECONDS * rate)) / rate


def wander(random: np.random.Generator, times: Floats, every: float) -> Floats:
    """Slow noise near unit size, which is the same curve at any sampling rate."""
    knots = np.arange(0, RECORDINGS * SECONDS + every, every)
    return np.interp(times, knots, random.standard_normal(len(knots)))
