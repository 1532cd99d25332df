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
from fedwear_common.learning.head_statistics import UnitWindows, block
from fedwear_common.learning.model import Model
from fedwear_common.privacy.mechanism import Mechanism
from fedwear_common.privacy.randomness import RandomStream
from fedwear_common.protocol.tasks import Gradient, HeadStatistic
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
        self,
        own: Indices,
        model: Model,
        task: Gradient | HeadStatistic,
        mechanism: Mechanism,
        released: Tensor,
    ) -> NDArray[np.float64]:
        """Returns how much likelier a sum of gradients is with each canary than without it.

        It knows the model and the canaries, but not which are in, and shares no code with the clip.
        """
        inputs = model.inputs(ACTIVITY, torch.from_numpy(self.windows[own]))
        labels = torch.from_numpy(own)
        if isinstance(task, HeadStatistic):
            units = UnitWindows(inputs[:, None], labels[:, None], torch.ones(len(own), 1))
            vectors = block(task, model, ACTIVITY, units, by_segment=mechanism.by_segment)
            vectors[:, 0] = 0  # The count is the same for every canary.
        else:
            head = model.heads[ACTIVITY]
            errors = head(inputs).softmax(1) - torch.eye(COUNT)[labels]
            weights = errors[:, :, None] * head.scaling(inputs)[:, None]
            vectors = torch.cat([weights.flatten(1), errors], 1)
        clipped = vectors.double().renorm(2, 0, mechanism.bound)
        return np.asarray(clipped @ released - mechanism.sample_rate * clipped.square().sum(1) / 2)
