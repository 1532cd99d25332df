"""One encoder with a head for each task."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor, nn

from fedwear_common.learning.encoders import Encoder
from fedwear_common.learning.spec import ModelSpec
from fedwear_common.record import Record
from fedwear_common.settings.schema import FeatureSet, TaskName
from fedwear_common.signals.features import fixed_features
from fedwear_common.signals.sensors import SENSORS

Part = Literal["encoder", "projection", "activity", "fatigue"]
Augment = Callable[[Tensor], Tensor]


def _perceptron(widths: Sequence[int]) -> nn.Sequential:
    layers = [(nn.Linear(a, b), nn.ReLU()) for a, b in pairwise(widths)]
    return nn.Sequential(*[layer for pair in layers for layer in pair][:-1])


class Scaling(nn.Module):
    """`(x - centre) * scale`, within a limit. What is not finite becomes the centre."""

    centre: Tensor
    scale: Tensor

    def __init__(self, centre: Tensor, scale: Tensor, limit: float) -> None:
        super().__init__()
        self.centre, self.scale, self.limit = nn.Buffer(centre), nn.Buffer(scale), limit

    def forward(self, values: Tensor) -> Tensor:
        scaled = ((values - self.centre) * self.scale).nan_to_num(0, 0, 0)
        return scaled.clamp(-self.limit, self.limit)


class Head(nn.Module):
    """Its inputs are the embedding, then the fixed features."""

    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.width, self.outputs = inputs, outputs
        self.scaling = Scaling(torch.zeros(inputs), torch.ones(inputs), limit=20)
        self.layers = _perceptron([inputs, hidden, outputs] if hidden else [inputs, outputs])
        for parameter in self.layers[-1].parameters():
            nn.init.zeros_(parameter)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.layers(self.scaling(inputs))
        return outputs


class Model(nn.Module):
    """Takes (windows, time, channels) in physical units, with NaN for an absent sensor."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec, contract, architecture = spec, spec.contract, spec.architecture
        sensors = [SENSORS[name] for name in contract.sensors for _ in SENSORS[name].channels]
        centre, spread = torch.tensor([(s.centre, s.spread) for s in sensors]).T.contiguous()
        self.scaling = Scaling(centre.clone(), 1 / spread, limit=50)
        self.encoder = Encoder(architecture.encoder, architecture.inputs, contract.sensors)
        self.width = self.encoder.kind.width
        self.projection = _perceptron([self.width, *architecture.projection] if self.width else [])

        self.heads: dict[TaskName, Head] = {}
        for task in contract.tasks:
            blank = torch.zeros(1, contract.framing(task)[0], len(sensors))
            inputs = self.width + self.features(task, blank).shape[1]
            shape = (
                (architecture.hidden, len(contract.classes))
                if task == "activity"
                else (spec.fatigue_hidden, 1)
            )
            self.heads[task] = Head(inputs, *shape)
            self.add_module(task, self.heads[task])
        low, high = (contract.fatigue and contract.fatigue.limits) or (-2.0, 2.0)
        middle, scale = torch.tensor([(low + high) / 2]), torch.tensor([4 / (high - low)])
        self.scores = Scaling(middle, scale, limit=50)
        self.eval()

    @classmethod
    def initial(cls, spec: ModelSpec, seed: int) -> Self:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return cls(spec)

    def features(self, task: TaskName, windows: Tensor) -> Tensor:
        which: FeatureSet = self.spec.architecture.features if task == "activity" else "physiology"
        return fixed_features(windows, self.spec.contract.sensors, self.spec.contract.rate, which)

    def embed(self, windows: Tensor, augment: Augment | None = None) -> Tensor:
        """A long window is cut into short ones, whose embeddings are averaged."""
        short = min(windows.shape[1], self.spec.contract.window)
        pieces = windows.shape[1] // short
        scaled = self.scaling(windows[:, : pieces * short]).reshape(-1, short, windows.shape[2])
        embedded: Tensor = self.encoder(augment(scaled) if augment else scaled)
        return embedded if pieces == 1 else embedded.unflatten(0, (-1, pieces)).mean(1)

    def inputs(self, task: TaskName, windows: Tensor) -> Tensor:
        return torch.cat([self.embed(windows), self.features(task, windows)], 1)

    def answer(self, task: TaskName, inputs: Tensor) -> Tensor:
        """Class probabilities (windows, classes), or fatigue (windows,)."""
        outputs: Tensor = self.heads[task](inputs)
        fatigue = self.spec.contract.fatigue
        if task == "activity" or fatigue is None:
            return outputs.softmax(1)
        scores = outputs[:, 0] / self.scores.scale + self.scores.centre
        return scores.clamp(*fatigue.limits) if fatigue.limits else scores

    def encoder_layers(self) -> list[nn.Module]:
        return [layer for layer in self.encoder if list(layer.parameters())]

    def trainable(self, parts: Sequence[Part], frozen_layers: int = 0) -> list[nn.Parameter]:
        """In the order of an update vector."""
        modules = [
            module
            for part in parts
            for module in (
                self.encoder_layers()[frozen_layers:]
                if part == "encoder"
                else [self.get_submodule(part)]
            )
        ]
        return [parameter for module in modules for parameter in module.parameters()]

    def weights(self) -> bytes:
        return flatten(list(self.state_dict().values())).numpy().astype("<f4").tobytes()

    def load(self, weights: bytes) -> Self:
        assign(list(self.state_dict().values()), torch.tensor(np.frombuffer(weights, "<f4")))
        return self

    def adopt(self, other: "Model", parts: Sequence[str]) -> Self:
        """Copies the named submodules of another model."""
        for part in parts:
            self.get_submodule(part).load_state_dict(other.get_submodule(part).state_dict())
        return self


class Snapshot(Record):
    """A model as it is sent and checkpointed."""

    spec: ModelSpec
    weights: bytes

    @classmethod
    def of(cls, model: Model) -> Self:
        return cls(spec=model.spec, weights=model.weights())

    def model(self) -> Model:
        return Model.initial(self.spec, 0).load(self.weights)


def flatten(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])


@torch.no_grad()
def assign(tensors: Sequence[Tensor], vector: Tensor) -> None:
    for tensor, values in zip(tensors, vector.split([t.numel() for t in tensors]), strict=True):
        tensor.copy_(values.view_as(tensor))
