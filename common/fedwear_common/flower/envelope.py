"""Packed records as the content of a Flower message."""

from flwr.app import ConfigRecord, RecordDict

_KEY = "fedwear"


def wrap(**parts: bytes) -> RecordDict:
    return RecordDict({_KEY: ConfigRecord(dict(parts))})


def unwrap(content: RecordDict, part: str) -> bytes:
    """Raises ValueError if the content has no such part."""
    packed = content.config_records.get(_KEY, ConfigRecord()).get(part)
    if not isinstance(packed, bytes):
        raise ValueError(f"the message has no {part}")
    return packed
