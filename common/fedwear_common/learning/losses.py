"""Readying a model for the loss that a `LossSpec` names."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import nn

from fedwear_common.learning.model import Model
from fedwear_common.protocol.tasks import LossSpec
from fedwear_common.signals.views import Augmenter


def augmenter(loss: LossSpec, model: Model, rng: np.random.Generator) -> Augmenter:
    return Augmenter(loss.views, model.spec.encoder_sensors, rng)


@contextmanager
def training(
    loss: LossSpec, model: Model, rng: np.random.Generator, *, mixed: bool = False
) -> Iterator[list[nn.Parameter]]:
    """Unfreezes and yields the loss's weights, and seeds dropout without disturbing the caller.

    With `mixed`, built-in convolutions use bfloat16 on a processor that has instructions for it.
    """
    weights = model.trainable(loss)
    model.requires_grad_(False).train(loss.encoder)
    for weight in weights:
        weight.requires_grad_()
    half = mixed and weights[0].is_cpu and torch.cpu.get_capabilities().get("avx512_bf16")
    model.encoder.precision = torch.bfloat16 if half else torch.float32
    with torch.random.fork_rng(), torch.enable_grad():
        # `torch.manual_seed` spends half a millisecond on accelerators that are not there.
        seed = torch.default_generator.manual_seed if weights[0].is_cpu else torch.manual_seed
        seed(int(rng.integers(2**63)))
        try:
            yield weights
        finally:
            model.eval().zero_grad()
            model.encoder.precision = torch.float32
