"""The helper: the second aggregator, which adds up masks and never sees a vector or a sum."""

import hashlib
from typing import Literal, Protocol

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from pydantic import Field

from fedwear_common.protocol.secure_aggregation.enrolment import Certificate
from fedwear_common.protocol.secure_aggregation.masks import apply_masks
from fedwear_common.protocol.secure_aggregation.sealing import (
    MAX_DEVICES,
    RoundTerms,
    SealedSeed,
    open_mask,
)
from fedwear_common.record import Record

LARGEST_QUERY = 600 * MAX_DEVICES
"""The most bytes in a packed query."""

HelperRefusal = Literal["malformed", "too_few", "not_enrolled", "bad_seed", "answered", "record"]


class HelperQuery(Record):
    """The server asks for the sum of these devices' masks."""

    terms: RoundTerms
    seeds: tuple[tuple[Certificate, SealedSeed], ...] = Field(max_length=MAX_DEVICES)


class HelperAnswer(Record):
    """The helper gives the sum mod 2**64 of the masks as little-endian words, or a refusal."""

    total: bytes = b""
    refusal: HelperRefusal | None = None


class RoundRecord(Protocol):
    """Remembers for which set of devices the helper answered in each round."""

    def claim(self, round_id: bytes, devices_hash: bytes) -> bool:
        """Returns whether this set is the round's one set. A first claim is stored before that.

        Raises:
            OSError: The record cannot be read or written.
        """


class Helper:
    """Answers the server's queries.

    Args:
        secret: The raw X25519 private key to which devices seal their seeds.
        enrolment_key: The raw Ed25519 public key that certifies devices.
        record: It must outlive restarts, or the server could get two sums that differ by a device.
    """

    def __init__(self, secret: bytes, enrolment_key: bytes, record: RoundRecord) -> None:
        self._key = X25519PrivateKey.from_private_bytes(secret)
        self._enrolment_key, self._record = enrolment_key, record

    def answer(self, packed: bytes) -> bytes:
        """Returns a packed `HelperAnswer` for a packed `HelperQuery`, or for any other bytes."""
        try:
            query = HelperQuery.unpack(packed if len(packed) <= LARGEST_QUERY else b"")
        except ValueError:
            return HelperAnswer(refusal="malformed").pack()
        return self._answer(query).pack()

    def _answer(self, query: HelperQuery) -> HelperAnswer:
        terms, seeds = query.terms, query.seeds
        names, identities = {c.name for c, _ in seeds}, {c.identity for c, _ in seeds}
        if not len(names) == len(identities) == len(seeds):
            return HelperAnswer(refusal="malformed")
        if len(seeds) < terms.minimum:
            return HelperAnswer(refusal="too_few")
        if not all(certificate.verify(self._enrolment_key) for certificate, _ in seeds):
            return HelperAnswer(refusal="not_enrolled")
        if not all(seed.verify(terms, c.name, c.identity) for c, seed in seeds):
            return HelperAnswer(refusal="bad_seed")
        try:
            masks = [open_mask(terms, c.name, seed, self._key) for c, seed in seeds]
        except ValueError:
            return HelperAnswer(refusal="bad_seed")
        devices = terms.statement("devices", sorted((c.name, seed.sealed) for c, seed in seeds))
        try:
            if not self._record.claim(terms.round, hashlib.sha256(devices).digest()):
                return HelperAnswer(refusal="answered")
        except OSError:
            return HelperAnswer(refusal="record")
        total = apply_masks(np.zeros(terms.dimension, np.uint64), masks)
        return HelperAnswer(total=total.astype("<u8", copy=False).tobytes())
