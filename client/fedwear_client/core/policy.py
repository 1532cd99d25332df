"""What a device's owner has agreed to. The device decides; the server only asks."""

from pathlib import Path
from typing import Literal, Self

import tomli_w
from pydantic import Field

from fedwear_common.errors import Refusal
from fedwear_common.privacy.accounting import Guarantee
from fedwear_common.protocol.instruction import Instruction
from fedwear_common.protocol.secure_aggregation.roster import MIN_COHORT
from fedwear_common.protocol.tasks import Evaluate
from fedwear_common.record import Record
from fedwear_common.settings.schema import Positive, Trust, Unit
from fedwear_common.signals.sensors import SENSORS, SensorName
from fedwear_common.storage import write_atomically
from fedwear_common.stored import MIB, read_toml, reading

POLICY_FILE = "policy.toml"


class Policy(Record):
    """`epsilon` is the device's lifetime budget, and binds only while `private` is true.

    With `share_score`, the owner lets their own score out unnoised, outside that budget. The server
    chooses the models to be scored, so no epsilon then holds against it. A deployed device gives
    `most_scores` such answers in its life.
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
    share_score: bool = False
    most_scores: int = Field(default=20, ge=1)

    @classmethod
    def read(cls, path: Path) -> Self:
        with reading(path, MIB // 16, "Correct the policy, or restore it from a copy."):
            if not (table := read_toml(path)):  # The defaults may allow more than it did.
                raise ValueError("it is empty")
            return cls.model_validate(table)

    def write(self, path: Path) -> None:
        write_atomically(path, tomli_w.dumps(self.model_dump()))

    @property
    def guarantee(self) -> Guarantee:
        return Guarantee(
            self.unit, self.trust, self.delta, self.segment_seconds, colluders=self.colluders
        )

    def admit(self, instruction: Instruction) -> None:
        """Everything but the budget, which the ledger checks. It looks at no recording."""
        noise, task = instruction.noise, instruction.task
        if not set(instruction.spec.contract.sensors) <= set(self.sensors):
            raise Refusal("policy", "the study uses a sensor that the policy withholds")
        if instruction.disclosure == "individual":
            if not (self.share_score and isinstance(task, Evaluate) and noise is None):
                raise Refusal("unmasked", "only a shared score leaves this device on its own")
            return
        shares_noise = noise is not None and noise.trust == "distributed"
        if instruction.disclosure != "masked" and (self.require_masks or shares_noise):
            raise Refusal("unmasked", "the instruction asks for a reply without masks")
        if len(instruction.cohort) < self.smallest_cohort:
            raise Refusal("small_cohort", f"the policy wants {self.smallest_cohort} devices")
        if noise is None:
            if self.private:
                raise Refusal("policy", "the policy allows only studies with differential privacy")
            return
        if shares_noise and noise.colluders < self.colluders:
            raise Refusal("policy", f"the policy allows for {self.colluders} colluding devices")
        if not task.is_private(noise.unit, instruction.spec.contract):
            raise Refusal("policy", "no private study asks for this task under this unit")
