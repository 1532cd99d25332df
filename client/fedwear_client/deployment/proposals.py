"""A device's answer to what a study says that it will ask."""

import logging

from fedwear_client.core.device import Device
from fedwear_common.errors import Refusal, RefusalCode
from fedwear_common.protocol.greeting import Greeting, Proposal, Role
from fedwear_common.protocol.instruction import Instruction
from fedwear_common.protocol.secure_aggregation.enrolment import Certificate
from fedwear_common.signals.sensors import SensorName
from fedwear_common.targets.kinds import Classification

log = logging.getLogger(__name__)


def consider(device: Device, proposal: Proposal, enrolment_key: str | None = None) -> Greeting:
    """Checks each role that a study offers, and adds its certified peers to the device's roster."""
    refusals: dict[Role, RefusalCode] = {}
    sensors: tuple[SensorName, ...] = ()
    for role, ask in proposal.asks.items():
        try:
            device.check(ask.instruction, ask.events, ask.scores)
        except Refusal as refusal:
            log.info("Declines to %s: %s.", role, refusal)
            refusals[role] = refusal.code
        else:
            sensors = device.coverage(ask.instruction).sensors
            _prepare(device, ask.instruction)
    if enrolment_key:
        _trust_certified(device, proposal, bytes.fromhex(enrolment_key))
    known = device.roster
    strangers = [n for n, key in proposal.peers.items() if known.get(n) != bytes.fromhex(key)]
    if strangers:
        log.warning("The owner has not approved these devices: %s.", ", ".join(strangers))
    return Greeting(
        refusals=refusals,
        smallest_cohort=device.policy.smallest_cohort,
        strangers=tuple(strangers),
        sensors=sensors,
    )


def _trust_certified(device: Device, proposal: Proposal, enrolment_key: bytes) -> None:
    roster = device.roster
    assert isinstance(roster, dict)
    for name in (proposal.peers.keys() & proposal.signatures.keys()) - {device.subject}:
        identity, signature = bytes.fromhex(proposal.peers[name]), proposal.signatures[name]
        certificate = Certificate(name=name, identity=identity, signature=signature)
        if roster.get(name) != identity and certificate.verify(enrolment_key):
            roster[name] = identity


def _prepare(device: Device, instruction: Instruction) -> None:
    """Reads the labels before a round's deadline runs, and tells the owner of any that go unused.

    Only the owner hears of those or of a failure, since the labels are private.
    """
    contract = instruction.spec.contract
    try:
        labels = device.backend.load(instruction.preparation).labels
    except Exception:
        log.exception("The labels cannot be read.")
        return
    for target in contract.targets:
        if isinstance(target, Classification) and target.name in labels:
            used = {name.strip().casefold() for name in target.classes}
            own = labels[target.name].classes or ()
            if unused := sorted(name for name in own if name.strip().casefold() not in used):
                classes = list(target.classes)
                log.warning(
                    "The classes of %s are %s, so it ignores %s.", target.name, classes, unused
                )
