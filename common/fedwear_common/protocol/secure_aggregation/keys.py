"""Key derivation, adverts, sealed shares, and the statements that devices sign."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache

import msgpack
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedwear_common.errors import Refusal
from fedwear_common.protocol.secure_aggregation.notes import (
    KEY_BYTES,
    NONCE_BYTES,
    Advert,
    KeyRequest,
)
from fedwear_common.protocol.secure_aggregation.roster import MAX_COHORT, Roster, is_signed, sign

_PROTOCOL = "fedwear secure sum 2"
_PROBE = X25519PrivateKey.from_private_bytes(bytes(KEY_BYTES))
_SHA256 = SHA256()

# Simulated devices in one process would each load and check the same public keys.
_peer_key = lru_cache(maxsize=4 * MAX_COHORT)(X25519PublicKey.from_public_bytes)


def statement(purpose: str, *parts: object) -> bytes:
    """Returns the bytes that are signed, hashed or bound to a key for one purpose.

    They are a MessagePack array, so no two lists of parts give the same bytes.
    """
    packed: bytes = msgpack.packb([_PROTOCOL, purpose, *parts])
    return packed


def derive(secret: bytes, purpose: str, context: bytes = b"") -> bytes:
    """Derives a key that says nothing about the secret, or about keys for other purposes."""
    return _expand(secret, statement(purpose, context))


def agree(
    secret: bytes, public_keys: Mapping[str, bytes], purpose: str, context: bytes
) -> dict[str, bytes]:
    """Returns, for each peer, the key that the peer derives from its secret and our public key."""
    ours, info = X25519PrivateKey.from_private_bytes(secret), statement(purpose, context)
    return {
        peer: _expand(ours.exchange(_peer_key(theirs)), info)
        for peer, theirs in public_keys.items()
    }


def public_key(secret: bytes) -> bytes:
    """Returns the raw X25519 public key of a raw private key."""
    return X25519PrivateKey.from_private_bytes(secret).public_key().public_bytes_raw()


def seed_hash(seed: bytes) -> bytes:
    """Returns the value by which the server tells a rightly recovered seed from a wrong one."""
    return derive(seed, "seed hash")


def sign_advert(
    request: KeyRequest, subject: str, identity: bytes, keys: tuple[bytes, bytes, bytes]
) -> Advert:
    """Signs the channel key, mask key and seed hash, for this request and subject alone."""
    signature = sign(identity, statement("advert", _request_hash(request), subject, *keys))
    return Advert(channel_key=keys[0], mask_key=keys[1], seed_hash=keys[2], signature=signature)


def sound_adverts(
    request: KeyRequest, adverts: Mapping[str, Advert], roster: Roster
) -> dict[str, Advert]:
    """Returns the adverts that their subjects signed for this request, with keys no other has."""
    asked = _request_hash(request)
    signed = {
        subject: advert
        for subject, advert in adverts.items()
        if _is_sound(asked, subject, roster[subject], advert.signature, *_keys(advert))
    }
    uses = Counter(key for one in signed.values() for key in (one.channel_key, one.mask_key))
    return {s: one for s, one in signed.items() if uses[one.channel_key] == uses[one.mask_key] == 1}


def adverts_hash(request: KeyRequest, adverts: Mapping[str, Advert]) -> bytes:
    """Returns the hash that names one run of the protocol.

    It covers each device's own fresh keys, so the server cannot make two runs share it.
    """
    listed = [[subject, *_keys(adverts[subject])] for subject in sorted(adverts)]
    return _hash("adverts", _request_hash(request), listed)


def survivors_statement(adverts: bytes, digest: bytes, survivors: Iterable[str]) -> bytes:
    """Returns what a device signs before unmasking, given the adverts' and instruction's hashes."""
    return _hash("survivors", adverts, digest, sorted(survivors))


def seal(key: bytes, sender: str, shares: bytes) -> bytes:
    """Encrypts shares. Both directions use one key, so the box is bound to its sender's name."""
    nonce = os.urandom(NONCE_BYTES)
    return nonce + AESGCM(key).encrypt(nonce, shares, sender.encode())


def unseal(key: bytes, sender: str, box: bytes) -> bytes:
    """Returns the shares in a box, or refuses if this sender did not seal it under this key."""
    try:
        return AESGCM(key).decrypt(box[:NONCE_BYTES], box[NONCE_BYTES:], sender.encode())
    except InvalidTag:
        raise Refusal("protocol", f"the shares from {sender!r} do not open") from None


def _expand(secret: bytes, info: bytes) -> bytes:
    return HKDF(_SHA256, KEY_BYTES, salt=None, info=info).derive(secret)


def _hash(purpose: str, *parts: object) -> bytes:
    return hashlib.sha256(statement(purpose, *parts)).digest()


def _request_hash(request: KeyRequest) -> bytes:
    return _hash("key request", request.nonce, request.cohort, request.threshold)


def _keys(advert: Advert) -> tuple[bytes, bytes, bytes]:
    return advert.channel_key, advert.mask_key, advert.seed_hash


@lru_cache(maxsize=2 * MAX_COHORT)
def _is_sound(asked: bytes, subject: str, signer: bytes, signature: bytes, *keys: bytes) -> bool:
    try:
        for key in keys[:2]:
            _PROBE.exchange(_peer_key(key))  # Raises on a point of small order.
    except ValueError:
        return False
    return is_signed(signer, statement("advert", asked, subject, *keys), signature)
