"""One private study on canaries, watched from where the server stands."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import numpy as np
import torch

from fedwear_client.backends.pytorch.backend import TorchBackend
from fedwear_client.core.admission import ReceivedInstruction
from fedwear_client.core.device import Device
from fedwear_client.core.ledger import Ledger
from fedwear_client.core.policy import Policy
from fedwear_common.learning.model import Model
from fedwear_common.learning.spec import Snapshot
from fedwear_common.privacy.mechanism import LEAST_MULTIPLIER
from fedwear_common.protocol.instruction import Instruction
from fedwear_common.protocol.messages import Request, Response
from fedwear_common.protocol.secure_aggregation.roster import (
    new_identity,
    public_identity,
)
from fedwear_common.protocol.tasks import Gradient, HeadStatistic
from fedwear_common.record import Record
from fedwear_common.settings.layers import resolve
from fedwear_common.settings.recipes import Layer
from fedwear_common.settings.schema import Trust, Unit
from fedwear_common.settings.targets import public_targets
from fedwear_common.threads import one_thread
from fedwear_server.aggregation.federation import Federation, Total
from fedwear_server.aggregation.helper_sum import local_helper
from fedwear_server.aggregation.responses import BeforeAsking
from fedwear_server.privacy.views import largest
from fedwear_server.study.design import Design
from fedwear_server.study.progress import Progress, Silent
from fedwear_server.study.split import Split
from fedwear_server.study.study import Study
from fedwear_simulation.audit.bound import CONFIDENCE, best_guesses
from fedwear_simulation.audit.canaries import CLASSES, COUNT, RATE, ROWS, Canaries

Method = Literal["components", "sgd"]

_COHORT = 6  # It tolerates a dropout, so the removal of surplus noise is audited too.
_TURNS: dict[Unit, int] = {"subject": 2, "segment": 20}


class AuditResult(Record):
    """The audit's result. `ceiling` is the lower bound that perfect guesses would have given."""

    format: Literal[1] = 1
    unit: Unit
    trust: Trust
    delta: float
    method: Method
    control: bool
    claimed: float
    lower_bound: float
    ceiling: float
    confidence: float = CONFIDENCE
    canaries: int = COUNT
    guesses: int
    right: int
    refuted: bool


def _design(chosen: Layer, method: Method) -> Design:
    """Plans a study without colluders, so that a sum holds little more noise than is claimed."""
    privacy = resolve(chosen).privacy
    devices = COUNT if privacy.unit == "subject" else _COHORT
    fixed: dict[str, object] = {
        "data.sensors": "acc",
        "data.tasks": "activity",
        "data.classes": CLASSES,
        "data.rate": RATE,
        "data.window": ROWS / RATE,
        "privacy.colluders": 0,
        "privacy.linear.method": method,
    }
    if privacy.trust == "local":
        # Local noise is to hold against any server, so the attack sees each device's own vector.
        fixed["federation.secure_sum"] = False
    elif method == "components" and devices > _COHORT:
        fixed["federation.aggregation"] = "helper"  # So many peers would take minutes.
    if method == "sgd":
        fixed |= {
            "model.encoder": "none",
            "federation.cohort": _COHORT,
            "privacy.linear.rounds": _TURNS[privacy.unit] * devices // _COHORT,
            "privacy.linear.sample_rate": 0.5,
        }
    return Design(
        public_targets(resolve({**chosen, **fixed}), ""),
        Split(train=tuple(map(str, range(devices)))),
    )


class _AuditedFederation(Federation):
    """Hosts real devices that hold the canaries, and scores what they release.

    In a `control`, the devices have no budget and are asked for the least noise that an instruction
    can name, while the study claims its own. Any device with a budget would refuse that.
    """

    def __init__(self, design: Design, canaries: Canaries, folder: Path, control: bool) -> None:
        privacy, subjects = design.settings.privacy, design.split.train
        policy = Policy(
            private=not control,
            require_masks=design.settings.federation.secure_sum,
            segment_seconds=design.guarantee.seconds,
            **privacy.model_dump(include={"epsilon", "delta", "unit", "trust", "colluders"}),
        )
        identities = {subject: new_identity() for subject in subjects}
        roster = {subject: public_identity(key) for subject, key in identities.items()}
        helper, pinned = local_helper(roster) if design.aggregation == "helper" else (None, None)
        self._held = dict(zip(subjects, np.split(np.arange(COUNT), len(subjects)), strict=True))
        self._devices = {
            subject: Device(
                subject=subject,
                backend=TorchBackend(
                    subject, partial(canaries.recorded, self._held[subject]), identities[subject]
                ),
                policy=policy,
                ledger=Ledger.create(folder / f"{subject}.sqlite", synced=False),
                identity=identities[subject],
                roster=roster,
                helper_key=pinned,
            )
            for subject in subjects
        }
        self._canaries, self._control = canaries, control
        self._unpack = lru_cache(maxsize=1)(ReceivedInstruction.unpack)
        self._states = dict.fromkeys(subjects, b"")
        self._sent: dict[str, Response] = {}
        self.scores = np.zeros(COUNT)
        super().__init__(self._carry, roster, helper)

    def _carry(self, request: Request) -> Iterator[Response]:
        for subject in request.notes:
            device, state = self._devices[subject], self._states[subject]
            response, self._states[subject] = device.answer(request, state, self._unpack)
            self._sent[subject] = response
            yield response

    def sum(
        self,
        instruction: Instruction,
        upcoming: Sequence[str] = (),
        before_asking: BeforeAsking | None = None,
    ) -> Total:
        if self._control and instruction.noise:
            instruction = instruction.replace(
                noise=instruction.noise.replace(multiplier=LEAST_MULTIPLIER)
            )
        total, mechanism = super().sum(instruction, upcoming, before_asking), instruction.mechanism
        task = instruction.task
        if isinstance(task, Gradient) or (
            isinstance(task, HeadStatistic) and task.of == "gradient"
        ):
            model = Model.restore(Snapshot(spec=instruction.spec, weights=instruction.weights))
            views = [(np.concatenate([self._held[s] for s in total.subjects]), total.vector)]
            if instruction.disclosure != "masked":
                views = [
                    (self._held[s], torch.from_numpy(mechanism.decode(self._sent[s].words)))
                    for s in total.subjects
                ]
            for own, seen in views:
                self.scores[own] += self._canaries.evidence(own, model, task, mechanism, seen)
        if isinstance(task, HeadStatistic) and task.count_share:
            # Half the canaries have no label on purpose, which must not stop the study.
            total.vector[0] = COUNT * task.count_share**0.5
        return total


@one_thread()
def audit(
    chosen: Layer,
    *,
    method: Method = "components",
    control: bool = False,
    progress: Progress | None = None,
) -> AuditResult:
    """Runs the audit.

    Args:
        chosen: The privacy settings, by their dotted names.
        method: How the attacked study trains its head: as by default, or by plain DP-SGD.
        control: Leave out the noise, to see that the audit can fail.
    """
    design, canaries, progress = _design(chosen, method), Canaries.toss(), progress or Silent()
    study, guarantee = Study(design), design.guarantee
    with TemporaryDirectory(prefix="fedwear-audit-") as folder:
        watched = _AuditedFederation(design, canaries, Path(folder), control)
        progress.plan(f"{COUNT} canaries", study.phases, 0)
        outcome = study.run(watched, Path(folder), progress, synthetic=True)
    claimed = largest(outcome.provenance.subjects.values(), guarantee)
    found = best_guesses(watched.scores, canaries.present, guarantee.delta)
    return AuditResult(
        unit=guarantee.unit,
        trust=guarantee.trust,
        delta=guarantee.delta,
        method=method,
        control=control,
        claimed=claimed,
        lower_bound=found.epsilon,
        ceiling=best_guesses(
            canaries.present.astype(float), canaries.present, guarantee.delta
        ).epsilon,
        guesses=found.made,
        right=found.right,
        refuted=found.epsilon > claimed,
    )
