"""All that a server keeps: its keys, its address and who is enrolled."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, IPvAnyAddress

from fedwear_common.errors import InputError
from fedwear_common.flower.internals import Control
from fedwear_common.protocol.identities import (
    ADDRESS,
    MOST_DEVICES,
    Address,
    Card,
    Document,
    Invitation,
    Name,
    read_certificate,
    read_private_key,
)
from fedwear_common.storage import exclusive, new_private_folder, write_secret
from fedwear_common.stored import SECRET_BYTES, read_secret
from fedwear_server.deployment.certificates import issue

AUTHORITY, CERTIFICATE, KEY, SECRET = "authority.crt", "server.crt", "server.key", "serverapp.key"
INVITATION = "invitation.json"
_SITE, _REGISTER = "server.json", "devices.json"
_REMEDY = "Name a folder that `fedwear server init` made."
_RESTORE = "Restore it from a copy, or start again with `fedwear server init`."

Port = Annotated[int, Field(ge=1, le=65535)]


class Site(Document):
    """Devices dial `address`. nginx listens on `listen` and `port`; the SuperLink, on loopback."""

    remedy = _REMEDY
    address: Address
    listen: IPvAnyAddress
    port: Port
    superlink_port: Port


class Register(Document):
    remedy = _REMEDY
    devices: dict[Name, Card] = {}
    revoked: tuple[Card, ...] = ()


@dataclass(frozen=True)
class ServerFolder:
    path: Path

    @classmethod
    def create(cls, path: Path, address: str, listen: str | None, superlink_port: int) -> Self:
        host, _, port = address.rpartition(":")
        host = host.strip("[]")
        if not (re.fullmatch(ADDRESS, address) and 0 < int(port) < 2**16):
            raise InputError(f"--address {address}: write HOST:PORT, as in study.example.org:8443.")
        if int(port) == superlink_port:
            raise InputError(f"Port {port} is the SuperLink's. Change it or --superlink-port.")
        try:
            interface = ip_address(listen or _usual_interface(host))
        except ValueError:
            raise InputError(f"--listen {listen}: give an IP address of this machine.") from None
        authority, certificate, key = issue(host)
        with new_private_folder(path) as draft:
            (draft / AUTHORITY).write_bytes(authority)
            (draft / CERTIFICATE).write_bytes(certificate)
            write_secret(draft / KEY, key)
            write_secret(draft / SECRET, os.urandom(SECRET_BYTES))
            site = Site(
                address=address, listen=interface, port=int(port), superlink_port=superlink_port
            )
            site.write(draft / _SITE)
            Register().write(draft / _REGISTER)
        return cls(path)

    @property
    def not_up(self) -> str:
        return f"The server is not up, or still starting. Start it: fedwear server up {self.path}"

    def site(self) -> Site:
        return Site.read(self.path / _SITE)

    def devices(self) -> dict[str, Card]:
        return Register.read(self.path / _REGISTER).devices

    def stamp(self) -> int:
        """Changes when a device is enrolled or revoked."""
        return (self.path / _REGISTER).stat().st_mtime_ns

    def authority(self) -> str:
        return read_certificate(self.path / AUTHORITY, _RESTORE)

    def secret(self) -> bytes:
        return read_secret(self.path / SECRET, _RESTORE)

    def check_credentials(self) -> None:
        """The SuperLink and nginx read these themselves, and would only keep stopping."""
        self.authority()
        self.secret()
        read_certificate(self.path / CERTIFICATE, _RESTORE)
        read_private_key(self.path / KEY, _RESTORE)

    def control(self) -> Control:
        return Control(self.site().superlink_port, self.authority())

    def change(self, *, enrol: Sequence[Path] = (), revoke: Sequence[str] = ()) -> Path:
        """All of it or none. Returns the new invitation, which is the same for every device."""
        site, authority = self.site(), self.authority()
        with exclusive(self.path / _SITE, f"{self.path}: another command is changing it. Retry."):
            register = Register.read(self.path / _REGISTER)
            devices, revoked = dict(register.devices), list(register.revoked)
            for name in dict.fromkeys(revoke):
                if name not in devices:
                    raise InputError(
                        f"No device {name!r} is enrolled. See `fedwear server status`."
                    )
                revoked.append(devices.pop(name))
            for file in enrol:
                card = Card.read(file)
                if devices.get(card.name) != card:
                    _check_new(file, card, devices, revoked)
                    devices[card.name] = card
            Register(devices=devices, revoked=tuple(revoked)).write(self.path / _REGISTER)
            roster = {name: card.identity for name, card in devices.items()}
            invitation = Invitation(address=site.address, authority=authority, roster=roster)
            invitation.write(self.path / INVITATION)
        return self.path / INVITATION


def _usual_interface(host: str) -> str:
    """Every interface, unless devices are to come from this machine alone."""
    if host == "localhost" or re.fullmatch(r"127(\.\d+){3}|::1", host):
        return host.replace("localhost", "127.0.0.1")
    return "::" if ":" in host else "0.0.0.0"


def _check_new(file: Path, card: Card, devices: dict[str, Card], revoked: list[Card]) -> None:
    if card.name in devices:
        raise InputError(f"{file}: another device is named {card.name}. Revoke it, or rename this.")
    for other in (*devices.values(), *revoked):
        if other.node_key == card.node_key or other.identity == card.identity:
            standing = "revoked" if other in revoked else "enrolled"
            raise InputError(
                f"{file}: it has the keys of the {standing} device {other.name}. "
                "Make new ones with `fedwear device init`."
            )
    if len(devices) >= MOST_DEVICES:
        raise InputError(f"{file}: a server takes {MOST_DEVICES} devices. Revoke some.")
