import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from fedwear_common.protocol.secure_aggregation.masks import Mask, apply_masks


@pytest.mark.parametrize("length", [0, 1, 16_384, 16_385, 100_000])
def test_masks_are_whole_aes_streams_and_the_input_is_left_alone(length):
    def stream(key):
        cipher = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
        return np.frombuffer(cipher.update(bytes(8 * length)), "<u8")

    vector = np.arange(2 * length, dtype=np.uint64)[::2]
    masked = apply_masks(vector, [Mask(b"a" * 32, True), Mask(b"b" * 32, False)])
    assert np.array_equal(masked, vector + stream(b"a" * 32) - stream(b"b" * 32))
    assert np.array_equal(vector, np.arange(0, 2 * length, 2))


@pytest.mark.parametrize(
    "vector", [np.zeros(3), np.zeros(3, np.int64), np.zeros((2, 2), np.uint64)]
)
def test_only_flat_uint64_is_masked(vector):
    with pytest.raises(TypeError):
        apply_masks(vector, [])
