"""One encoder, with a head for each target."""

from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from fedwear_common.learning.components import count_components
from fedwear_common.learning.encoders import Encoder
from fedwear_common.learning.familiarity import Familiarity
from fedwear_common.learning.heads import (
    Head,
    RegressionHead,
    Scaling,
    head_for,
    perceptron,
)
from fedwear_common.learning.spec import ModelSpec, Snapshot
from fedwear_common.protocol.tasks import LossSpec
from fedwear_common.settings.schema import FeatureSet
from fedwear_common.signals.features import FixedFeatures
from fedwear_common.signals.sensors import SENSORS, columns

Augment = Callable[[Tensor], Tensor]


class Model(nn.Module):
    """Takes (windows, time, channels) in physical units, with NaN for an absent sensor.

    Attributes:
        width: The size of the encoder's embedding, which is 0 if there is no encoder.
        heads: The head of each target, by its name.
        fixed: The fixed features of each target's head.
        familiarity: For the targets that have it, what the training windows were like.
    """

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec, contract, architecture = spec, spec.contract, spec.architecture
        sensors = [SENSORS[name] for name in spec.encoder_sensors for _ in SENSORS[name].channels]
        centre, spread = torch.tensor([(s.centre, s.spread) for s in sensors]).T.contiguous()
        self.scaling = Scaling(centre.clone(), 1 / spread, limit=50)
        self.encoder = Encoder(
            architecture.encoder,
            architecture.inputs,
            spec.encoder_sensors,
            contract.window,
            contract.rate,
        )
        self.width = self.encoder.width
        self.projection = perceptron([self.width, *architecture.projection] if self.width else [])
        self.heads: dict[str, Head] = {}
        self.fixed: dict[str, FixedFeatures] = {}
        self.familiarity: dict[str, Familiarity] = {}
        for target, hidden in zip(contract.targets, spec.hidden or repeat(0), strict=False):
            name, personal = target.name, architecture.personal and target.kind == "classification"
            self.fixed[name] = FixedFeatures(
                contract.sensors, contract.rate, target.window, self.feature_set(name), personal
            )
            inputs = self.width + len(self.fixed[name].columns)
            components = count_components(target, self.fixed[name].columns, self.width)
            self.heads[name] = head_for(target, inputs, hidden, components * spec.components)
            if name in spec.familiar:
                self.familiarity[name] = Familiarity(inputs, target.outputs)
        # A ModuleDict would refuse names such as "training", which are its own attributes.
        self.head_list = nn.ModuleList(self.heads.values())
        self.familiarity_list = nn.ModuleList(self.familiarity.values())
        self.eval()

    @classmethod
    def initial(cls, spec: ModelSpec, seed: int) -> Self:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return cls(spec)

    @classmethod
    def restore(cls, snapshot: Snapshot) -> Self:
        return cls.initial(snapshot.spec, 0).load(snapshot.weights)

    def snapshot(self) -> Snapshot:
        return Snapshot(spec=self.spec, weights=self.weights())

    def feature_set(self, target: str) -> FeatureSet:
        regression = self.spec.contract.target(target).kind == "regression"
        return "physiology" if regression else self.spec.architecture.features

    def features(self, target: str, windows: Tensor, baseline: Tensor | None = None) -> Tensor:
        """Returns the fixed features of a target's head, (windows, features)."""
        fixed = self.fixed[target]
        return fixed.with_baseline(fixed(windows), baseline)

    def baseline_terms(self, target: str, windows: Tensor) -> Tensor | None:
        """Returns (windows, terms), or None if the head needs no baseline of the person.

        A baseline is the sum of these rows over one person's windows, then their number.
        """
        fixed = self.fixed[target]
        return fixed.baseline_terms(fixed.physiology(windows)) if fixed.personal_width else None

    def encoder_channels(self, windows: Tensor) -> Tensor:
        """Returns the channels of the sensors that the encoder sees, in physical units."""
        sensors, own = self.spec.contract.sensors, self.spec.encoder_sensors
        if own == sensors:
            return windows
        return torch.cat([windows[..., columns(sensors)[name]] for name in own], -1)

    def scaled(self, windows: Tensor) -> Tensor:
        """Returns what views and the encoder work on."""
        return self.scaling.forward(self.encoder_channels(windows))

    def embed(self, windows: Tensor, augment: Augment | None = None) -> Tensor:
        """Returns (windows, width). A long window is cut into pieces, which are averaged."""
        short = min(windows.shape[1], self.spec.contract.window)
        pieces = windows.shape[1] // short
        scaled = self.scaled(windows[:, : pieces * short])
        scaled = scaled.reshape(-1, short, scaled.shape[2])
        embedded: Tensor = self.encoder(augment(scaled) if augment else scaled)
        return embedded if pieces == 1 else embedded.unflatten(0, (-1, pieces)).mean(1)

    def inputs(self, target: str, windows: Tensor, baseline: Tensor | None = None) -> Tensor:
        """Returns what a target's head takes: the embedding, then the fixed features.

        Args:
            windows: (windows, time, channels), all of one person if there is a baseline.
            baseline: (terms + 1,) or (windows, terms + 1), as `baseline_terms` describes. Without
                it, each window counts as typical of its person.
        """
        return torch.cat([self.embed(windows), self.features(target, windows, baseline)], 1)

    def input_names(self, target: str) -> list[tuple[str, str]]:
        """Returns the name and a one-line definition of each column of `inputs`."""
        learned = "One value of the encoder's learned embedding."
        return [(f"embedding_{index}", learned) for index in range(self.width)] + [
            (column.name, column.definition) for column in self.fixed[target].columns
        ]

    def unfamiliarity(self, target: str, inputs: Tensor) -> Tensor | None:
        """Returns (windows,), above 1 where a window is unlike the training data.

        It is None for a model that has no statistics of its training data.
        """
        if target not in self.familiarity:
            return None
        return self.familiarity[target].forward(self.heads[target].scaling(inputs))

    def answer(self, target: str, inputs: Tensor) -> Tensor:
        """Returns class probabilities, (windows, classes), or scores, (windows,)."""
        return self.heads[target].answer(inputs)

    def score_scaling(self, target: str) -> Scaling:
        """Raises ValueError unless the target is a regression."""
        if not isinstance(head := self.heads[target], RegressionHead):
            raise ValueError(f"{target} is not a regression")
        return head.scores

    def trainable(self, loss: LossSpec) -> list[nn.Parameter]:
        """Returns the weights that a loss trains, in the order of an update vector."""
        modules = self.encoder.layers()[loss.frozen_layers :] if loss.encoder else []
        modules += [self.projection] if loss.objective else [self.heads[t] for t in loss.targets]
        # Layers may share a weight.
        return list(dict.fromkeys(weight for module in modules for weight in module.parameters()))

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


def flatten(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])


@torch.no_grad()
def assign(tensors: Sequence[Tensor], vector: Tensor) -> None:
    for tensor, values in zip(tensors, vector.split([t.numel() for t in tensors]), strict=True):
        tensor.copy_(values.view_as(tensor))
