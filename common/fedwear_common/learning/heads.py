"""A head for each kind of target: its answers, its loss, and what a closed-form fit aims at."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedwear_common.learning.components import Components
from fedwear_common.targets.kinds import Classification, Regression, Target


def perceptron(widths: Sequence[int]) -> nn.Sequential:
    layers = [(nn.Linear(a, b), nn.ReLU()) for a, b in pairwise(widths)]
    return nn.Sequential(*[layer for pair in layers for layer in pair][:-1])


class Scaling(nn.Module):
    """Computes `(x - centre) * scale`, within a limit. What is not finite becomes zero."""

    centre: Tensor
    scale: Tensor

    def __init__(self, centre: Tensor, scale: Tensor, limit: float) -> None:
        super().__init__()
        self.centre, self.scale, self.limit = nn.Buffer(centre), nn.Buffer(scale), limit

    def forward(self, values: Tensor) -> Tensor:
        scaled = ((values - self.centre) * self.scale).nan_to_num(0, 0, 0)
        return scaled.clamp(-self.limit, self.limit)


class _Head(nn.Module):
    """Maps (windows, width) to (windows, outputs). Its inputs are the embedding, then features.

    If it has `components`, its layers take that many combinations of the inputs.
    """

    def __init__(self, inputs: int, hidden: int, outputs: int, components: int) -> None:
        super().__init__()
        self.width, self.outputs = inputs, outputs
        self.scaling = Scaling(torch.zeros(inputs), torch.ones(inputs), limit=20)
        self.components = Components(inputs, components) if components else None
        first = components or inputs
        self.layers = perceptron([first, hidden, outputs] if hidden else [first, outputs])
        for parameter in self.layers[-1].parameters():
            nn.init.zeros_(parameter)

    def reduced(self, inputs: Tensor) -> Tensor:
        """Returns what its layers take."""
        scaled = self.scaling.forward(inputs)
        return scaled if self.components is None else self.components.forward(scaled)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.layers(self.reduced(inputs))
        return outputs


class ClassificationHead(_Head):
    """Its outputs are logits. A label is the index of a class."""

    def __init__(self, target: Classification, inputs: int, hidden: int, components: int) -> None:
        super().__init__(inputs, hidden, target.outputs, components)

    def reduced(self, inputs: Tensor) -> Tensor:
        """Gives components a length of 1, so that every window uses all of its clip."""
        reduced = super().reduced(inputs)
        return reduced if self.components is None else functional.normalize(reduced, dim=-1)

    def answer(self, inputs: Tensor) -> Tensor:
        """Returns class probabilities, (windows, classes)."""
        return self.forward(inputs).softmax(1)

    def losses(self, inputs: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        """Returns each window's loss, which depends on its own inputs and label alone."""
        return functional.cross_entropy(
            self.forward(inputs), labels, reduction="none", label_smoothing=smoothing
        )

    def encode(self, labels: Tensor) -> Tensor:
        """Returns the outputs that least squares aims at, (windows, outputs)."""
        return functional.one_hot(labels, self.outputs).float()


class RegressionHead(_Head):
    """Its output is a score that `scores` has scaled to between about -2 and 2."""

    def __init__(self, target: Regression, inputs: int, hidden: int, components: int) -> None:
        super().__init__(inputs, hidden, 1, components)
        self.limits = target.limits
        low, high = target.limits or (-2.0, 2.0)
        middle, scale = torch.tensor([(low + high) / 2]), torch.tensor([4 / (high - low)])
        self.scores = Scaling(middle, scale, limit=50)

    def answer(self, inputs: Tensor) -> Tensor:
        """Returns scores on the scale of the labels, (windows,)."""
        scores = self.forward(inputs)[:, 0] / self.scores.scale + self.scores.centre
        return scores.clamp(*self.limits) if self.limits else scores

    def losses(self, inputs: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        """Returns each window's loss, which depends on its own inputs and label alone."""
        return (self.forward(inputs) - self.encode(labels))[:, 0].square() / 2

    def encode(self, labels: Tensor) -> Tensor:
        """Returns the outputs that least squares aims at, (windows, 1)."""
        return self.scores.forward(labels[:, None])


Head = ClassificationHead | RegressionHead


def head_for(target: Target, inputs: int, hidden: int, components: int) -> Head:
    if isinstance(target, Classification):
        return ClassificationHead(target, inputs, hidden, components)
    return RegressionHead(target, inputs, hidden, components)
