"""What a study's record holds of each round. Reading it needs no torch."""

from fedwear_common.privacy.events import Event
from fedwear_common.record import Record

CHECKPOINT_FILE = "checkpoint.msgpack"


class Row(Record):
    """One round. Under DP there is no loss or spread, since either would be a release."""

    stage: str
    round: int
    subjects: int
    seconds: float
    loss: float | None = None
    spread: float | None = None
    validation: float | None = None


class Charge(Record):
    """Everyone who was asked counts as charged, whether or not an answer came back."""

    event: Event
    cohort: tuple[str, ...]
    group: int = 0


class Pooled(Record):
    """The mean of some subjects' `Score`s, the deviation of its noise, and what it cost each."""

    subjects: tuple[str, ...]
    mean: float | None = None
    noise: float = 0.0
    event: Event | None = None
