"""Randomness that a guarantee may rest on: an operating-system key, expanded with AES-CTR."""

import os

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray
from scipy.special import ndtri

_MAGNITUDE = np.int64(2**63 - 1)


class RandomStream:
    """A stream of random values. Without a key, it takes a new one from the operating system."""

    def __init__(self, key: bytes | None = None) -> None:
        cipher = Cipher(algorithms.AES(key or os.urandom(32)), modes.CTR(bytes(16)))
        self._encryptor = cipher.encryptor()

    def words(self, count: int) -> NDArray[np.uint64]:
        """Returns the stream's next `count` little-endian words."""
        return np.frombuffer(self._encryptor.update(bytes(8 * count)), "<u8")

    def coins(self, count: int, probability: float) -> NDArray[np.bool_]:
        """Returns independent coins, each true with at most `probability`."""
        return self.words(count) >> np.uint64(11) < int(probability * 2**53)

    def integers(self, count: int, below: int) -> NDArray[np.int64]:
        """Returns independent integers from 0 to `below` - 1."""
        return (self.words(count) % np.uint64(below)).astype(np.int64)

    def normal(self, count: int) -> NDArray[np.float64]:
        """Returns standard normal values. A word's top bit is the sign, and the rest the tail."""
        words = self.words(count).view(np.int64)
        tails = self._uniform(words)
        tails *= 0.5
        return np.copysign(ndtri(tails, out=tails), words, out=tails)

    def _uniform(self, words: NDArray[np.int64]) -> NDArray[np.float64]:
        """Turns words into fractions with all 53 bits of precision, however small they are.

        A word with fewer significant bits than that is continued with the next of the stream.
        """
        values = (words & _MAGNITUDE).astype(np.float64)
        if len(short := np.flatnonzero(values < 2.0**53)):
            values[short] += self._uniform(self.words(len(short)).view(np.int64))
        values *= 2.0**-63
        return values
