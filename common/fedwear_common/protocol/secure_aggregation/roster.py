"""Identities, their signatures, and the cohorts that may take part in a sum."""

import os
from collections.abc import Mapping, Sequence
from functools import lru_cache

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from fedwear_common.errors import Refusal

MIN_COHORT = 3
MAX_COHORT = 256

Roster = Mapping[str, bytes]
"""Maps a subject to its raw Ed25519 public key. It may be lazy and huge, so never iterate it."""

_private_key = lru_cache(maxsize=2 * MAX_COHORT)(Ed25519PrivateKey.from_private_bytes)


def threshold(cohort_size: int) -> int:
    """Returns the least number above two thirds of the cohort."""
    return 2 * cohort_size // 3 + 1


def quorum(cohort_size: int, colluders: int) -> int:
    """Returns the least threshold at which no second survivor list can be signed.

    Any two sets of this size share more devices than collude, and an honest device signs once.
    """
    return max(threshold(cohort_size), (cohort_size + colluders) // 2 + 1)


def new_identity() -> bytes:
    """Returns a raw Ed25519 private key."""
    return os.urandom(32)


def public_identity(identity: bytes) -> bytes:
    """Returns the raw public key of a raw Ed25519 private key."""
    return _private_key(identity).public_key().public_bytes_raw()


def sign(identity: bytes, statement: bytes) -> bytes:
    """Returns the Ed25519 signature of the statement under a raw private key."""
    return _private_key(identity).sign(statement)


# The inputs are public, and simulated devices in one process would each repeat the same checks.
@lru_cache(maxsize=2**14)
def is_signed(signer: bytes, statement: bytes, signature: bytes) -> bool:
    """Returns whether the signature is that of the statement under a raw public key."""
    try:
        Ed25519PublicKey.from_public_bytes(signer).verify(signature, statement)
    except (InvalidSignature, ValueError):
        return False
    return True


def check_cohort(cohort: Sequence[str], roster: Roster) -> None:
    """Refuses anything but an allowed number of distinct, enrolled subjects."""
    if len(cohort) > MAX_COHORT or len(set(cohort)) < len(cohort):
        raise Refusal("protocol", f"a cohort has at most {MAX_COHORT} subjects, each named once")
    if len(cohort) < MIN_COHORT:
        raise Refusal("small_cohort", f"a cohort has at least {MIN_COHORT} subjects")
    for subject in cohort:
        if subject not in roster:
            raise Refusal("unknown_peer", f"{subject!r} is not on the roster")
