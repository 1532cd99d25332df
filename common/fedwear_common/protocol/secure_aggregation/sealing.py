"""The device's side of secure aggregation with a helper.

A device sends the server its vector plus a mask, and the mask's seed sealed to the helper with HPKE
(RFC 9180). Each operator then holds one additive share, as in the IETF's Distributed Aggregation
Protocol.
"""

import os
from typing import Annotated

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from pydantic import Field

from fedwear_common.protocol.secure_aggregation import keys
from fedwear_common.protocol.secure_aggregation.masks import Mask
from fedwear_common.protocol.secure_aggregation.notes import KEY_BYTES, Key, Signature
from fedwear_common.protocol.secure_aggregation.roster import MIN_COHORT, is_signed, sign
from fedwear_common.record import Record

MAX_DIMENSION = 2**24
MAX_DEVICES = 100_000
_SEALED_BYTES = 2 * KEY_BYTES + 16  # The encapsulated key, the seed and the authentication tag.
_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)


class RoundTerms(Record):
    """The terms on which a device lets the helper use its seed.

    Attributes:
        digest: The instruction's hash.
        round: The round's identifier. The helper answers for one set of devices under it.
        minimum: The fewest devices in that set.
        dimension: The length of a vector.
    """

    digest: Key
    round: Key
    minimum: int = Field(ge=MIN_COHORT, le=MAX_DEVICES)
    dimension: int = Field(ge=1, le=MAX_DIMENSION)

    def statement(self, purpose: str, *parts: object) -> bytes:
        """Returns bytes that bind the parts to these terms."""
        terms = self.digest, self.round, self.minimum, self.dimension
        return keys.statement(purpose, *terms, *parts)


class SealedSeed(Record):
    """The seed of a device's mask, which only the helper can open. It is the device's note."""

    sealed: Annotated[bytes, Field(min_length=_SEALED_BYTES, max_length=_SEALED_BYTES)]
    signature: Signature

    def verify(self, terms: RoundTerms, subject: str, identity: bytes) -> bool:
        """Returns whether the subject, with this public key, signed it on these terms."""
        signed = terms.statement("sealed seed", subject, self.sealed)
        return is_signed(identity, signed, self.signature)


def new_helper_key() -> bytes:
    """Returns a raw X25519 private key for a helper."""
    return os.urandom(KEY_BYTES)


def helper_public_key(secret: bytes) -> bytes:
    """Returns the raw public key that devices pin for the helper with this private key."""
    return keys.public_key(secret)


def seal_mask(
    terms: RoundTerms, subject: str, identity: bytes, helper_key: bytes
) -> tuple[Mask, SealedSeed]:
    """Makes a new mask for one vector, and seals its seed to the helper.

    The encryption is bound to the terms and the subject, so that another device cannot present a
    copy of the seed as its own, or in another round.
    """
    seed, context = os.urandom(KEY_BYTES), terms.statement("seed", subject)
    sealed = _SUITE.encrypt(seed, X25519PublicKey.from_public_bytes(helper_key), info=context)
    signature = sign(identity, terms.statement("sealed seed", subject, sealed))
    return _mask(seed, context), SealedSeed(sealed=sealed, signature=signature)


def open_mask(terms: RoundTerms, subject: str, seed: SealedSeed, key: X25519PrivateKey) -> Mask:
    """Returns the mask that `seal_mask` made, or raises ValueError if the seed does not open."""
    context = terms.statement("seed", subject)
    try:
        return _mask(_SUITE.decrypt(seed.sealed, key, info=context), context)
    except InvalidTag:
        raise ValueError(f"the seed of {subject!r} does not open") from None


def _mask(seed: bytes, context: bytes) -> Mask:
    return Mask(keys.derive(seed, "helper mask", context), added=True)
