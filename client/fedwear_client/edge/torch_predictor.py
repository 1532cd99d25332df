"""A run's model as a `Predictor`. No other module of this package needs torch."""

from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from fedwear_client.edge.predictor import Array, Output
from fedwear_common.errors import InputError
from fedwear_common.learning.model import Model
from fedwear_common.learning.model_file import Provenance, load_model
from fedwear_common.threads import one_thread


class TorchPredictor:
    def __init__(self, model: Model, provenance: Provenance) -> None:
        self.model, self.provenance = model, provenance
        self.contract, self.synthetic = model.spec.contract, provenance.synthetic

    @classmethod
    def load(cls, path: Path) -> Self:
        predictor = cls(*load_model(path))
        if not predictor.contract.targets:
            raise InputError(f"{path}: it has no head. Train one with `fedwear simulate --from`.")
        return predictor

    def baseline_size(self, target: str) -> int:
        return 0

    def forward(
        self, target: str, windows: Tensor, baseline: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Returns the fields of an `Output` that the model has. Export converts this method."""
        return {"values": self.model.answer(target, self.model.inputs(target, windows))}

    def answer(self, target: str, windows: Array, baseline: Array | None = None) -> Output:
        with one_thread():
            outputs = self.forward(target, torch.from_numpy(windows), _tensor(baseline))
        return Output(**{name: tensor.numpy() for name, tensor in outputs.items()})

    def features(self, target: str | None, windows: Array, baseline: Array | None) -> Array:
        """Returns what a target's head takes, or with None, the encoder's embedding."""
        with one_thread():
            rows = torch.from_numpy(windows)
            return (self.model.inputs(target, rows) if target else self.model.embed(rows)).numpy()

    def feature_definitions(self, target: str | None) -> dict[str, str]:
        """Returns the name and a one-line definition of each column of `features`."""
        width = self.model.heads[target].width if target else self.model.width
        return {f"embedding_{n}": f"Output {n} of the learned encoder." for n in range(width)}


def _tensor(array: Array | None) -> Tensor | None:
    return None if array is None else torch.from_numpy(array)
