"""Masks, and their expansion from a key to the length of a vector."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from fedwear_common.protocol.secure_aggregation.keys import agree, derive

Vector = NDArray[np.uint64]

_CHUNK = 16384  # Words at a time, so that the stream and the sum stay in the processor's cache.
_ZEROS = memoryview(bytes(8 * _CHUNK))


class Mask(NamedTuple):
    """A mask is the AES-256-CTR stream of a key, added or subtracted mod 2**64."""

    key: bytes
    added: bool


def self_mask(seed: bytes, digest: bytes, *, added: bool) -> Mask:
    """Returns the mask that still hides a late vector once its pair masks have been recovered."""
    return Mask(derive(seed, "self mask", digest), added)


def pair_masks(
    subject: str, mask_secret: bytes, mask_keys: Mapping[str, bytes], digest: bytes
) -> list[Mask]:
    """Returns a mask for each peer. It cancels the peer's own if both used the same digest."""
    keys = agree(mask_secret, mask_keys, "pair mask", digest)
    return [Mask(key, added=subject < peer) for peer, key in keys.items()]


def apply_masks(vector: Vector, masks: Iterable[Mask]) -> Vector:
    """Returns a masked copy of a vector of shape (dimension,)."""
    if vector.dtype != np.uint64 or vector.ndim != 1:
        raise TypeError("only a one-dimensional array of uint64 can be masked")
    masked = vector.copy()
    words = np.empty(_CHUNK + 2, "<u8")  # update_into may ask for one spare block.
    buffer = words.data.cast("B")
    chunks = [masked[start : start + _CHUNK] for start in range(0, len(masked), _CHUNK)]
    for key, added in masks:
        # A key makes one stream, so its counter can start at zero.
        stream = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
        operation = np.add if added else np.subtract
        for chunk in chunks:
            stream.update_into(_ZEROS[: chunk.nbytes], buffer)
            operation(chunk, words[: len(chunk)], out=chunk)
    return masked
