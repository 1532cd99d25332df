"""Settles the units of one person's recordings, guessing once for each of their devices."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from fedwear_client.recordings.columns import ACCELERATION, how_to_state
from fedwear_client.recordings.grouping import Recording
from fedwear_client.recordings.reading import Reading, Term, read_recording
from fedwear_client.recordings.units import (
    UnitGuess,
    candidate_ranges,
    guess_unit,
    misfit,
    require_gravity,
)
from fedwear_common.errors import InputError
from fedwear_common.signals.reading_options import ReadingOptions
from fedwear_common.signals.sensors import SENSORS, SensorName
from fedwear_common.signals.units import PhysicalUnit

DeviceKey = tuple[SensorName, str, tuple[str, ...]]


class UnitFinder:
    """A recording whose unit is in doubt takes that of one with the same format and header.

    If it is `padded`, any guess reads all the other recordings, so that the time taken does not
    show how many of them are too still to prove a unit.
    """

    def __init__(
        self, recordings: Sequence[Recording], options: ReadingOptions, *, padded: bool
    ) -> None:
        self._recordings, self._options, self._padded = recordings, options, padded
        self._shown: dict[DeviceKey, PhysicalUnit] = {}
        self._votes: defaultdict[DeviceKey, Counter[PhysicalUnit]] = defaultdict(Counter)
        self._asked: set[tuple[SensorName, Recording]] = set()

    def settle(self, sensor: SensorName, reading: Reading) -> list[Term]:
        """Returns the sensor's terms, each with a unit. Raises InputError if none fits."""
        terms = reading.sensors[sensor]
        # Of linear acceleration and gravity, the last shows the unit.
        telling = terms[-1]
        unit, proved = stated_unit(terms), False
        if unit is None and SENSORS[sensor].guesses:
            guess = self._guess(sensor, reading)
            others = self._ask_others(sensor, telling) if self._padded or not guess.sure else None
            unit = guess.unit if guess.sure else others
            proved = guess.sure
            if unit is None:
                raise misfit(telling.source.file, sensor, guess.size)
        if unit and sensor == ACCELERATION and not proved:
            require_gravity(telling.source.file, telling.stream, unit)
        return [replace(term, unit=term.unit or unit) for term in terms]

    def doubt_segments(self, sensor: SensorName, reading: Reading) -> None:
        """Raises InputError if segments, which each guess for themselves, would misread it."""
        if stated_unit(reading.sensors[sensor]):
            return
        term = self.settle(sensor, reading)[-1]
        if SENSORS[sensor].features == "rotation" and term.unit and term.unit.scale != 1:
            raise InputError(
                f"{term.source.file}: its {sensor} seems to be in {term.unit.name}, which a quiet "
                f"segment cannot tell by itself. {how_to_state(sensor, term.unit.name)}"
            )

    def _guess(self, sensor: SensorName, reading: Reading) -> UnitGuess:
        term, felt = reading.sensors[sensor][-1], reading.sensors.get(ACCELERATION)
        ranges = candidate_ranges(sensor, term.source.candidates.get(sensor))
        # Once the device's unit is proved, only a recording's sheer size can overrule it.
        witness = felt[-1].stream if felt and _device(sensor, term) not in self._shown else None
        guess = guess_unit(sensor, term.stream, ranges, witness)
        if guess.sure and guess.unit:
            self._shown.setdefault(_device(sensor, term), guess.unit)
        elif guess.unit and (sensor, reading.recording) not in self._asked:
            self._votes[_device(sensor, term)][guess.unit] += term.stream.rows
        if felt:
            self._asked.add((sensor, reading.recording))
        return guess

    def _ask_others(self, sensor: SensorName, term: Term) -> PhysicalUnit | None:
        """Returns the unit that one of the device's recordings proves, or else that most
        suggest."""
        device, sensors = _device(sensor, term), dict.fromkeys((sensor, ACCELERATION))
        for recording in self._recordings:
            wanted = self._padded or device not in self._shown
            if wanted and (sensor, recording) not in self._asked:
                with suppress(InputError), read_recording(recording, sensors, self._options) as own:
                    if sensor in own.sensors and stated_unit(own.sensors[sensor]) is None:
                        self._guess(sensor, own)
                self._asked.add((sensor, recording))
        votes = self._votes[device]
        return self._shown.get(device) or max(votes, key=votes.__getitem__, default=None)


def stated_unit(terms: Sequence[Term]) -> PhysicalUnit | None:
    return next((term.unit for term in reversed(terms) if term.unit), None)


def _device(sensor: SensorName, term: Term) -> DeviceKey:
    return sensor, term.source.format, term.source.names
