"""The few directions of its inputs that a private head learns on.

Each weight of a private head brings its own noise, so it cannot afford hundreds of inputs. Which
directions to keep is decided from public recordings, which costs no budget.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from fedwear_common.signals.features import FeatureColumn
from fedwear_common.targets.kinds import Target

MOTION_COMPONENTS = 192


class Components(nn.Module):
    """Maps scaled inputs, (windows, inputs), to (windows, count), whose length is about 1."""

    matrix: Tensor
    offset: Tensor

    def __init__(self, inputs: int, count: int) -> None:
        super().__init__()
        self.matrix = nn.Buffer(torch.eye(inputs, count))
        self.offset = nn.Buffer(torch.zeros(count))

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs @ self.matrix - self.offset

    def then(self, centre: Tensor, matrix: Tensor) -> None:
        """Makes the outputs `(outputs - centre) @ matrix`."""
        self.matrix.copy_(self.matrix @ matrix)
        self.offset.copy_((self.offset + centre) @ matrix)


def input_groups(columns: Sequence[FeatureColumn], embedding: int) -> list[str]:
    """Returns the group of each of a classifier's inputs. Public components cover "motion"."""
    moving = "motion" if embedding else "body"
    own = (moving if column.group in ("motion", "signed") else column.group for column in columns)
    return [*[moving] * embedding, *own]


def count_components(target: Target, columns: Sequence[FeatureColumn], embedding: int) -> int:
    """A classifier keeps each feature that is not of motion. A regression has only features."""
    if target.kind == "regression":
        return len(columns)
    others = sum(group != "motion" for group in input_groups(columns, embedding))
    return MOTION_COMPONENTS * bool(embedding) + others
