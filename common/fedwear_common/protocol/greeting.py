"""Before a device is asked for anything, it hears what the study will ask, and says yes or no."""

from typing import Literal

from pydantic import Field

from fedwear_common.errors import RefusalCode
from fedwear_common.privacy.events import Event
from fedwear_common.protocol.identities import MOST_DEVICES, Identity, Name
from fedwear_common.protocol.instruction import Instruction
from fedwear_common.record import Record
from fedwear_common.signals.sensors import SensorName

PROTOCOL_VERSION = 2
"""It changes only when a message does, so releases that share it work together."""

VERSION = str(PROTOCOL_VERSION).encode()
"""It travels beside every message, outside any record, so that every release can read it."""

Role = Literal["train", "score", "pool"]
"""To train, to share its own score, or to add that score to a pooled one."""


class Ask(Record):
    """An instruction like those to come, without weights, and the most that they will cost.

    `scores` is how many of its own the device must have left to share.
    """

    instruction: Instruction
    events: tuple[Event, ...] = Field(default=(), max_length=16)
    scores: int = Field(default=0, ge=0)


class Proposal(Record):
    """What a study will ask of one device, and with whom it may be in a sum among peers.

    `signatures` are the enrolment key's, of the peers' names and identities.
    """

    asks: dict[Role, Ask]
    peers: dict[Name, Identity] = Field(max_length=MOST_DEVICES)
    signatures: dict[Name, bytes] = Field(default={}, max_length=MOST_DEVICES)


class Greeting(Record):
    """A device's answer, which follows from public facts: its policy, ledger, sensors and keys.

    `strangers` are the peers that it has no reason to trust, and `sensors` are those of the
    study that it has recorded with.
    """

    refusals: dict[Role, RefusalCode]
    smallest_cohort: int = 0
    strangers: tuple[Name, ...] = Field(default=(), max_length=MOST_DEVICES)
    sensors: tuple[SensorName, ...] = Field(default=(), max_length=64)
    synthetic: bool = False
