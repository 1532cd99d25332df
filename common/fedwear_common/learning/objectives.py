"""Self-supervised objectives: a model and unlabelled windows to a loss."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from fedwear_common.learning.model import Augment, Model
from fedwear_common.settings import ObjectiveName


@dataclass(frozen=True)
class Loss:
    """`spread` is how much a batch's representations differ: 0 means collapse, 1 is the most."""

    value: Tensor
    spread: float = 1.0


def nt_xent(projections: Tensor, temperature: float) -> Tensor:
    """Chen et al. 2020. Rows i and i + n of (2n, width) are the two views of one window."""
    unit = functional.normalize(projections, dim=1)
    similarity = (unit @ unit.T / temperature).fill_diagonal_(-torch.inf)
    partner = torch.arange(len(unit), device=unit.device).roll(len(unit) // 2)
    return functional.cross_entropy(similarity, partner)


def simclr(model: Model, windows: Tensor, augment: Augment, temperature: float) -> Loss:
    projections = model.projection(model.embed(windows.repeat(2, 1, 1), augment))
    unit = functional.normalize(projections.detach(), dim=1)
    return Loss(nt_xent(projections, temperature), float(unit.var(0, correction=0).sum().sqrt()))


OBJECTIVES: dict[ObjectiveName, Callable[[Model, Tensor, Augment, float], Loss]] = {
    "simclr": simclr,
}
