"""What an objective is given, and what it gives back."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional

from fedwear_common.signals.views import Augmenter


@dataclass(frozen=True)
class Batch:
    """(windows, time, channels) in physical units. `neighbours` has, for each window, one from
    about the same time, which may be the window itself."""

    windows: Tensor
    neighbours: Tensor
    augment: Augmenter


@dataclass(frozen=True)
class Loss:
    """`spread` is how much a batch's representations differ: 0 means collapse, 1 is the most."""

    value: Tensor
    spread: float = 1.0


def spread(representations: Tensor) -> float:
    unit = functional.normalize(representations.detach(), dim=1)
    return float(unit.var(0, correction=0).sum().sqrt())
