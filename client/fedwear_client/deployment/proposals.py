"""A device's answer to what a study says that it will ask."""

import logging

from fedwear_client.core.device import Device
from fedwear_common.errors import Refusal, RefusalCode
from fedwear_common.protocol.greeting import Greeting, Proposal, Role
from fedwear_common.protocol.instruction import Instruction

log = logging.getLogger(__name__)


def consider(device: Device, proposal: Proposal) -> Greeting:
    refusals: dict[Role, RefusalCode] = {}
    for role, ask in proposal.asks.items():
        try:
            device.check(ask.instruction, ask.events, ask.scores)
        except Refusal as refusal:
            log.info("Declines to %s: %s.", role, refusal)
            refusals[role] = refusal.code
        else:
            _warm_up(device, ask.instruction)
    known = device.roster
    strangers = [n for n, key in proposal.peers.items() if known.get(n) != bytes.fromhex(key)]
    if strangers:
        log.warning("The owner has not approved these devices: %s.", ", ".join(strangers))
    return Greeting(
        refusals=refusals, smallest_cohort=device.policy.smallest_cohort, strangers=tuple(strangers)
    )


def _warm_up(device: Device, instruction: Instruction) -> None:
    """Prepares the recordings before any round's deadline runs. A failure must not show."""
    segments = instruction.noise is not None and instruction.noise.unit == "segment"
    contract = instruction.spec.contract
    try:
        labelled = device.backend.load(contract.preparation(segments=segments)).classes
        # Only the owner hears of it: declining would tell the server what they have labelled.
        if contract.classes and (unused := sorted(set(labelled) - set(contract.classes))):
            log.warning(
                "The study's classes are %s, so it ignores %s.", list(contract.classes), unused
            )
    except Exception:
        log.exception("The recordings cannot be read.")
