"""Before a device is asked for anything, it hears what the study will ask, and says yes or no."""

from importlib.metadata import version
from typing import Literal

from pydantic import Field

from fedwear_common.errors import RefusalCode
from fedwear_common.privacy.events import Event
from fedwear_common.protocol.identities import MOST_DEVICES, Identity, Name
from fedwear_common.protocol.instruction import Instruction
from fedwear_common.record import Record

VERSION = version("fedwear").encode()
"""Travels beside every message, outside any record, so that every version can read it."""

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
    asks: dict[Role, Ask]
    peers: dict[Name, Identity] = Field(max_length=MOST_DEVICES)


class Greeting(Record):
    """All of it is public: it follows from the policy, the ledger and the approved roster.

    `strangers` are the peers that the owner has not approved.
    """

    refusals: dict[Role, RefusalCode]
    smallest_cohort: int = 0
    strangers: tuple[Name, ...] = Field(default=(), max_length=MOST_DEVICES)
    synthetic: bool = False
