"""All that a server keeps: its keys, its address and who is enrolled."""

import os
import ssl
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, IPvAnyAddress

from fedwear_common.errors import InputError
from fedwear_common.flower.internals import Control
from fedwear_common.https import Declined
from fedwear_common.protocol.identities import (
    Address,
    Card,
    Document,
    Identity,
    Invitation,
    private_pem,
    read_certificate,
    read_private_key,
)
from fedwear_common.protocol.joining import JoinLink, new_token, pin_of
from fedwear_common.protocol.secure_aggregation.roster import new_identity, public_identity
from fedwear_common.storage import exclusive, new_private_folder, write_atomically, write_secret
from fedwear_common.stored import MIB, SECRET_BYTES, read_secret, reading
from fedwear_server.deployment import certificates
from fedwear_server.deployment.register import Register
from fedwear_server.helper.calls import HelperCard
from fedwear_server.web import parse_address

AUTHORITY, CERTIFICATE, KEY, SECRET = "authority.crt", "server.crt", "server.key", "serverapp.key"
PUBLIC_CERTIFICATE, PUBLIC_KEY = "public.crt", "public.key"  # Links to the operator's own files.
INVITATION, SITE, PAGE_FILE = "invitation.json", "server.json", "status-page.url"
_AUTHORITY_KEY, _ENROLMENT_KEY, _REGISTER = "authority.key", "enrolment.key", "devices.json"
_RESTORE = "Restore it from a copy, or start again with `fedwear server init`."

Port = Annotated[int, Field(ge=1, le=65535)]


class Site(Document):
    """A server's settings.

    Attributes:
        address: What devices dial.
        listen, port: Where nginx listens.
        superlink_port, status_port: On loopback. Without a `status_port`, any free one is taken.
        publicly_trusted: nginx shows the operator's certificate, and not the server's own.
        enrolment_key: The public half. A server of the first release gets one when it invites.
    """

    remedy = Register.remedy
    address: Address
    listen: IPvAnyAddress
    port: Port
    superlink_port: Port
    status_port: Port | None = None
    publicly_trusted: bool = False
    enrolment_key: Identity | None = None
    helper: HelperCard | None = None


@dataclass(frozen=True)
class ServerFolder:
    path: Path

    @classmethod
    def create(
        cls,
        path: Path,
        address: str,
        listen: str | None,
        superlink_port: int,
        status_port: int | None = None,
        public: tuple[Path, Path] | None = None,
    ) -> Self:
        """Makes a server. `public` is a publicly trusted certificate chain and its key."""
        host, port, interface = parse_address(address, listen)
        if port == superlink_port:
            raise InputError(f"Port {port} is the SuperLink's. Change it or --superlink-port.")
        signer, key, enrolment = certificates.new_key(), certificates.new_key(), new_identity()
        site = Site.model_validate(
            {
                "address": address,
                "listen": interface,
                "port": port,
                "superlink_port": superlink_port,
                "status_port": status_port,
                "publicly_trusted": public is not None,
                "enrolment_key": public_identity(enrolment).hex(),
            }
        )
        with new_private_folder(path) as draft:
            if public:
                _check_pair(*public)
                for name, file in zip((PUBLIC_CERTIFICATE, PUBLIC_KEY), public, strict=True):
                    (draft / name).symlink_to(file.absolute())
            (draft / AUTHORITY).write_bytes(certificates.authority_certificate(signer))
            (draft / CERTIFICATE).write_bytes(certificates.host_certificate(host, key, signer))
            write_secret(draft / _AUTHORITY_KEY, private_pem(signer))
            write_secret(draft / KEY, private_pem(key))
            write_secret(draft / SECRET, os.urandom(SECRET_BYTES))
            write_secret(draft / _ENROLMENT_KEY, enrolment)
            site.write(draft / SITE)
            Register().write(draft / _REGISTER)
        return cls(path)

    @property
    def not_up(self) -> str:
        return f"The server is not up, or still starting. Start it: fedwear server up {self.path}"

    def site(self) -> Site:
        return Site.read(self.path / SITE)

    def register(self) -> Register:
        file = self.path / _REGISTER
        return _register(file.absolute(), self.stamp()) if file.exists() else Register.read(file)

    def devices(self) -> dict[str, Card]:
        return self.register().devices

    def stamp(self) -> tuple[int, ...]:
        """Returns a value that changes whenever the register does."""
        status = (self.path / _REGISTER).stat()
        return status.st_ino, status.st_mtime_ns, status.st_size

    def authority(self) -> str:
        return read_certificate(self.path / AUTHORITY, _RESTORE)

    def secret(self) -> bytes:
        return read_secret(self.path / SECRET, _RESTORE)

    def enrolment_secret(self) -> bytes | None:
        if self.site().enrolment_key is None:
            return None
        return read_secret(self.path / _ENROLMENT_KEY, _RESTORE)

    def check_credentials(self) -> None:
        """Reads what the SuperLink and nginx will read, since they would only keep stopping."""
        self.authority()
        self.secret()
        read_certificate(self.path / CERTIFICATE, _RESTORE)
        read_private_key(self.path / KEY, _RESTORE)
        if self.site().publicly_trusted:
            _check_pair(self.path / PUBLIC_CERTIFICATE, self.path / PUBLIC_KEY)

    def renew_certificate(self) -> tuple[int, ...]:
        """Signs the server's certificate anew once half of its life is over.

        Returns a value that changes when either its own certificate or the operator's has.
        """
        left = certificates.time_left(read_certificate(self.path / CERTIFICATE, _RESTORE))
        if left < certificates.SERVER_LIFETIME / 2 and (self.path / _AUTHORITY_KEY).exists():
            key, signer = (read_private_key(self.path / n, _RESTORE) for n in (KEY, _AUTHORITY_KEY))
            host = parse_address(self.site().address, None)[0]
            renewed = certificates.host_certificate(host, key, signer)
            write_atomically(self.path / CERTIFICATE, renewed)
        files = (self.path / CERTIFICATE, self.path / PUBLIC_CERTIFICATE)
        return tuple(file.stat().st_mtime_ns for file in files if file.exists())

    def control(self) -> Control:
        return Control(self.site().superlink_port, self.authority())

    def invitation(self) -> Invitation:
        """Returns what every device's owner agrees to. With an enrolment key, it names nobody."""
        site = self.site()
        cards = {} if site.enrolment_key else self.devices()
        return Invitation(
            address=site.address,
            authority=None if site.publicly_trusted else self.authority(),
            roster={name: card.identity for name, card in cards.items()},
            enrolment_key=site.enrolment_key,
            helper_key=site.helper.key if site.helper else None,
            helper_address=site.helper.address if site.helper else None,
        )

    def update(self, change: Callable[[Register], Register]) -> None:
        """Changes the register, wholly or not at all, and writes the invitation."""
        self.site()
        with exclusive(self.path / AUTHORITY):
            before = self.register()
            if (after := change(before)) is not before:
                after.write(self.path / _REGISTER)
            self.invitation().write(self.path / INVITATION)

    def change(self, *, enrol: Sequence[Path] = (), revoke: Sequence[str] = ()) -> Path:
        """Enrols the cards in some files and revokes some names. Returns the invitation's file."""

        def changed(register: Register) -> Register:
            place = ""
            try:
                for name in dict.fromkeys(revoke):
                    register = register.revoke(name)
                for file in enrol:
                    place = f"{file}: "
                    register = register.enrol(Card.read(file))
            except Declined as refusal:
                raise InputError(f"{place}{refusal}.") from None
            return register

        self.authority()
        self.update(changed)
        return self.path / INVITATION

    def invite(self, count: int, days: float) -> list[JoinLink]:
        """Opens single-use links, which last for so many days."""
        self.own_enrolment_key()
        tokens: dict[str, str] = {}

        def invited(register: Register) -> Register:
            tokens.update((name, new_token()) for name in register.unused_names(count))
            return register.invite(tokens, datetime.now(UTC) + timedelta(days=days))

        try:
            self.update(invited)
        except Declined as refusal:
            raise InputError(f"{refusal}.") from None
        invitation = self.invitation()
        pin = pin_of(invitation.canonical())
        return [JoinLink(invitation.address, name, token, pin) for name, token in tokens.items()]

    def own_enrolment_key(self) -> bytes:
        """Returns the secret enrolment key, and first makes one if the server has none."""
        if secret := self.enrolment_secret():
            return secret
        self.authority()
        with exclusive(self.path / AUTHORITY):
            if not (file := self.path / _ENROLMENT_KEY).exists():
                write_secret(file, new_identity())
            secret = read_secret(file, _RESTORE)
            self.site().replace(enrolment_key=public_identity(secret).hex()).write(self.path / SITE)
        return secret

    def pair(self, link: JoinLink) -> HelperCard:
        """Gives the enrolment key's public half to a helper, and records the helper's keys."""
        helper, known = link.fetch(HelperCard), self.site().helper
        if known and known != helper:
            raise InputError(
                f"{self.path}: its devices rely on the helper at {known.address}, and a server "
                "keeps one helper. Make a new server for another."
            )
        helper.pair(link.token, self.own_enrolment_key())
        self.site().replace(helper=helper).write(self.path / SITE)
        self.update(lambda register: register)
        return helper


@lru_cache(maxsize=1)
def _register(file: Path, stamp: tuple[int, ...]) -> Register:
    """Reads a register once for each change. Anyone can make the server look at it."""
    return Register.read(file)


def _check_pair(certificate: Path, key: Path) -> None:
    remedy = "Name a PEM certificate chain, and its key without a password."
    with reading(key, MIB, remedy), reading(certificate, MIB, remedy):
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
