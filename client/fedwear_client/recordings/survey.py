"""Subjects' sensors and rates, from the start of each file."""

from collections.abc import Collection
from contextlib import suppress

from fedwear_client.recordings.alignment import require_rate, rounded
from fedwear_client.recordings.grouping import Recording
from fedwear_client.recordings.reading import read_recording
from fedwear_client.recordings.subjects import Subject
from fedwear_common.errors import InputError
from fedwear_common.signals.reading_options import ReadingOptions
from fedwear_common.signals.sensors import SENSORS, SensorName


def lowest_rates(*subjects: Subject) -> dict[SensorName, float]:
    """Returns each sensor's lowest rate in Hz among the subjects' recordings."""
    found = [
        _readable(recording, subject.options)
        for subject in subjects
        for recording in subject.recordings()
    ]
    rates = {sensor: [own[sensor] for own in found if sensor in own] for sensor in SENSORS}
    return {sensor: min(each) for sensor, each in rates.items() if each}


def _readable(recording: Recording, options: ReadingOptions) -> dict[SensorName, float]:
    """A broken sensor must not stop a study that leaves it out. Loading it reports the fault."""
    try:
        return _rates(recording, SENSORS, options)
    except InputError:
        rates: dict[SensorName, float] = {}
        for sensor in SENSORS:
            with suppress(InputError):
                rates |= _rates(recording, [sensor], options)
        if not rates:
            raise
        return rates


def _rates(
    recording: Recording, sensors: Collection[SensorName], options: ReadingOptions
) -> dict[SensorName, float]:
    with read_recording(recording, sensors, options, glance=True) as reading:
        for sensor, terms in reading.sensors.items():
            require_rate(sensor, terms[0])
        return {s: rounded(terms[0].stream.rate) for s, terms in reading.sensors.items()}
