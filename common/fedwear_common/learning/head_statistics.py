"""What one unit contributes to each release of the private heads, and how the sum is read.

A vector has a block for each target. A block starts with 1 if the unit has a label of that target,
and goes on with the statistic. Both lie in the unit ball, and are weighted so that the whole vector
does too. The device's exit clips it all the same, so the guarantee does not rest on this module.
"""

from dataclasses import dataclass
from math import sqrt

import torch
from torch import Tensor
from torch.nn import functional

from fedwear_common.learning.heads import ClassificationHead, Head
from fedwear_common.learning.model import Model
from fedwear_common.learning.ridge import unpack_gram
from fedwear_common.protocol.tasks import HeadStatistic

SCATTER_CONSTANT = 0.6
"""It is appended to the components, so that their second moments also hold their mean."""
REGRESSION_CLIP = 0.5
# A subject's gradient is always brought to full length, so no budget goes to an unused bound. A
# segment that is classified well counts for less.
_SUBJECT_CLIP, _SEGMENT_CLIP = 1e-4, 0.26


@dataclass(frozen=True)
class UnitWindows:
    """The windows of some units for one target. A subject has many, and a segment is one.

    Attributes:
        inputs: What the head takes, (units, windows, width).
        labels: (units, windows).
        labelled: 1 where a window has a label and 0 elsewhere, (units, windows).
    """

    inputs: Tensor
    labels: Tensor
    labelled: Tensor


def bias_input(head: Head) -> float:
    """Returns the constant that stands beside the components, which sets how fast a bias learns."""
    return 0.15 if isinstance(head, ClassificationHead) else 0.5


def statistic_size(task: HeadStatistic, head: Head) -> int:
    if task.of == "count":
        return 0
    if head.components is None:
        raise ValueError("the head has no components")
    side = len(head.components.offset) + 1
    sizes = {"centre": side - 1, "scatter": side * (side + 1) // 2, "gradient": head.outputs * side}
    return sizes[task.of]


def block(
    task: HeadStatistic, model: Model, target: str, own: UnitWindows, *, by_segment: bool
) -> Tensor:
    """Returns each unit's block for one target, (units, 1 + the statistic's size)."""
    head = model.heads[target]
    usable = own.labelled.amax(1, keepdim=True)
    statistic = usable[:, :0]
    if task.of == "gradient":
        statistic = _gradient(head, own, _SEGMENT_CLIP if by_segment else _SUBJECT_CLIP)
    elif task.of != "count":
        assert head.components is not None
        components = head.components(head.scaling(own.inputs))
        statistic = _within(components.mean(1), 1) if task.of == "centre" else _scatter(components)
    counted, rest = _weights(task, model)
    return torch.cat([counted * usable, rest * statistic], 1)


@dataclass(frozen=True)
class Released:
    """One target's part of a sum, with the standard deviation of the noise in each value."""

    usable: float
    usable_noise: float
    statistic: Tensor
    noise: float


def read_sum(task: HeadStatistic, model: Model, total: Tensor, noise: float) -> dict[str, Released]:
    """Splits a sum by target, and takes the weights off."""
    counted, rest = (weight or 1e-12 for weight in _weights(task, model))
    blocks = total.float().split([1 + statistic_size(task, h) for h in model.heads.values()])
    return {
        name: Released(float(own[0]) / counted, noise / counted, own[1:] / rest, noise / rest)
        for name, own in zip(model.heads, blocks, strict=True)
    }


def scatter_matrix(packed: Tensor, side: int) -> Tensor:
    matrix = unpack_gram(packed, side)
    return (matrix / sqrt(2)).diagonal_scatter(matrix.diagonal())


def _weights(task: HeadStatistic, model: Model) -> tuple[float, float]:
    share = 1.0 if task.of == "count" else task.count_share
    return sqrt(share / len(model.heads)), sqrt((1 - share) / len(model.heads))


def _within(vectors: Tensor, clip: float) -> Tensor:
    """Clips each row to `clip`, and divides it by that."""
    return functional.normalize(vectors, dim=1, eps=clip)


def _scatter(components: Tensor) -> Tensor:
    """Returns the upper triangle of the second moments, at the length of the whole matrix."""
    rows = functional.normalize(functional.pad(components, (0, 1), value=SCATTER_CONSTANT), dim=2)
    first, second = torch.triu_indices(rows.shape[2], rows.shape[2], device=rows.device)
    upper = (rows.mT @ rows)[:, first, second] * torch.where(first == second, 1, sqrt(2))
    return _within(upper, _SUBJECT_CLIP)


def _gradient(head: Head, own: UnitWindows, clip: float) -> Tensor:
    """Returns the gradient of each unit's loss in the weights of a linear head, the bias last."""
    components, weights = head.reduced(own.inputs), own.labelled[..., None]
    outputs = head.layers(components)
    wanted = head.encode(own.labels.flatten()).view_as(outputs)
    if isinstance(head, ClassificationHead):
        # A person's rare classes count for more than their share of the windows.
        windows = (wanted * weights).sum(1, keepdim=True).clamp(min=1)
        errors = (outputs.softmax(2) - wanted) * weights * (wanted / windows.sqrt()).sum(2, True)
    else:
        errors = (outputs - wanted) * weights / weights.sum(1, keepdim=True).clamp(min=1)
        clip = REGRESSION_CLIP
    rows = functional.pad(components, (0, 1), value=bias_input(head))
    return _within((errors.mT @ rows).flatten(1), clip)
