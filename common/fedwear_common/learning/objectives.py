"""Objectives that need no label: a model and windows to a loss."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional

from fedwear_common.learning.model import Augment, Model, Snapshot
from fedwear_common.settings import ObjectiveName
from fedwear_common.tasks import Goal


@dataclass(frozen=True)
class Loss:
    """`spread` is how much a batch's representations differ: 0 means collapse, 1 is the most."""

    value: Tensor
    spread: float = 1.0


def _spread(projections: Tensor) -> float:
    unit = functional.normalize(projections.detach(), dim=1)
    return float(unit.var(0, correction=0).sum().sqrt())


def nt_xent(projections: Tensor, temperature: float) -> Tensor:
    """Chen et al. 2020. Rows i and i + n of (2n, width) are the two views of one window."""
    unit = functional.normalize(projections, dim=1)
    similarity = (unit @ unit.T / temperature).fill_diagonal_(-torch.inf)
    partner = torch.arange(len(unit), device=unit.device).roll(len(unit) // 2)
    return functional.cross_entropy(similarity, partner)


def simclr(model: Model, windows: Tensor, augment: Augment, goal: Goal) -> Loss:
    projections = model.projection(model.embed(windows.repeat(2, 1, 1), augment))
    return Loss(nt_xent(projections, goal.temperature), _spread(projections))


@lru_cache(maxsize=1)
def _teacher(snapshot: Snapshot, device: torch.device) -> Model:
    return snapshot.model().requires_grad_(False).to(device)


def distil(model: Model, windows: Tensor, augment: Augment, goal: Goal) -> Loss:
    """The student predicts its teacher's embedding of the same view."""
    if goal.teacher is None:
        raise ValueError("distillation needs a teacher")
    teacher, view = _teacher(goal.teacher, windows.device), augment(model.scaling(windows))
    target, projections = teacher.encoder(view), model.projection(model.encoder(view))
    if head := next(iter(teacher.heads.values()), None):  # In the units that its head works in.
        target = (target - head.scaling.centre[: teacher.width]) * head.scaling.scale[
            : teacher.width
        ]
    return Loss(functional.smooth_l1_loss(projections, target), _spread(projections))


OBJECTIVES: dict[ObjectiveName, Callable[[Model, Tensor, Augment, Goal], Loss]] = {
    "simclr": simclr,
    "distil": distil,
}
