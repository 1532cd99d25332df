"""Who is enrolled with a server, who has left, and which invitation links are still open."""

from datetime import UTC, datetime
from itertools import count, islice
from typing import Self

from fedwear_common.https import Declined
from fedwear_common.protocol.identities import MOST_DEVICES, Card, Document, Name, verifies
from fedwear_common.protocol.joining import JoinRequest, Withdrawal, token_hash
from fedwear_common.record import Record


class OpenLink(Record):
    name: Name
    expires: datetime


class Register(Document):
    """Each change returns a new register, or raises `Declined` with the reason.

    Attributes:
        revoked: The cards that can never be enrolled again, including those of `withdrawn`.
        links: By the hash of its token, each link that has not been used.
    """

    remedy = "Name a folder that `fedwear server init` made."
    devices: dict[Name, Card] = {}
    revoked: tuple[Card, ...] = ()
    withdrawn: tuple[Name, ...] = ()
    links: dict[str, OpenLink] = {}

    def enrol(self, card: Card) -> Self:
        if self.devices.get(card.name) == card:
            return self
        if card.name in self.devices:
            raise Declined(f"another device is named {card.name}. Revoke it, or rename this one")
        for other in (*self.devices.values(), *self.revoked):
            if other.node_key == card.node_key or other.identity == card.identity:
                standing = "a revoked" if other in self.revoked else "an enrolled"
                raise Declined(f"it has the keys of {standing} device. Make a new device folder")
        if len(self.devices) >= MOST_DEVICES:
            raise Declined(f"a server takes {MOST_DEVICES} devices. Revoke some")
        return self.replace(devices=self.devices | {card.name: card})

    def revoke(self, name: str) -> Self:
        """Shuts a device out, or cancels the unused link that bears the name."""
        links = {key: link for key, link in self.links.items() if link.name != name}
        if name in self.devices:
            devices = {other: card for other, card in self.devices.items() if other != name}
            return self.replace(devices=devices, revoked=(*self.revoked, self.devices[name]))
        if links == self.links:
            raise Declined(f"No device {name!r} is enrolled. See `fedwear server status`")
        return self.replace(links=links)

    def unused_names(self, wanted: int) -> list[str]:
        taken = {*self.devices, *(card.name for card in self.revoked)}
        taken |= {link.name for link in self.links.values()}
        names = (f"p{number:02}" for number in count(1))
        return list(islice((name for name in names if name not in taken), wanted))

    def invite(self, tokens: dict[str, str], expires: datetime) -> Self:
        """Opens a link for each name in `tokens`, and forgets the links that have expired."""
        links = {key: link for key, link in self.links.items() if link.expires > datetime.now(UTC)}
        if len(self.devices) + len(links) + len(tokens) > MOST_DEVICES:
            raise Declined(f"A server takes {MOST_DEVICES} devices and open links. Invite fewer")
        for name, token in tokens.items():
            links[token_hash(token)] = OpenLink(name=name, expires=expires)
        return self.replace(links=links)

    def join(self, request: JoinRequest) -> Self:
        """Uses up a link. A device whose answer was lost may ask again."""
        links, card = dict(self.links), request.card
        link = links.pop(token_hash(request.token), None)
        valid = link is not None and link.expires > datetime.now(UTC)
        if not valid and self.devices.get(card.name) != card:
            raise Declined("this link has been used, or has expired. Ask for a new one")
        return self.enrol(card).replace(links=links)

    def withdraw(self, notice: Withdrawal) -> Self:
        """Takes a device's own notice. One that has already left may say so again."""
        signature, own = bytes.fromhex(notice.signature), self.devices.get(notice.name)
        for card in (*self.devices.values(), *self.revoked):
            if card.name == notice.name and verifies(card.node_key, signature, notice.text(card)):
                if card != own:
                    return self
                return self.revoke(card.name).replace(withdrawn=(*self.withdrawn, card.name))
        raise Declined("it knows no such device")
