"""The public keys that a device and a server give each other, and the files that hold them."""

import hashlib
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import AfterValidator, Field

from fedwear_common.record import Record
from fedwear_common.storage import write_atomically
from fedwear_common.stored import MIB, reading

NAME = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"
ADDRESS = r"^(\[[0-9A-Fa-f:]+\]|[A-Za-z0-9][A-Za-z0-9.-]{0,252}):[0-9]{1,5}$"
MOST_DEVICES = 10_000


def public_pem(key: ec.EllipticCurvePublicKey) -> str:
    form = serialization.PublicFormat.SubjectPublicKeyInfo
    return key.public_bytes(serialization.Encoding.PEM, form).decode()


def private_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    form = serialization.PrivateFormat.PKCS8
    return key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption())


def sign(key: ec.EllipticCurvePrivateKey, text: bytes) -> bytes:
    return key.sign(text, ec.ECDSA(hashes.SHA256()))


def verifies(public_key: str, signature: bytes, text: bytes) -> bool:
    """Returns whether the node key in the PEM `public_key` made this signature."""
    key = serialization.load_pem_public_key(public_key.encode())
    assert isinstance(key, ec.EllipticCurvePublicKey)
    try:
        key.verify(signature, text, ec.ECDSA(hashes.SHA256()))
    except InvalidSignature:
        return False
    return True


def read_private_key(path: Path, remedy: str) -> ec.EllipticCurvePrivateKey:
    with reading(path, MIB, remedy, TypeError, UnsupportedAlgorithm):  # TypeError: a password.
        key = serialization.load_pem_private_key(path.read_bytes(), None)
        if not isinstance(key, ec.EllipticCurvePrivateKey):
            raise ValueError("it is not an elliptic-curve key")
        return key


def read_certificate(path: Path, remedy: str) -> str:
    with reading(path, MIB, remedy, x509.InvalidVersion):
        return _certificate(path.read_text())


def _node_key(text: str) -> str:
    key = serialization.load_pem_public_key(text.encode())
    if not (isinstance(key, ec.EllipticCurvePublicKey) and isinstance(key.curve, ec.SECP256R1)):
        raise ValueError("it is not a P-256 key")
    return public_pem(key)


def _certificate(text: str) -> str:
    return (
        x509.load_pem_x509_certificate(text.encode())
        .public_bytes(serialization.Encoding.PEM)
        .decode()
    )


Name = Annotated[str, Field(pattern=NAME)]
Address = Annotated[str, Field(pattern=ADDRESS)]
Identity = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Authority = Annotated[str, AfterValidator(_certificate)]


class Document(Record):
    """A JSON file. `remedy` says how to get a good one."""

    remedy: ClassVar[str]
    format: Literal[1] = 1

    @classmethod
    def read(cls, path: Path) -> Self:
        with reading(path, 8 * MIB, cls.remedy):
            return cls.model_validate_json(path.read_bytes())

    def write(self, path: Path) -> None:
        write_atomically(path, self.model_dump_json(indent=2))

    @property
    def fingerprint(self) -> str:
        """A hash of all that the document says, short enough to read out over the phone."""
        return hashlib.sha256(self.canonical()).digest()[:10].hex("-", 2)

    def canonical(self) -> bytes:
        return self.model_dump_json(exclude_none=True).encode()


class Card(Document):
    """A device's request to be enrolled. `node_key` opens the connection, and `identity` signs
    the keys of the secure sum."""

    remedy = "Name the card.json that `fedwear device init` wrote."
    name: Name
    node_key: Annotated[str, AfterValidator(_node_key)]
    identity: Identity


class Invitation(Document):
    """Where the server is, and the keys that a device's owner agrees to trust.

    Attributes:
        authority: The one authority to trust for the server. None trusts the system's.
        roster: The other devices, for a server that has no enrolment key.
        enrolment_key: It signs each device that the server enrols.
        helper_key: The key of the second aggregator, to which a device seals its masks.
    """

    remedy = "Name the invitation.json that `fedwear server enrol` wrote."
    address: Address
    authority: Authority | None = None
    roster: dict[Name, Identity] = Field(default={}, max_length=MOST_DEVICES)
    enrolment_key: Identity | None = None
    helper_key: Identity | None = None
    helper_address: Address | None = None
