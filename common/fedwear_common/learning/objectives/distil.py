"""Distillation: a student predicts its teacher's embedding of the same view."""

from functools import lru_cache

import torch
from torch.nn import functional

from fedwear_common.learning.model import Model
from fedwear_common.learning.objectives.batch import Batch, Loss, spread
from fedwear_common.learning.spec import Snapshot
from fedwear_common.protocol.tasks import LossSpec


@lru_cache(maxsize=1)
def _teacher(snapshot: Snapshot | None, device: torch.device) -> Model:
    if snapshot is None:
        raise ValueError("distillation needs a teacher")
    return Model.restore(snapshot).requires_grad_(False).to(device)


def projection(model: Model, spec: LossSpec, widths: tuple[int, ...]) -> tuple[int, ...]:
    return (_teacher(spec.teacher, torch.device("cpu")).width,)


def loss(model: Model, batch: Batch, spec: LossSpec) -> Loss:
    view = batch.augment(model.scaled(batch.windows))
    teacher = _teacher(spec.teacher, view.device)
    target, projections = teacher.encoder(view), model.projection(model.encoder(view))
    if head := next(iter(teacher.heads.values()), None):  # In the units that its head works in.
        own = slice(teacher.width)
        target = (target - head.scaling.centre[own]) * head.scaling.scale[own]
    return Loss(functional.smooth_l1_loss(projections, target), spread(projections))
