"""The checks that need no policy: an instruction's form, and what a real device's data allow."""

import hashlib
import logging
from dataclasses import dataclass
from typing import Self

import numpy as np

from fedwear_client.core.backend import Load
from fedwear_common.errors import Refusal
from fedwear_common.learning.spec import Contract
from fedwear_common.privacy.mechanism import Mechanism
from fedwear_common.protocol.instruction import Instruction, Labelling
from fedwear_common.protocol.tasks import Train
from fedwear_common.signals.sensors import Preparation, SensorName, columns

_SMALLEST_BATCH = 8

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ReceivedInstruction:
    """An instruction with its hash and mechanism, derived once for all the subjects of a node."""

    instruction: Instruction
    digest: bytes
    mechanism: Mechanism

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        """Refuses bytes that are not an instruction with a possible mechanism."""
        try:
            instruction = Instruction.unpack(packed)
            return cls(instruction, hashlib.sha256(packed).digest(), instruction.mechanism)
        except ValueError as error:
            raise Refusal("protocol", f"the instruction is malformed: {error}") from error


@dataclass(frozen=True)
class SensorCoverage:
    """When a subject recorded, and with what. This is public, and no label is read to find it.

    Attributes:
        sensors: Those of the study that any recording has.
        stretches: The number of gap-free stretches. Under the segment unit, each is a segment.
        longest: The length of the longest, in samples.
    """

    sensors: tuple[SensorName, ...]
    stretches: int
    longest: int

    @classmethod
    def read(cls, load: Load, preparation: Preparation) -> Self:
        """Refuses if the recordings cannot be read. The cause stays in the device's log."""
        try:
            prepared = load(preparation.replace(targets=()))
        except Exception as error:
            log.exception("The recordings cannot be read.")
            raise Refusal("bad_data", f"the recordings cannot be read: {error}") from error
        first, stop = prepared.stretches.first, prepared.stretches.stop
        present = np.isfinite(prepared.signal[first])  # A stretch has a sensor throughout, or not.
        placed = columns(preparation.sensors)
        sensors = tuple(name for name, at in placed.items() if present[:, at].any())
        return cls(sensors, len(first), int((stop - first).max(initial=0)))

    def require_window(self, instruction: Instruction) -> None:
        """Refuses a study for which this device has no window.

        Without noise that holds for every target's window: were the other devices to send zeros,
        a long window would single out the one device with so long a recording.
        """
        contract = instruction.spec.contract
        windows = [contract.window] if instruction.noise else [w for w, _ in _framings(contract)]
        if self.longest < max(windows):
            named = ", ".join(contract.sensors)
            raise Refusal("sensor", f"no recording of {named} is as long as the study's window")


def refuse_singling_out(instruction: Instruction) -> None:
    """Refuses a sum without noise that is cut down to a few windows, or to a named device.

    A simulation hides labels on purpose. No study of real devices has a reason to.
    """
    if instruction.noise is not None:
        return
    task = instruction.task
    if instruction.labelling != Labelling():
        raise Refusal("policy", "without noise, a real device uses all its labels or none")
    if any(hop > window for window, hop in _framings(instruction.spec.contract)):
        raise Refusal("policy", "without noise, the windows may not skip part of a recording")
    if isinstance(task, Train) and task.training.batch_size < _SMALLEST_BATCH:
        raise Refusal("policy", f"without noise, a batch has at least {_SMALLEST_BATCH} windows")


def _framings(contract: Contract) -> list[tuple[int, int]]:
    return [contract.framing(name) for name in (None, *contract.tasks)]
