"""Recordings made to stand out, and the attack that looks for them in a sum.

A canary is one window with a class of its own, so canaries' gradients are all but orthogonal. It is
in the run if it keeps its label. Without that, its gradient is zero: the guarantee's neighbour.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedwear_client.recordings.prepared import Labels, Prepared, Spans
from fedwear_client.recordings.windows import Indices
from fedwear_common.learning.model import Model
from fedwear_common.privacy.mechanism import Mechanism
from fedwear_common.privacy.randomness import RandomStream
from fedwear_common.signals.sensors import Preparation
from fedwear_common.targets.presets import ACTIVITY

COUNT = 198  # A model has at most 200 classes, and cohorts are of six.
CLASSES = tuple(f"canary {index}" for index in range(COUNT))
RATE, ROWS = 50, 100


@dataclass(frozen=True)
class Canaries:
    windows: NDArray[np.float32]
    present: NDArray[np.bool_]

    @classmethod
    def toss(cls) -> Self:
        """Makes tones of any pitch and size, about gravity in any direction."""
        rng = np.random.default_rng()
        pitch, size, phase = rng.random((3, COUNT, 1, 3))
        cycles = 20**pitch * np.arange(ROWS)[:, None] / RATE + phase
        down = rng.standard_normal((COUNT, 1, 3))
        windows = down / np.linalg.norm(down, axis=2, keepdims=True)
        windows = windows + 3 * size**2 * np.sin(2 * np.pi * cycles)
        return cls(windows.astype(np.float32), RandomStream().coins(COUNT, 0.5))

    def recorded(self, own: Indices, preparation: Preparation) -> Prepared:
        """Returns the recordings of the device with these canaries. Each is one segment."""
        first, kept = np.arange(len(own)) * ROWS, self.present[own]
        return Prepared(
            signal=self.windows[own].reshape(-1, 3),
            stretches=Spans(first, first + ROWS, np.zeros(len(own))),
            labels={
                ACTIVITY: Labels(first[kept], first[kept] + ROWS, own[kept].astype(float), CLASSES)
            },
        )

    @torch.no_grad()
    def evidence(
        self, own: Indices, model: Model, mechanism: Mechanism, released: Tensor
    ) -> NDArray[np.float64]:
        """Returns how much likelier a sum of gradients is with each canary than without it.

        It knows the model and the canaries, but not which are in, and shares no code with the clip.
        """
        head = model.heads["activity"]
        inputs = model.inputs("activity", torch.from_numpy(self.windows[own]))
        errors = (head(inputs).softmax(1) - torch.eye(COUNT)[own]).double()
        inputs = head.scaling(inputs).double()
        lengths = errors.norm(dim=1) * (inputs.square().sum(1) + 1).sqrt()
        clipped = (mechanism.bound / lengths).clamp(max=1)
        weights, bias = released[:-COUNT].view(COUNT, -1), released[-COUNT:]
        along = clipped * (errors * (inputs @ weights.T + bias)).sum(1)
        return np.asarray(along - mechanism.sample_rate * (clipped * lengths) ** 2 / 2)
