"""Self-supervised objectives. Each gives a loss for a model and a batch of windows."""

from collections.abc import Callable
from dataclasses import dataclass

from fedwear_common.learning.model import Model
from fedwear_common.learning.objectives import distil, masked, simclr, transformations
from fedwear_common.learning.objectives.batch import Batch, Loss
from fedwear_common.plugins import Registry
from fedwear_common.protocol.tasks import LossSpec

Widths = tuple[int, ...]


@dataclass(frozen=True)
class Objective:
    """A loss that needs no label. An entry point names one, or just its `loss` function.

    Attributes:
        projection: Gives the widths of the layers that sit on the embedding during pretraining,
            from those of the setting `model.projection`.
    """

    loss: Callable[[Model, Batch, LossSpec], Loss]
    projection: Callable[[Model, LossSpec, Widths], Widths] = lambda model, spec, widths: widths


_BUILT_IN = {
    "simclr": Objective(simclr.loss),
    "transformations": Objective(transformations.loss, transformations.projection),
    "masked": Objective(masked.loss, masked.projection),
    "distil": Objective(distil.loss, distil.projection),
}
OBJECTIVES: Registry[Objective] = Registry(
    "objectives",
    _BUILT_IN,
    lambda entry: entry if isinstance(entry, Objective) else Objective(entry),
)
