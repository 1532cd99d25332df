"""How far a window lies from everything that a classifier was trained on."""

import torch
from torch import Tensor, nn


def class_distances(inputs: Tensor, means: Tensor, precision: Tensor) -> Tensor:
    """Returns each window's mean squared distance from the nearest class, (windows,).

    Args:
        inputs: (windows, width).
        means: (classes, width).
        precision: One over each input's variance within classes, (width,).
    """
    squares = (inputs * inputs) @ precision[:, None] + (means * means) @ precision
    return (squares - 2 * inputs @ (means * precision).T).amin(1) / inputs.shape[1]


class Familiarity(nn.Module):
    """Maps a head's scaled inputs to a score, (windows,), which is above 1 for an unfamiliar one.

    `precision` is scaled so that 1 is the distance that few windows of left-out subjects exceed.
    """

    means: Tensor
    precision: Tensor

    def __init__(self, inputs: int, classes: int) -> None:
        super().__init__()
        self.means = nn.Buffer(torch.zeros(classes, inputs))
        self.precision = nn.Buffer(torch.zeros(inputs))

    def forward(self, inputs: Tensor) -> Tensor:
        return class_distances(inputs, self.means, self.precision)
