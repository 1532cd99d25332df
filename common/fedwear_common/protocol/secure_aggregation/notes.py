"""Everything that secure aggregation among peers puts on the wire, apart from the masked vector."""

from typing import Annotated

from pydantic import Field

from fedwear_common.record import Record

KEY_BYTES = 32
NONCE_BYTES = 12
BOX_BYTES = NONCE_BYTES + 2 * KEY_BYTES + 16  # Two shares and the authentication tag.

Key = Annotated[bytes, Field(min_length=KEY_BYTES, max_length=KEY_BYTES)]
Box = Annotated[bytes, Field(min_length=BOX_BYTES, max_length=BOX_BYTES)]
Signature = Annotated[bytes, Field(min_length=64, max_length=64)]


class KeyRequest(Record):
    """The server asks for a key set that will mask one vector among this cohort.

    `threshold` is how many shares recover a secret, and how many signatures release a share. It
    belongs to the keys, so it binds every peer whatever instruction that peer is then given.
    """

    nonce: Key
    cohort: tuple[str, ...]
    threshold: int


class Advert(Record):
    """An advert is the public half of a key set, signed by the device's identity."""

    channel_key: Key
    mask_key: Key
    seed_hash: Key
    signature: Signature


class ServerNote(Record):
    """The server's note has one field for each of the protocol's five steps, in order.

    Two steps in one note belong to different rounds. Unmasking names no kind of share: that follows
    from the survivor list that the device signed.
    """

    key_request: KeyRequest | None = None
    adverts: dict[str, Advert] | None = None
    boxes: dict[str, Box] | None = None  # By sender.
    survivors: tuple[str, ...] | None = None
    signatures: dict[str, Signature] | None = None  # Of the survivor list, by signer.


class DeviceNote(Record):
    """The device's note answers each step that the server's note asked for."""

    advert: Advert | None = None
    boxes: dict[str, Box] = Field(default_factory=dict)  # By recipient.
    signature: Signature | None = None  # Of the survivor list.
    shares: bytes = b""  # One for each dealer, in the order of their names.
    noise_seeds: tuple[Key, ...] = Field(default=(), max_length=8)
