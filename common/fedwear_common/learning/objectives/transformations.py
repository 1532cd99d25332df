"""Transformation discrimination (Saeed et al. 2019): which view, if any, was a window given?"""

from dataclasses import replace

import numpy as np
import torch
from torch.nn import functional

from fedwear_common.learning.model import Model
from fedwear_common.learning.objectives.batch import Batch, Loss, spread
from fedwear_common.protocol.tasks import LossSpec


def projection(model: Model, spec: LossSpec, widths: tuple[int, ...]) -> tuple[int, ...]:
    return *widths[:1], len(spec.views.apply)


def loss(model: Model, batch: Batch, spec: LossSpec) -> Loss:
    """Each view has its own yes-or-no output. Each window draws one view, or none."""
    windows, augment, names = batch.windows, batch.augment, spec.views.apply
    drawn, embedded = np.sort(augment.rng.integers(len(names) + 1, size=len(windows))), []
    shuffled = windows[augment.rng.permutation(len(windows))]
    for index in np.unique(drawn):  # Apart, since some views change a window's length.
        view = replace(augment, views=spec.views.replace(apply=names[index : index + 1]))
        embedded.append(model.embed(shuffled[drawn == index], view))
    embedding = torch.cat(embedded)
    truth = torch.from_numpy(drawn[:, None] == np.arange(len(names))).to(embedding)
    value = functional.binary_cross_entropy_with_logits(model.projection(embedding), truth)
    return Loss(value * len(names), spread(embedding))
