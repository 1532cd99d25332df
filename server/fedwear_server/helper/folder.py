"""All that a helper keeps: its keys, its one server, and the rounds that it has answered."""

import hmac
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import Field, IPvAnyAddress

from fedwear_common.errors import InputError
from fedwear_common.https import Declined
from fedwear_common.protocol.identities import (
    Address,
    Document,
    Identity,
    private_pem,
    read_certificate,
    read_private_key,
)
from fedwear_common.protocol.joining import JoinLink, new_token, pin_of, token_hash
from fedwear_common.protocol.secure_aggregation.round_records import SqliteRecord
from fedwear_common.protocol.secure_aggregation.sealing import helper_public_key, new_helper_key
from fedwear_common.storage import exclusive, new_private_folder, write_secret
from fedwear_common.stored import MIB, read_secret, reading
from fedwear_server.deployment import certificates
from fedwear_server.helper.calls import HelperCard, Pairing
from fedwear_server.web import parse_address

SETTINGS, CERTIFICATE, TLS_KEY = "helper.json", "helper.crt", "tls.key"
_AUTHORITY, _KEY, _RECORD = "authority.crt", "helper.key", "rounds.sqlite"
_RESTORE = "Restore it from a copy, or start again with `fedwear helper init`."


class HelperSettings(Document):
    """Where a helper listens, and whom it serves.

    Attributes:
        token: The hash of the token in its open invitation.
        enrolment_key: That of the server which it serves.
        password: The hash of what that server shows with each call.
    """

    remedy = "Name a folder that `fedwear helper init` made."
    address: Address
    listen: IPvAnyAddress
    port: int = Field(ge=1, le=65535)
    token: Identity | None = None
    enrolment_key: Identity | None = None
    password: Identity | None = None


@dataclass(frozen=True)
class HelperFolder:
    path: Path

    @classmethod
    def create(cls, path: Path, address: str, listen: str | None) -> Self:
        host, port, interface = parse_address(address, listen)
        signer, key = certificates.new_key(), certificates.new_key()
        # No browser calls a helper, so its certificate can last as long as its authority.
        lifetime = certificates.AUTHORITY_LIFETIME
        with new_private_folder(path) as draft:
            (draft / _AUTHORITY).write_bytes(certificates.authority_certificate(signer))
            certificate = certificates.host_certificate(host, key, signer, lifetime)
            (draft / CERTIFICATE).write_bytes(certificate)
            write_secret(draft / TLS_KEY, private_pem(key))
            write_secret(draft / _KEY, new_helper_key())
            SqliteRecord.create(draft / _RECORD)
            settings = {"address": address, "listen": interface, "port": port}
            HelperSettings.model_validate(settings).write(draft / SETTINGS)
        return cls(path)

    def settings(self) -> HelperSettings:
        return HelperSettings.read(self.path / SETTINGS)

    def secret(self) -> bytes:
        return read_secret(self.path / _KEY, _RESTORE)

    def record(self) -> SqliteRecord:
        remedy = "A helper never starts a new record. Make a new helper."
        with reading(self.path / _RECORD, 1024 * MIB, remedy):
            return SqliteRecord(self.path / _RECORD)

    def check_credentials(self) -> None:
        read_certificate(self.path / CERTIFICATE, _RESTORE)
        read_private_key(self.path / TLS_KEY, _RESTORE)

    def card(self) -> HelperCard:
        return HelperCard(
            address=self.settings().address,
            authority=read_certificate(self.path / _AUTHORITY, _RESTORE),
            key=helper_public_key(self.secret()).hex(),
        )

    def invite(self) -> JoinLink:
        """Returns a link by which one server can pair. It cancels any earlier link."""
        card, token = self.card(), new_token()
        with exclusive(self.path / _KEY):
            if (settings := self.settings()).enrolment_key:
                raise InputError(f"{self.path}: it has its server. Make a new helper for another.")
            settings.replace(token=token_hash(token)).write(self.path / SETTINGS)
        return JoinLink(card.address, "server", token, pin_of(card.canonical()))

    def pair(self, pairing: Pairing) -> None:
        """Binds the helper to one enrolment key for good. The same server may ask again."""
        bound = {"enrolment_key": pairing.enrolment_key, "password": token_hash(pairing.password)}
        with exclusive(self.path / _KEY):
            settings = self.settings()
            if settings == settings.replace(**bound):
                return
            if not hmac.compare_digest(settings.token or "", token_hash(pairing.token)):
                raise Declined("this link has been used or replaced. Ask for a new one")
            settings.replace(token=None, **bound).write(self.path / SETTINGS)
