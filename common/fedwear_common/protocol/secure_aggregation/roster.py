"""Who may take part: identities, cohorts and the threshold."""

import os
from collections.abc import Mapping, Sequence

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fedwear_common.errors import Refusal

MIN_COHORT = 3
MAX_COHORT = 256

Roster = Mapping[str, bytes]
"""Subject to raw Ed25519 public key. It may be lazy and huge: look subjects up, never iterate."""


def threshold(cohort_size: int) -> int:
    """The least number above two thirds of the cohort."""
    return 2 * cohort_size // 3 + 1


def new_identity() -> bytes:
    """A raw Ed25519 private key."""
    return os.urandom(32)


def public_identity(identity: bytes) -> bytes:
    return Ed25519PrivateKey.from_private_bytes(identity).public_key().public_bytes_raw()


def check_cohort(cohort: Sequence[str], roster: Roster) -> None:
    """Refuses anything but an allowed number of distinct, enrolled subjects."""
    if len(cohort) > MAX_COHORT or len(set(cohort)) < len(cohort):
        raise Refusal("protocol", f"a cohort has at most {MAX_COHORT} subjects, each named once")
    if len(cohort) < MIN_COHORT:
        raise Refusal("small_cohort", f"a cohort has at least {MIN_COHORT} subjects")
    for subject in cohort:
        if subject not in roster:
            raise Refusal("unknown_peer", f"{subject!r} is not on the roster")
