"""Certificates, by which an enrolment key says that a device is a real participant."""

from pydantic import Field

from fedwear_common.protocol.secure_aggregation.keys import statement
from fedwear_common.protocol.secure_aggregation.notes import Key, Signature
from fedwear_common.protocol.secure_aggregation.roster import is_signed, sign
from fedwear_common.record import Record


class Certificate(Record):
    """A certificate binds a device's name to its raw Ed25519 public key."""

    name: str = Field(max_length=256)
    identity: Key
    signature: Signature

    def verify(self, enrolment_key: bytes) -> bool:
        """Returns whether the holder of this raw Ed25519 public key issued the certificate."""
        signed = statement("certificate", self.name, self.identity)
        return is_signed(enrolment_key, signed, self.signature)


def certify(enrolment_secret: bytes, name: str, identity: bytes) -> Certificate:
    """Signs a device's name and public key. The same arguments give the same certificate."""
    signature = sign(enrolment_secret, statement("certificate", name, identity))
    return Certificate(name=name, identity=identity, signature=signature)
