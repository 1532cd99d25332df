"""SimCLR (Chen et al. 2020): views of a window and of its neighbour agree, and others differ."""

import torch
from torch import Tensor
from torch.nn import functional

from fedwear_common.learning.model import Model
from fedwear_common.learning.objectives.batch import Batch, Loss, spread
from fedwear_common.protocol.tasks import LossSpec


def nt_xent(projections: Tensor, temperature: float) -> Tensor:
    """Rows i and i + n of (2n, width) are the two views of one window."""
    unit = functional.normalize(projections, dim=1)
    similarity = (unit @ unit.T / temperature).fill_diagonal_(-torch.inf)
    partner = torch.arange(len(unit), device=unit.device).roll(len(unit) // 2)
    return functional.cross_entropy(similarity, partner)


def loss(model: Model, batch: Batch, spec: LossSpec) -> Loss:
    pairs = torch.cat([batch.windows, batch.neighbours])
    projections = model.projection(model.embed(pairs, batch.augment))
    return Loss(nt_xent(projections, spec.temperature), spread(projections))
