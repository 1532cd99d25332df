"""How each private release changes a head. All of it is post-processing, which costs nothing.

The constants were chosen on the mean over the benchmark's data sets. They depend on a `ratio` of
signal to noise, which is about 1 for 20 people and 6 classes at epsilon 8.
"""

from dataclasses import dataclass
from math import log, sqrt

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedwear_common.learning.components import MOTION_COMPONENTS, input_groups
from fedwear_common.learning.head_statistics import (
    REGRESSION_CLIP,
    SCATTER_CONSTANT,
    Released,
    bias_input,
    scatter_matrix,
)
from fedwear_common.learning.heads import ClassificationHead, Head
from fedwear_common.learning.model import Model
from fedwear_common.learning.public import Whitening
from fedwear_common.learning.trial import invented_windows

_FLATTENING = 0.4  # Components are divided by this power of their deviation; 1 would whiten them.
_USUAL_SIZE = 0.4  # Of a fixed feature that is not standardised.
# The length of each kind of feature in a window's components, without and with personal ones.
_LENGTHS = {"motion": 1.0, "body": 0.35}
_PERSONAL_LENGTHS = {"motion": 0.3, "body": 0.1, "personal": 1.0}


def is_off_centre(model: Model, target: str) -> bool:
    """Says whether much of a head's inputs has a mean that nothing public gives."""
    groups = set(input_groups(model.fixed[target].columns, model.width))
    unknown = "body" in groups and "personal" not in groups
    return unknown or not isinstance(model.heads[target], ClassificationHead)


def start(model: Model, target: str, public: Whitening | None, ratio: float | None) -> None:
    """Gives a head its components: the fewer, the more noise there will be.

    Args:
        public: The components of public recordings, if the model has the public encoder's inputs.
    """
    head, columns = model.heads[target], model.fixed[target].columns
    assert head.components is not None
    matrix = head.components.matrix.zero_()
    if not isinstance(head, ClassificationHead):
        matrix[model.width :] = torch.eye(len(columns)) / (_USUAL_SIZE * sqrt(len(columns)))
        return
    groups = input_groups(columns, model.width)
    lengths = _PERSONAL_LENGTHS if "personal" in groups else _LENGTHS
    whole = sqrt(sum(lengths[group] ** 2 for group in set(groups)))
    if motion := [row for row, group in enumerate(groups) if group == "motion"]:
        public = public or _random_components(model, target, motion)
        kept = MOTION_COMPONENTS if ratio is None else max(round(38 * sqrt(ratio)), 8)
        deviations = public.deviations[:kept]
        factors = deviations**-_FLATTENING
        factors *= lengths["motion"] / whole / (factors * deviations).norm()
        head.scaling.centre[motion] = public.mean
        matrix[motion, : len(factors)] = public.components[:, :kept] * factors
    others = (row for row, group in enumerate(groups) if group != "motion")
    for column, row in enumerate(others, MOTION_COMPONENTS * bool(motion)):
        size = sqrt(groups.count(groups[row])) * (1 if groups[row] == "personal" else _USUAL_SIZE)
        matrix[row, column] = lengths[groups[row]] / whole / size


def _random_components(model: Model, target: str, rows: list[int]) -> Whitening:
    """Stands in for public components, with random ones on the scale of invented windows."""
    contract = model.spec.contract
    windows = [
        invented_windows(contract, contract.target(target).window, seed) for seed in range(8)
    ]
    inputs = model.inputs(target, torch.cat(windows))[:, rows].nan_to_num()
    generator, count = torch.Generator().manual_seed(0), min(len(rows), MOTION_COMPONENTS)
    axes = torch.linalg.qr(torch.randn(len(rows), count, generator=generator)).Q
    for block in slice(model.width), slice(model.width, None):  # Real windows differ twice as much.
        axes[block] /= (
            2 * (inputs[:, block] - inputs[:, block].mean(0)).square().mean().sqrt() + 1e-6
        )
    return Whitening(inputs.mean(0), axes, torch.ones(count))


def _in_use(head: Head) -> Tensor:
    assert head.components is not None
    return head.components.matrix.any(0)


def centre(head: Head, mean: Released) -> None:
    """Moves the components' origin to their mean, as far as that stands out from its noise."""
    assert head.components is not None
    used = _in_use(head)
    usual = 0.5 / int(used.sum())
    head.components.offset += mean.statistic * used * usual / (usual + mean.noise**2)


def whiten(head: Head, mean: Released) -> None:
    """Centres the components, and evens out their spread as far as the noise allows."""
    assert head.components is not None
    used = functional.pad(_in_use(head), (0, 1), value=True)
    moments = scatter_matrix(mean.statistic, len(used))[used][:, used].double()
    weight = moments[-1, -1].clamp(min=0.02 + 3 * mean.noise)
    first = moments[-1, :-1] / weight
    variances, axes = torch.linalg.eigh(moments[:-1, :-1] / weight - first.outer(first))
    variances = variances.clamp(min=0)
    # The eigenvalues of the noise alone reach this far.
    floor = sqrt(2 * len(first)) * mean.noise / weight + variances.mean() / 4
    factors = (variances + floor) ** -(0.4 if isinstance(head, ClassificationHead) else 0.5)
    factors /= SCATTER_CONSTANT * (factors * (variances + floor / 4).sqrt()).norm()
    spread = torch.eye(len(used) - 1)[used[:-1]]
    matrix = spread.T @ (axes * factors @ axes.T).float() @ spread
    head.components.then(SCATTER_CONSTANT * first.float() @ spread, matrix)


@dataclass(frozen=True)
class StepContext:
    """Where a gradient step stands: how many came before it, and how many releases are left."""

    step: int
    left: int
    ratio: float
    by_segment: bool

    @property
    def progress(self) -> float:
        """From 0 at the step after the class means to 1 at the last."""
        return (self.step - 1) / max(1, self.step - 1 + self.left)


def descend(head: Head, mean: Released, velocity: Tensor, place: StepContext) -> None:
    """Takes one step with momentum, and updates the `velocity` in place."""
    [layer] = head.layers
    assert isinstance(layer, nn.Linear)
    used = functional.pad(_in_use(head), (0, 1), value=True)
    gradient, velocity = (
        mean.statistic.view(head.outputs, -1) * used,
        velocity.view(head.outputs, -1),
    )
    if isinstance(head, ClassificationHead):
        gradient = gradient - gradient.mean(0)  # Their true sum is zero, so this is noise.
        sharpness, rate, momentum = _classifier_schedule(place, head.outputs)
        if place.step == 0:
            # At zero weights, a class's gradient points away from its mean.
            layer.weight.copy_(-sharpness * functional.normalize(gradient[:, :-1], dim=1))
            return
    else:
        rate, momentum = _regression_schedule(place, int(used.sum()))
    velocity.mul_(momentum).add_(gradient)
    layer.weight.sub_(rate * velocity[:, :-1])
    layer.bias.sub_(rate * velocity[:, -1] * bias_input(head))
    if isinstance(head, ClassificationHead) and not (place.left or place.by_segment):
        for weight in layer.parameters():
            weight.mul_(_confidence(place.ratio, head.outputs))


def _confidence(ratio: float, classes: int) -> float:
    """Returns the factor that calibrates a subject-level head, whose logits train soft."""
    return min(0.55 + 3.3 * ratio / sqrt(classes), max(1.7 / max(ratio, 1) ** 0.17, 1.15))


def _classifier_schedule(place: StepContext, classes: int) -> tuple[float, float, float]:
    """Returns the length of a class's first weights, the learning rate and the momentum."""
    if place.by_segment:
        steady = min(place.ratio / 4, 1) ** 0.5
        return 15 * steady, 6.5 * steady * classes * 0.84**place.progress, 0.7 * steady
    ratio = min(max(place.ratio, 0.1), 20)
    sharpness = 3.6 * ratio ** (0.08 if ratio < 1 else 0.26)
    rate = 0.28 * sharpness * ratio**0.126 * sqrt(classes) * 0.67**place.progress
    return sharpness, rate, 0.22 + 0.15 * max(log(ratio), 0)


def _regression_schedule(place: StepContext, components: int) -> tuple[float, float]:
    """Returns the learning rate and the momentum. The components' variances add up to about 1."""
    rate = REGRESSION_CLIP * min(sqrt(components), 3.5) * min(place.ratio, 1) ** 0.5
    return rate * 0.6**place.progress, 0.6
