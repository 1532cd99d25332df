"""Masked reconstruction (Haresamudram et al. 2020): fill in hidden spans of a window."""

from math import ceil

import numpy as np
import torch

from fedwear_common.learning.model import Model
from fedwear_common.learning.objectives.batch import Batch, Loss, spread
from fedwear_common.protocol.tasks import LossSpec

_SPAN = 8  # Samples that are hidden together. A lone one could be interpolated.
_PATCH = 16  # Samples that one step of the encoder restores: the longest stride.


def projection(model: Model, spec: LossSpec, widths: tuple[int, ...]) -> tuple[int, ...]:
    return *widths[:1], _PATCH * model.encoder.channels


def loss(model: Model, batch: Batch, spec: LossSpec) -> Loss:
    """Hides `views.mask` of the signals that the first convolution sees, and at least one span."""
    encoder = model.encoder
    signals = encoder.signals(batch.augment(model.scaled(batch.windows)))
    count, length, _ = signals.shape
    spans = ceil(length / _SPAN)
    ranks = batch.augment.rng.random((count, spans)).argsort(1)
    chosen = (ranks < max(1, round(spec.views.mask * spans))).repeat(_SPAN, 1)[:, :length]
    hidden = torch.from_numpy(chosen).to(signals)[..., None]

    steps = encoder.steps(signals * (1 - hidden), every=_PATCH)
    assert encoder.built_in
    trimmed = encoder.built_in.shortest // 2 - 1  # What unpadded convolutions take off each end.
    centres = trimmed + _PATCH * np.arange(steps.shape[1])
    at = (centres[:, None] + np.arange(_PATCH)).ravel()
    at = at[at < length]
    restored = model.projection(steps).view(count, -1, signals.shape[2])[:, : len(at)]
    errors = (restored - signals[:, at]).square()
    value = (errors.mean(2, keepdim=True) * hidden[:, at]).sum() / hidden[:, at].sum().clamp(min=1)
    return Loss(value, spread(steps.mean(1)))
