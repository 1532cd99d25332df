"""The one ClientApp that a device runs. The server sends it data, never code."""

import logging
from collections.abc import Callable
from functools import partial

import numpy as np
from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from fedwear_client.deployment.folder import DeviceFolder, OwnScores
from fedwear_client.device import Device
from fedwear_client.holdings import Holdings
from fedwear_client.order import Order
from fedwear_client.tasks.evaluation import own_scores
from fedwear_client.tasks.job import Job
from fedwear_common.deployment.greeting import VERSION, Ask, Greeting, Proposal, Role
from fedwear_common.errors import Refusal, RefusalCode
from fedwear_common.flower.envelope import unwrap, wrap
from fedwear_common.instruction import Instruction
from fedwear_common.learning.model_file import load_model
from fedwear_common.messages import Request
from fedwear_common.privacy.accounting import epsilon
from fedwear_common.storage import write_atomically
from fedwear_common.tasks import Evaluate

log = logging.getLogger(__name__)


def client_app(device: Device, folder: DeviceFolder, *, synthetic: bool) -> ClientApp:
    app, state = ClientApp(), b""  # The secure sum's keys live here alone.

    @app.query()
    def greet(message: Message, _: Context) -> Message:
        greeting = _consider(device, Proposal.unpack(unwrap(message.content, "proposal")))
        return Message(wrap(greeting=greeting.but(synthetic=synthetic).pack()), reply_to=message)

    @app.train()
    def answer(message: Message, _: Context) -> Message:
        nonlocal state
        before, state = state, b""
        request = Request.unpack(unwrap(message.content, "request"))
        response, state = device.answer(request, before, partial(_noted, device))
        return Message(wrap(response=response.pack()), reply_to=message)

    @app.evaluate()
    def keep(message: Message, _: Context) -> Message:
        _keep_model(device, folder, unwrap(message.content, "model"))
        return Message(wrap(kept=b""), reply_to=message)

    return app


def reply_to(
    app: Callable[[Message, Context], Message], message: Message, context: Context
) -> Message:
    """Flower would send an exception's text. Here only a fixed code leaves."""
    code: RefusalCode = "version"
    try:
        if (theirs := unwrap(message.content, "version")) == VERSION:
            return app(message, context)
        log.warning("The server runs fedwear %r, and this device %r.", theirs[:40], VERSION)
    except Exception as error:
        log.exception("A message from the server could not be handled.")
        code = "protocol" if isinstance(error, ValueError) else "failed"
    return Message(wrap(refusal=code.encode()), reply_to=message)


def _noted(device: Device, packed: bytes) -> Order:
    """An answer without noise is in the ledger before it is computed, like any other."""
    order = Order.unpack(packed)
    instruction = order.instruction
    log.info("Asked for %s in the stage %r.", instruction.task.kind, instruction.stage)
    if instruction.noise is None:
        device.policy.admit(instruction)
        if own_score := instruction.disclosure == "individual":
            _check_scores(device, 1)
        device.ledger.note_plain(own_score=own_score)
    return order


def _check_scores(device: Device, wanted: int) -> None:
    most = device.policy.most_scores
    if wanted and device.ledger.count_plain(own_score=True) + wanted > most:
        raise Refusal("budget", f"it would take the shared scores past most_scores = {most}")


def _consider(device: Device, proposal: Proposal) -> Greeting:
    refusals: dict[Role, RefusalCode] = {}
    for role, ask in proposal.asks.items():
        try:
            _check(device, ask)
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


def _check(device: Device, ask: Ask) -> None:
    """So that no budget goes into a study that would be cut short. Each round is checked too."""
    policy, spent = device.policy, device.ledger.events()
    policy.admit(ask.instruction)
    _check_scores(device, ask.scores)
    if not (policy.private and ask.events):
        return
    if policy.unit == "subject" and any(event.unit == "segment" for event in ask.events):
        raise Refusal("policy", "the study hides segments, and the policy the whole subject")
    if not epsilon([*spent, *ask.events], policy.guarantee) <= policy.epsilon:
        raise Refusal("budget", f"the study would take epsilon past {policy.epsilon:g}")


def _warm_up(device: Device, instruction: Instruction) -> None:
    """Prepares the recordings before any round's deadline runs. A failure must not show."""
    segments = instruction.noise is not None and instruction.noise.unit == "segment"
    try:
        device.load(instruction.spec.contract.preparation(segments=segments))
    except Exception:
        log.exception("The recordings cannot be read.")


def _keep_model(device: Device, folder: DeviceFolder, content: bytes) -> None:
    draft = folder.model.with_suffix(".new")
    try:
        write_atomically(draft, content)
        model, provenance = load_model(draft)
        folder.scores.unlink(missing_ok=True)
        draft.replace(folder.model)
    finally:
        draft.unlink(missing_ok=True)
    log.info("The study's model is in %s.", folder.model)
    holdings, tasks = Holdings(device.subject, device.load, device.identity), {}
    try:
        for name in model.spec.contract.tasks:
            task = Evaluate(of=name)
            own = Instruction(stage="", cohort=(), spec=model.spec, weights=b"", task=task)
            examples = partial(holdings.examples, own)
            job = Job(model, own.mechanism(model), examples, np.random.default_rng())
            tasks[name] = own_scores(task, job)
        trained = device.subject in provenance.subjects
        OwnScores(trained_on_it=trained, tasks=tasks).write(folder.scores)
    except Exception:  # Whether scoring fails may depend on the data, so it must not show.
        log.exception("The model could not be scored.")
