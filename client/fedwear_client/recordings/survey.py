"""A subject's sensors and rates, from the start of each file."""

from fedwear_client.recordings.alignment import require_rate, rounded
from fedwear_client.recordings.reading import read_recording
from fedwear_client.recordings.subjects import Subject
from fedwear_common.signals.sensors import SENSORS, SensorName


def lowest_rates(*subjects: Subject) -> dict[SensorName, float]:
    rates: dict[SensorName, list[float]] = {sensor: [] for sensor in SENSORS}
    for recording in (recording for subject in subjects for recording in subject.recordings()):
        with read_recording(recording, SENSORS, glance=True) as reading:
            for sensor, terms in reading.sensors.items():
                require_rate(sensor, terms[0], None)
                rates[sensor] += [rounded(term.stream.rate) for term in terms]
    return {sensor: min(found) for sensor, found in rates.items() if found}
