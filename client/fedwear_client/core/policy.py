"""What a device's owner has agreed to. The device decides; the server only asks."""

from collections.abc import Iterable
from math import inf
from pathlib import Path
from typing import Literal, Self

import tomli_w
from pydantic import Field

from fedwear_common.errors import Refusal
from fedwear_common.learning.spec import ModelSpec
from fedwear_common.plugins import PluginName, installed
from fedwear_common.privacy.accounting import Guarantee
from fedwear_common.privacy.mechanism import Noise
from fedwear_common.protocol.instruction import Instruction
from fedwear_common.protocol.secure_aggregation.roster import MIN_COHORT
from fedwear_common.protocol.tasks import Evaluate
from fedwear_common.record import Record
from fedwear_common.settings.schema import Positive, Trust, Unit
from fedwear_common.signals.sensors import SENSORS, SensorName
from fedwear_common.storage import write_atomically
from fedwear_common.stored import MIB, read_toml, reading

POLICY_FILE = "policy.toml"
_MOST_HOPS = 20  # In one window, at the largest `data.overlap`.
# A stored policy without the key meant these, and consent does not grow with an upgrade.
_SENSORS_OF_FORMAT_1 = ("acc", "gyro", "ppg", "eda", "temp")


class Policy(Record):
    """The owner's consent, as stored in `policy.toml`.

    Attributes:
        private: Refuse any sum without noise.
        epsilon, delta: The device's lifetime budget. It binds only while `private` is true.
        unit, segment_seconds: What the budget hides.
        trust, colluders: From whom it hides that.
        smallest_cohort: The fewest devices in a round. With a helper, the round's minimum counts.
        require_masks: Refuse to answer outside secure aggregation.
        sensors: Those that a study may read.
        plugins: The installed plug-ins that a deployed device may run.
        share_score: Let the owner's own score out without noise. No epsilon holds after that, so
            the ledger takes either such scores or charges.
        most_scores: How many of those a deployed device gives in its life.
    """

    format: Literal[1] = 1
    private: bool = True
    epsilon: Positive = 8.0
    delta: float = Field(default=1e-5, gt=0, lt=1)
    unit: Unit = "subject"
    segment_seconds: Positive = 8.0
    trust: Trust = "distributed"
    colluders: int = Field(default=1, ge=0)
    smallest_cohort: int = Field(default=MIN_COHORT, ge=1)
    require_masks: bool = True
    sensors: tuple[SensorName, ...] = tuple(SENSORS)
    plugins: tuple[PluginName, ...] = ()
    share_score: bool = False
    most_scores: int = Field(default=20, ge=1)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Reads a policy file, or raises InputError."""
        with reading(path, MIB // 16, "Correct the policy, or restore it from a copy."):
            if not (table := read_toml(path)):  # The defaults may allow more than it did.
                raise ValueError("it is empty")
            return cls.model_validate({"sensors": _SENSORS_OF_FORMAT_1} | table)

    def write(self, path: Path) -> None:
        """Writes every key, so that no later default can change the file's meaning."""
        write_atomically(path, tomli_w.dumps(self.model_dump()))

    @property
    def guarantee(self) -> Guarantee:
        """The terms under which the device prices every event."""
        return Guarantee(
            self.unit, self.trust, self.delta, self.segment_seconds, colluders=self.colluders
        )

    @property
    def budget(self) -> float:
        """The epsilon past which the ledger refuses a charge."""
        return self.epsilon if self.private else inf

    def admit_sensors(self, sensors: Iterable[SensorName]) -> None:
        if not set(sensors) <= set(self.sensors):
            raise Refusal("policy", "the study uses a sensor that the policy withholds")

    def admit_plugins(self, plugins: Iterable[str]) -> None:
        if unlisted := set(plugins).difference(self.plugins):
            raise Refusal("policy", f"the policy does not list the plug-in {min(unlisted)!r}")

    def admit_model(self, spec: ModelSpec) -> None:
        """Refuses a delivered model that no study could have trained on this device."""
        self.admit_sensors(spec.contract.sensors)
        self.admit_plugins({spec.architecture.encoder}.intersection(installed("encoders")))

    def admit(self, instruction: Instruction) -> None:
        """Refuses what the owner has not agreed to. It looks at no recording and no ledger."""
        noise, task = instruction.noise, instruction.task
        self.admit_sensors(instruction.spec.contract.sensors)
        if instruction.disclosure == "individual":
            if not (self.share_score and isinstance(task, Evaluate) and noise is None):
                raise Refusal("unmasked", "only a shared score leaves this device on its own")
            return
        shares_noise = noise is not None and noise.trust == "distributed"
        if instruction.disclosure != "masked" and (self.require_masks or shares_noise):
            raise Refusal("unmasked", "the instruction asks for a reply without masks")
        # A device cannot see who else a helper's round was sent to, only the minimum it enforces.
        devices = instruction.minimum if instruction.helper else len(instruction.cohort)
        if devices < self.smallest_cohort:
            raise Refusal("small_cohort", f"the policy wants {self.smallest_cohort} devices")
        if noise is not None:
            self._admit_noise(instruction, noise)
        elif self.private:
            raise Refusal("policy", "the policy allows only studies with differential privacy")

    def _admit_noise(self, instruction: Instruction, noise: Noise) -> None:
        if noise.trust == "distributed" and noise.colluders < self.colluders:
            raise Refusal("policy", f"the policy allows for {self.colluders} colluding devices")
        if self.private and self.unit == "subject" and noise.unit == "segment":
            raise Refusal("policy", "the study hides segments, and the policy the whole subject")
        # The time that any other task takes could show what the owner has labelled.
        contract = instruction.spec.contract
        if not instruction.task.is_private(noise.unit, contract):
            raise Refusal("policy", f"no private study asks for this task by {noise.unit}")
        # Needlessly many windows would magnify whatever small difference in time remains.
        framings = map(contract.framing, (None, *contract.tasks))
        if any(hop < window // _MOST_HOPS for window, hop in framings):
            raise Refusal("policy", "no private study lets its windows overlap so much")
