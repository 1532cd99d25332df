"""Randomness that a guarantee may rest on: an operating-system key, expanded with AES-CTR."""

import os

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray
from scipy.special import ndtri


class Stream:
    def __init__(self, key: bytes | None = None) -> None:
        cipher = Cipher(algorithms.AES(key or os.urandom(32)), modes.CTR(bytes(16)))
        self._encryptor = cipher.encryptor()

    def words(self, count: int) -> NDArray[np.uint64]:
        return np.frombuffer(self._encryptor.update(bytes(8 * count)), "<u8")

    def coins(self, count: int, probability: float) -> NDArray[np.bool_]:
        """Independent, each true with at most `probability`."""
        return self.words(count) >> np.uint64(11) < int(probability * 2**53)

    def integers(self, count: int, below: int) -> NDArray[np.int64]:
        return (self.words(count) % np.uint64(below)).astype(np.int64)

    def normal(self, count: int) -> NDArray[np.float64]:
        signs = np.where(self.words(count) & np.uint64(1), 1, -1)
        return signs * ndtri(self._uniform(count) / 2)

    def _uniform(self, count: int) -> NDArray[np.float64]:
        """With all 53 bits of precision however small, so that tails are as exact as the middle."""
        high, low = self.words(2 * count).reshape(2, count)
        fraction = low * 2.0**-64
        if (tiny := high == 0).any():
            fraction[tiny] = self._uniform(int(tiny.sum()))
        return (high + fraction) * 2.0**-64
