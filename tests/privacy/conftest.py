import numpy as np
import pytest
import torch

from fedwear_common.privacy.randomness import RandomStream


@pytest.fixture(autouse=True)
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def same_coins(monkeypatch):
    """Every answer draws the same noise, sample, groups and views, so that these cancel."""
    start, generator = RandomStream.__init__, np.random.default_rng
    monkeypatch.setattr(
        RandomStream, "__init__", lambda self, key=None: start(self, key or bytes(32))
    )
    monkeypatch.setattr(np.random, "default_rng", lambda seed=0: generator(seed))
