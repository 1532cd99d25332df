"""A run's model as a `Predictor`. This module alone needs torch."""

from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from fedwear_client.edge.answers import Array
from fedwear_common.errors import InputError
from fedwear_common.learning.model import Model
from fedwear_common.learning.model_file import Provenance, load_model
from fedwear_common.settings.schema import TaskName
from fedwear_common.threads import one_thread


class Network:
    def __init__(self, model: Model, provenance: Provenance) -> None:
        self.model, self.provenance = model, provenance
        self.contract, self.synthetic = model.spec.contract, provenance.synthetic

    @classmethod
    def load(cls, path: Path) -> Self:
        network = cls(*load_model(path))
        if not network.contract.tasks:
            raise InputError(f"{path}: it has no head. Train one with `fedwear simulate --from`.")
        return network

    def forward(self, task: TaskName, windows: Tensor) -> Tensor:
        return self.model.answer(task, self.model.inputs(task, windows))

    @one_thread()
    def answer(self, task: TaskName, windows: Array) -> Array:
        return self.forward(task, torch.from_numpy(windows)).numpy()
