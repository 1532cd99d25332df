"""What was read, inferred and dropped while a subject's files were prepared."""

from fedwear_common.record import Record
from fedwear_common.signals.sensors import SensorName


class SensorFacts(Record):
    """A sensor's rate and unit as its file has them, before any conversion."""

    rate: float
    unit: str


class RecordingFacts(Record):
    """`notes` are sentences on clipping, stuck axes and time that the device slept through."""

    name: str
    format: str
    sensors: dict[SensorName, SensorFacts]
    gaps: int
    inferred: tuple[str, ...]
    dropped: dict[str, int]
    notes: tuple[str, ...]


class Facts(Record):
    """`problems` are the faults that were noted instead of raised. They never leave a device."""

    recordings: tuple[RecordingFacts, ...]
    inferred: tuple[str, ...]
    dropped: dict[str, int]
    problems: tuple[str, ...]
