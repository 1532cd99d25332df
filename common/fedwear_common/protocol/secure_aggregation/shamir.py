"""Shamir's secret sharing, of each 16-bit word of a secret with its own polynomial.

Holder i, counting from 0, gets the polynomials' values at i + 1. Any `needed` shares give the
secret, and fewer are independent of it, however small the field is.
"""

import os
from collections.abc import Mapping
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

PRIME = 65521  # The largest below 2**16, so a share is as long as its secret.
_WORD = np.dtype("<u2")


def random_secret(size: int) -> bytes:
    """Returns `size` bytes whose words are uniform in the field: 32 bytes hold 255.99 bits."""
    secret = b""
    while len(secret) < size:
        words = np.frombuffer(os.urandom(size - len(secret)), _WORD)
        secret += words[words < PRIME].tobytes()  # Reducing instead would favour small words.
    return secret


def split(secret: bytes, holders: int, needed: int) -> list[bytes]:
    """Returns one share for each holder, of a secret that came from `random_secret`."""
    coefficients = np.frombuffer(secret + random_secret(len(secret) * (needed - 1)), _WORD)
    values = _powers(holders, needed) @ coefficients.reshape(needed, -1) % PRIME
    return [share.tobytes() for share in values.astype(_WORD)]


def combine(shares: Mapping[int, bytes]) -> bytes:
    """Returns the secret behind these holders' shares. Joined shares give joined secrets."""
    points = np.array(list(shares), np.int64) + 1
    numerators, denominators = np.ones((2, len(points)), np.int64)
    for point in points:
        others = points != point
        numerators[others] = numerators[others] * point % PRIME
        denominators[others] = denominators[others] * (point - points[others]) % PRIME
    lagrange = numerators * [pow(int(value), -1, PRIME) for value in denominators] % PRIME
    values = np.frombuffer(b"".join(shares.values()), _WORD).reshape(len(points), -1)
    secret: bytes = (lagrange @ values % PRIME).astype(_WORD).tobytes()
    return secret


@lru_cache(maxsize=8)
def _powers(holders: int, needed: int) -> NDArray[np.int64]:
    """Returns the Vandermonde matrix, of shape (holders, needed)."""
    powers = np.ones((holders, needed), np.int64)
    for degree in range(1, needed):
        powers[:, degree] = powers[:, degree - 1] * np.arange(1, holders + 1) % PRIME
    return powers
