"""What was released. Epsilon is always derived from events, never stored as the truth."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal, Self

from pydantic import Field, model_validator

from fedwear_common.learning.spec import Contract
from fedwear_common.record import Record
from fedwear_common.settings.schema import Fraction, Trust, Unit

Aggregation = Literal["peers", "helper"]

# Far beyond any real release. They keep the price of an edited file from overflowing.
_MOST_STEPS, _MOST_COUNTED, _LEAST_NOISE = 10**7, 2**32, 1e-100


class Event(Record):
    """An event is `steps` releases of a Poisson-subsampled Gaussian mechanism by one subject.

    Attributes:
        noise_multiplier: The noise that the guarantee counts on, over the true sensitivity.
        honest: How many devices' shares that noise counts on; 1 under local trust.
        colluders: How many devices' shares it allows an adversary to know.
        aggregation: The secure sum in which the noise was shared. It is None under local trust, and
            for version 0.1.0, whose sum assumed a server that follows the protocol.
        cohort: How many peers were asked, or 0 for another aggregation. Once its surplus is
            revealed, a device's own share of the noise is sized for all of them.
        segments, segment_seconds: The subject's public grid; 0 for the subject unit.
        clock: The sensors and rate that the grid was laid on. Another clock shifts its edges.
        groups: The number of contrastive groups, or 0 where each unit is clipped alone.
        drift: A bound, per step, on the squared privacy loss between the sampled noise and an
            exact Gaussian. See `Mechanism.event`.
    """

    stage: str
    mechanism: Literal["gaussian"] = "gaussian"
    unit: Unit
    trust: Trust
    noise_multiplier: float = Field(ge=_LEAST_NOISE)
    sample_rate: Fraction = 1.0
    steps: int = Field(default=1, ge=1, le=_MOST_STEPS)
    honest: int = Field(default=1, ge=1, le=_MOST_COUNTED)
    colluders: int = Field(default=0, ge=0)
    aggregation: Aggregation | None = None
    cohort: int = Field(default=0, ge=0, le=_MOST_COUNTED)
    segments: int = Field(default=0, ge=0, le=_MOST_COUNTED)
    segment_seconds: float = Field(default=0.0, ge=0)
    clock: str = ""
    groups: int = Field(default=0, ge=0)
    drift: float = Field(default=0.0, ge=0)

    @model_validator(mode="after")
    def _has_grid(self) -> Self:
        if self.unit == "segment" and not self.segment_seconds:
            raise ValueError("a release by segment needs the segments' length")
        return self

    def on_clock(self, contract: Contract) -> Self:
        """Returns the event with the clock on which this contract lays its segments."""
        if self.unit == "subject":
            return self
        return self.replace(clock=f"{'+'.join(sorted(contract.sensors))} at {contract.rate!r} Hz")


def merge(events: Iterable[Event]) -> tuple[Event, ...]:
    """Joins events that differ only in their steps, which add up."""
    steps: Counter[Event] = Counter()
    for event in events:
        steps[event.replace(steps=1)] += event.steps
    return tuple(event.replace(steps=count) for event, count in steps.items())
