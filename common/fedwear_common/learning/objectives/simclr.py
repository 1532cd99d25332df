"""SimCLR (Chen et al. 2020): two views of a window agree, and differ from other windows' views."""

import torch
from torch import Tensor
from torch.nn import functional

from fedwear_common.learning.model import Model
from fedwear_common.learning.objectives.loss import Loss, spread
from fedwear_common.signals.views import Augmenter
from fedwear_common.tasks import Goal


def nt_xent(projections: Tensor, temperature: float) -> Tensor:
    """Rows i and i + n of (2n, width) are the two views of one window."""
    unit = functional.normalize(projections, dim=1)
    similarity = (unit @ unit.T / temperature).fill_diagonal_(-torch.inf)
    partner = torch.arange(len(unit), device=unit.device).roll(len(unit) // 2)
    return functional.cross_entropy(similarity, partner)


def loss(model: Model, windows: Tensor, augment: Augmenter, goal: Goal) -> Loss:
    projections = model.projection(model.embed(windows.repeat(2, 1, 1), augment))
    return Loss(nt_xent(projections, goal.temperature), spread(projections))
