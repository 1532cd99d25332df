"""What a key set's secrets are used for: a signed advert, agreed keys and sealed shares."""

import hashlib
import os
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache

from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedwear_common.errors import Refusal
from fedwear_common.protocol.secure_aggregation.notes import (
    KEY_BYTES,
    NONCE_BYTES,
    Advert,
    Invitation,
)
from fedwear_common.protocol.secure_aggregation.roster import MAX_COHORT, Roster

_PROTOCOL = b"fedwear secure sum 1\0"
_PROBE = X25519PrivateKey.from_private_bytes(bytes(KEY_BYTES))


def derive(secret: bytes, purpose: str, context: bytes = b"") -> bytes:
    """A key that says nothing about the secret, or about keys for other purposes and contexts."""
    info = _PROTOCOL + purpose.encode() + b"\0" + context
    return HKDF(SHA256(), KEY_BYTES, salt=None, info=info).derive(secret)


def agree(
    secret: bytes, public_keys: Mapping[str, bytes], purpose: str, context: bytes = b""
) -> dict[str, bytes]:
    """For each peer, the key that the peer derives from its own secret and our public key."""
    ours = X25519PrivateKey.from_private_bytes(secret)
    return {
        peer: derive(ours.exchange(X25519PublicKey.from_public_bytes(theirs)), purpose, context)
        for peer, theirs in public_keys.items()
    }


def public_key(secret: bytes) -> bytes:
    return X25519PrivateKey.from_private_bytes(secret).public_key().public_bytes_raw()


def seed_hash(seed: bytes) -> bytes:
    """Lets the server tell a rightly recovered seed from a wrong one."""
    return derive(seed, "seed hash")


def sign_advert(
    invitation: Invitation, subject: str, identity: bytes, keys: tuple[bytes, bytes, bytes]
) -> Advert:
    """Signs the channel key, mask key and seed hash, for this invitation and subject alone."""
    statement = _statement(_hash(invitation), subject, *keys)
    signature = Ed25519PrivateKey.from_private_bytes(identity).sign(statement)
    return Advert(channel_key=keys[0], mask_key=keys[1], seed_hash=keys[2], signature=signature)


def sound_adverts(
    invitation: Invitation, adverts: Mapping[str, Advert], roster: Roster
) -> dict[str, Advert]:
    """Those that answer this invitation, signed by their subject, with keys no other has."""
    invited = _hash(invitation)
    signed = {s: one for s, one in adverts.items() if _is_sound(invited, s, roster[s], one)}
    uses = Counter(key for one in signed.values() for key in (one.channel_key, one.mask_key))
    return {s: one for s, one in signed.items() if uses[one.channel_key] == uses[one.mask_key] == 1}


def seal(key: bytes, sender: str, shares: bytes) -> bytes:
    """Both directions use one key; naming the sender stops a box being sent back to it."""
    nonce = os.urandom(NONCE_BYTES)
    return nonce + AESGCM(key).encrypt(nonce, shares, sender.encode())


def unseal(key: bytes, sender: str, box: bytes) -> bytes:
    try:
        return AESGCM(key).decrypt(box[:NONCE_BYTES], box[NONCE_BYTES:], sender.encode())
    except InvalidTag:
        raise Refusal("protocol", f"the shares from {sender!r} do not open") from None


def _hash(invitation: Invitation) -> bytes:
    return hashlib.sha256(invitation.pack()).digest()


def _statement(invited: bytes, subject: str, *keys: bytes) -> bytes:
    """What an identity signs. Only the last part varies in length, so it reads one way."""
    return b"".join((_PROTOCOL, b"advert\0", invited, *keys, subject.encode()))


# Public inputs only. Simulated devices in one process would each repeat the same checks.
@lru_cache(maxsize=2 * MAX_COHORT)
def _is_sound(invited: bytes, subject: str, signer: bytes, advert: Advert) -> bool:
    statement = _statement(invited, subject, advert.channel_key, advert.mask_key, advert.seed_hash)
    try:
        Ed25519PublicKey.from_public_bytes(signer).verify(advert.signature, statement)
        for key in (advert.channel_key, advert.mask_key):
            _PROBE.exchange(X25519PublicKey.from_public_bytes(key))  # Raises on a small order.
    except (InvalidSignature, ValueError):
        return False
    return True
