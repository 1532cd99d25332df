"""The synthetic cohort as a data set."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from hashlib import sha256
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fedwear_client.recordings.prepared import Labels, Prepared, Spans
from fedwear_common.errors import InputError
from fedwear_common.settings.schema import TargetSettings
from fedwear_common.signals.sensors import Preparation, SensorName, channel_count, columns
from fedwear_common.targets.presets import ACTIVITY, FATIGUE
from fedwear_simulation.datasets.dataset import Layout, Protocols, wanted_labels
from fedwear_simulation.datasets.synthetic import physiology
from fedwear_simulation.datasets.synthetic.motion import air_pressure, magnetic_field, motion
from fedwear_simulation.datasets.synthetic.schedule import (
    BOUTS_EACH,
    CLASSES,
    FATIGUE_RANGE,
    RECORDINGS,
    SECONDS,
    SETTLING_SECONDS,
    Schedule,
    clock,
)

USUAL_SIZE, LARGEST_SIZE = 24, 1_000_000
_VERSION = 1  # Raise it when the generated values change, so that no run resumes across them.
_NOMINAL_RATE = 50.0
_GENERATORS: dict[SensorName, Callable[[Schedule, float], NDArray[np.floating[Any]]]] = {
    "acc": partial(motion, sensor="acc"),
    "gyro": partial(motion, sensor="gyro"),
    "ppg": physiology.ppg,
    "eda": physiology.eda,
    "temp": physiology.temp,
    "mag": magnetic_field,
    "hr": physiology.heart_rate,
    "baro": air_pressure,
}


@dataclass(frozen=True)
class Synthetic:
    """Subjects "1" to `size`, each generated on demand from their number alone."""

    size: int = USUAL_SIZE
    synthetic = True
    protocols = Protocols(
        ("acc", "gyro", "ppg", "eda", "temp"),
        targets={
            ACTIVITY: TargetSettings(classes=CLASSES, display=tuple(map(str.capitalize, CLASSES))),
            FATIGUE: TargetSettings(range=FATIGUE_RANGE),
        },
        window_seconds=4.0,
    )

    @classmethod
    def named(cls, name: str) -> Self:
        """Opens `synthetic` or `synthetic:N`."""
        _, colon, count = name.partition(":")
        if not colon:
            return cls()
        if not _is_number_up_to(count, LARGEST_SIZE):
            raise InputError(
                f"{name}: the number of subjects must be from 1 to {LARGEST_SIZE:,}. "
                "Write it in plain digits, as in synthetic:100."
            )
        return cls(int(count))

    @property
    def name(self) -> str:
        return "synthetic" if self.size == USUAL_SIZE else f"synthetic:{self.size}"

    @property
    def location(self) -> str:
        return self.name

    @cached_property
    def subjects(self) -> tuple[str, ...]:
        return tuple(map(str, range(1, self.size + 1)))

    def fingerprint(self, *, public: bool) -> str:
        return sha256(f"{self.name} version {_VERSION}".encode()).hexdigest()

    def layout(self, subjects: Sequence[str]) -> Layout:
        return Layout(dict.fromkeys(_GENERATORS, _NOMINAL_RATE))

    def load(self, subject: str, preparation: Preparation) -> Prepared:
        if not _is_number_up_to(subject, self.size):
            raise InputError(f"{self.name} has no subject {subject!r}. Name 1 to {self.size}.")
        schedule, rate = Schedule.of(int(subject)), preparation.rate
        rows = clock(rate).shape[1]
        length = preparation.segment or rows
        kept = rows - rows % length

        signal = np.full((RECORDINGS, kept, channel_count(preparation.sensors)), np.nan, np.float32)
        for sensor, place in columns(preparation.sensors).items():
            if sensor in _GENERATORS:
                signal[..., place] = np.atleast_3d(_GENERATORS[sensor](schedule, rate))[:, :kept]

        firsts = np.arange(0, RECORDINGS * kept, length)
        recordings = np.arange(RECORDINGS)
        labels = {
            ACTIVITY: replace(_activity(schedule, rate, kept), classes=CLASSES),
            FATIGUE: _spans(recordings * kept, (recordings + 1) * kept, schedule.fatigue),
        }
        return Prepared(
            signal=signal.reshape(RECORDINGS * kept, signal.shape[2]),
            stretches=Spans(firsts, firsts + length, firsts % max(kept, 1) / rate),
            labels=wanted_labels(labels, preparation),
        )


def _activity(schedule: Schedule, rate: float, kept: int) -> Labels:
    """Returns the settled part of each labelled bout, where every recording keeps `kept` rows."""
    recording = np.arange(len(schedule.activity)) // BOUTS_EACH
    times = np.stack(
        [schedule.edges[:-1] + SETTLING_SECONDS, schedule.edges[1:] - SETTLING_SECONDS]
    )
    rows = np.ceil((times - recording * SECONDS) * rate).clip(max=kept).astype(np.int64)
    first, stop = (rows + recording * kept)[:, schedule.labelled]
    return _spans(first, stop, schedule.activity[schedule.labelled].astype(np.float64))


def _spans(first: NDArray[np.int64], stop: NDArray[np.int64], value: NDArray[np.float64]) -> Labels:
    filled = first < stop
    return Labels(first[filled], stop[filled], value[filled])


def _is_number_up_to(text: str, largest: int) -> bool:
    return re.fullmatch(r"[1-9][0-9]{0,8}", text) is not None and int(text) <= largest
