"""The one ClientApp that a device runs. The server sends it data, never code."""

import logging
from collections.abc import Callable

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from fedwear_client.core.device import Device
from fedwear_client.deployment.delivery import keep_model
from fedwear_client.deployment.folder import DeviceFolder
from fedwear_client.deployment.proposals import consider
from fedwear_common.errors import RefusalCode
from fedwear_common.flower.envelope import parts_of, unwrap, wrap
from fedwear_common.protocol.greeting import VERSION, Proposal
from fedwear_common.protocol.messages import Request

log = logging.getLogger(__name__)


def client_app(
    device: Device, folder: DeviceFolder, enrolment_key: str | None = None, *, synthetic: bool
) -> ClientApp:
    """Returns the app of a device, which trusts the peers that `enrolment_key` has certified."""
    app, state = ClientApp(), b""  # The secure sum's keys live here alone.

    @app.query()
    def greet(message: Message, _: Context) -> Message:
        if (proposal := parts_of(message.content).get("proposal")) is None:
            return Message(wrap(awake=b""), reply_to=message)
        greeting = consider(device, Proposal.unpack(proposal), enrolment_key)
        return Message(
            wrap(greeting=greeting.replace(synthetic=synthetic).pack()), reply_to=message
        )

    @app.train()
    def answer(message: Message, _: Context) -> Message:
        nonlocal state
        before, state = state, b""
        request = Request.unpack(unwrap(message.content, "request"))
        response, state = device.answer(request, before)
        return Message(wrap(response=response.pack()), reply_to=message)

    @app.evaluate()
    def keep(message: Message, _: Context) -> Message:
        trained = any(unwrap(message.content, "trained"))
        keep_model(device, folder, unwrap(message.content, "model"), trained=trained)
        return Message(wrap(kept=b""), reply_to=message)

    return app


def reply_to(
    app: Callable[[Message, Context], Message], message: Message, context: Context
) -> Message:
    """Answers a message. Flower would send an exception's text, but here only a code leaves."""
    code: RefusalCode = "version"
    try:
        if (theirs := unwrap(message.content, "version")) == VERSION:
            return app(message, context)
        log.warning(
            "The server speaks protocol %r, and this device %r. Upgrade the older.",
            theirs[:40].decode(errors="replace"),
            VERSION.decode(),
        )
    except Exception as error:
        log.exception("A message from the server could not be handled.")
        code = "protocol" if isinstance(error, ValueError) else "failed"
    return Message(wrap(refusal=code.encode()), reply_to=message)
