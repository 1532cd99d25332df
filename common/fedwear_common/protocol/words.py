"""Vectors as they travel: the low bytes of each 64-bit word, little-endian.

Sums and masks modulo 2**64 are also sums and masks modulo any smaller power of two, so a vector
whose range is known loses nothing without its high bytes.
"""

import numpy as np
from numpy.typing import NDArray

FULL_WORD = 8


def pack_words(vector: NDArray[np.uint64], word_bytes: int) -> bytes:
    """Returns `word_bytes` bytes for each value of a vector of shape (dimension,)."""
    octets = np.ascontiguousarray(vector, "<u8").view(np.uint8).reshape(-1, FULL_WORD)
    return octets[:, :word_bytes].tobytes()


def unpack_words(packed: bytes, word_bytes: int) -> NDArray[np.uint64]:
    """Returns a new vector of the packed values, whose high bytes are zero."""
    octets = np.zeros((len(packed) // word_bytes, FULL_WORD), np.uint8)
    octets[:, :word_bytes] = np.frombuffer(packed, np.uint8).reshape(-1, word_bytes)
    return octets.view("<u8")[:, 0]


def signed(vector: NDArray[np.uint64], word_bytes: int) -> NDArray[np.int64]:
    """Reads the low bytes of each word as two's complement, whatever its high bytes hold."""
    spare = 8 * (FULL_WORD - word_bytes)
    return (vector << np.uint64(spare)).view(np.int64) >> spare
