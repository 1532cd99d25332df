"""Packed records as the content of a Flower message."""

import msgpack
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
from flwr.app import ConfigRecord, Message, RecordDict

from fedwear_common.protocol.identities import sign, verifies

_KEY, _SIGNATURE = "fedwear", "signature"


def wrap(**parts: bytes) -> RecordDict:
    return RecordDict({_KEY: ConfigRecord(dict(parts))})


def parts_of(content: RecordDict) -> dict[str, bytes]:
    record = content.config_records.get(_KEY, ConfigRecord())
    return {name: part for name, part in record.items() if isinstance(part, bytes)}


def unwrap(content: RecordDict, part: str) -> bytes:
    """Returns one part of the content. Raises ValueError if there is no such part."""
    if (packed := parts_of(content).get(part)) is None:
        raise ValueError(f"the message has no {part}")
    return packed


def sign_reply(reply: Message, key: EllipticCurvePrivateKey) -> None:
    """Adds a signature, because Flower does not tie a reply's sender to the key that called."""
    signature = sign(key, _signed_text(reply))
    reply.content = wrap(**parts_of(reply.content), **{_SIGNATURE: signature})


def signed_by(reply: Message, public_key: str) -> bool:
    return verifies(public_key, parts_of(reply.content).get(_SIGNATURE, b""), _signed_text(reply))


def _signed_text(reply: Message) -> bytes:
    parts = sorted(item for item in parts_of(reply.content).items() if item[0] != _SIGNATURE)
    text: bytes = msgpack.packb(["fedwear reply", reply.metadata.reply_to_message_id, parts])
    return text
