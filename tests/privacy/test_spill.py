"""A simulated device whose features are on disk answers as one that holds them in memory."""

import shutil
from collections import namedtuple

import numpy as np
import pytest

from fedwear_client.backends.pytorch.backend import TorchBackend
from fedwear_client.backends.pytorch.spill import Spill
from privacy import rig
from privacy.rig import alike, asking, recorded


def vectors(backend, instruction):
    return np.concatenate([np.concatenate(blocks, 1) for blocks in backend.compute(instruction)])


@pytest.mark.parametrize("room", [True, False])
@pytest.mark.parametrize("unit", ["subject", "segment"])
def test_spilled_features_give_the_same_vectors_without_loading_again(
    tmp_path, monkeypatch, unit, room
):
    monkeypatch.setenv("FEDWEAR_CACHE", str(tmp_path))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(room * 2**40))
    spill, loads, instruction = Spill(), [], asking(unit=unit)
    sources = [recorded(alike(5 + seed, seed) * (1 + seed)) for seed in range(2)]
    spilled = [
        TorchBackend("a", lambda how, own=own: loads.append(how) or own(how), b"", spill)
        for own in sources
    ]
    for _ in range(3):
        for backend, load in zip(spilled, sources, strict=True):
            expected = vectors(TorchBackend("a", load, b""), instruction)
            assert expected.any() and np.array_equal(vectors(backend, instruction), expected)
    assert len(loads) == (2 if room else 6)
    assert not any(tmp_path.iterdir())
    # Training the encoder needs the signal itself, which is loaded again.
    assert vectors(spilled[0], asking(rig.FINETUNE, unit)).any()
