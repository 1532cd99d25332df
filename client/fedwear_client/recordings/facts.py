"""What was read, inferred and dropped while a subject's files were prepared."""

from fedwear_common.record import Record
from fedwear_common.signals.sensors import SensorName


class SensorFacts(Record):
    """As the file has it, before any conversion."""

    rate: float
    unit: str


class RecordingFacts(Record):
    name: str
    format: str
    sensors: dict[SensorName, SensorFacts]
    gaps: int
    inferred: tuple[str, ...]
    dropped: dict[str, int]


class Facts(Record):
    recordings: tuple[RecordingFacts, ...]
    dropped: dict[str, int]
