"""Single-use links, by which a device joins a server and a server pairs with a helper."""

import hashlib
import re
import secrets
from dataclasses import dataclass
from typing import Annotated, Self, TypeVar

from pydantic import Field

from fedwear_common import https
from fedwear_common.errors import InputError
from fedwear_common.protocol.identities import ADDRESS, NAME, Card, Document, Name

JOIN_CALLS = TERMS, JOIN, WITHDRAW = "/v1/join/terms", "/v1/join/enrol", "/v1/join/withdraw"

Token = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
Pinned = TypeVar("Pinned", bound=Document)
# What follows "#" is never sent to a server, even by a browser that opens the link.
_LINK = re.compile(
    rf"https://(?P<address>{ADDRESS[1:-1]})/join#(?P<name>{NAME[1:-1]})"
    r"/(?P<token>[0-9a-f]{32})/(?P<pin>[0-9a-f]{40})"
)


def new_token() -> str:
    return secrets.token_hex(16)


def token_hash(token: str) -> str:
    """Returns what a service stores of a token, from which the token cannot be recovered."""
    return hashlib.sha256(token.encode()).hexdigest()


def pin_of(terms: bytes) -> str:
    return hashlib.sha256(terms).hexdigest()[:40]


@dataclass(frozen=True)
class JoinLink:
    """Says where a service is, pins the keys that it must show, and admits its bearer once.

    Attributes:
        name: The name that the bearer is to have.
        pin: The hash of the document that the service gives at `TERMS`.
    """

    address: str
    name: str
    token: str
    pin: str

    def __str__(self) -> str:
        return f"https://{self.address}/join#{self.name}/{self.token}/{self.pin}"

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads a link, which an email may have wrapped or put in angle brackets."""
        if not (found := _LINK.fullmatch("".join(text.split()).strip("<>"))):
            raise InputError("That is not a whole invitation link. Copy all of it, in quotes.")
        return cls(**found.groupdict())

    def fetch(self, kind: type[Pinned]) -> Pinned:
        """Returns the service's keys if they are those that the link pins. It sends no secret."""
        try:
            terms = https.call(self.address, None, TERMS)
        except (ConnectionError, https.Declined) as error:
            raise InputError(
                f"{self.address} cannot be reached ({error}). Check the network, or try later."
            ) from error
        if pin_of(terms) != self.pin:
            raise InputError(
                f"{self.address} does not have the keys that this link names. Ask for a new link."
            )
        try:
            return kind.model_validate_json(terms)
        except ValueError:
            raise InputError(
                "This link is for another command, or for a newer fedwear. A device joins by a "
                "link from `server invite`, and a server pairs by one from `helper invite`."
            ) from None


class JoinRequest(Document):
    token: Token
    card: Card


class Withdrawal(Document):
    """A device's notice that it has left, signed with its node key."""

    remedy = "Ask the server's operator to revoke this device."
    name: Name
    signature: str = Field(pattern=r"^([0-9a-f]{2}){1,128}$")

    @staticmethod
    def text(card: Card) -> bytes:
        return f"fedwear withdrawal {card.fingerprint}".encode()
