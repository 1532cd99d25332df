"""Everything that the secure sum puts on the wire, apart from the masked vector."""

from typing import Annotated

from pydantic import Field

from fedwear_common.record import Record

KEY_BYTES = 32
NONCE_BYTES = 12
BOX_BYTES = NONCE_BYTES + 2 * KEY_BYTES + 16  # Two shares and the authentication tag.

Key = Annotated[bytes, Field(min_length=KEY_BYTES, max_length=KEY_BYTES)]
Box = Annotated[bytes, Field(min_length=BOX_BYTES, max_length=BOX_BYTES)]


class Invitation(Record):
    """Asks for a key set that will mask one vector among this cohort."""

    nonce: Key
    cohort: tuple[str, ...]


class Advert(Record):
    """The public half of a key set, signed by the device's identity."""

    channel_key: Key
    mask_key: Key
    seed_hash: Key
    signature: Annotated[bytes, Field(min_length=64, max_length=64)]


class Request(Record):
    """The server's note: one field for each of the protocol's four steps, in order.

    Two steps in one note belong to different rounds. Unmasking names the survivors alone, so
    there is no way to ask for both kinds of a peer's shares.
    """

    invitation: Invitation | None = None
    adverts: dict[str, Advert] | None = None
    boxes: dict[str, Box] | None = None  # By sender.
    survivors: tuple[str, ...] | None = None


class Reply(Record):
    """The device's note."""

    advert: Advert | None = None
    boxes: dict[str, Box] = Field(default_factory=dict)  # By recipient.
    shares: bytes = b""  # One for each dealer, in the order of their names.
