"""A run's model as a `Predictor`. No other module of this package needs torch."""

from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from fedwear_client.edge.predictor import Array, Output
from fedwear_common.errors import InputError
from fedwear_common.learning.model import Model
from fedwear_common.learning.model_file import Provenance, load_model
from fedwear_common.signals.sensors import channel_count
from fedwear_common.threads import one_thread


class TorchPredictor:
    def __init__(self, model: Model, provenance: Provenance) -> None:
        self.model, self.provenance = model, provenance
        self.contract, self.synthetic = model.spec.contract, provenance.synthetic
        self._baseline_sizes = {}
        for target in self.contract.targets:
            blank = torch.zeros(1, target.window, channel_count(self.contract.sensors))
            terms = model.baseline_terms(target.name, blank)
            self._baseline_sizes[target.name] = 0 if terms is None else terms.shape[1] + 1

    @classmethod
    def load(cls, path: Path) -> Self:
        predictor = cls(*load_model(path))
        if not predictor.contract.targets:
            raise InputError(f"{path}: it has no head. Train one with `fedwear simulate --from`.")
        return predictor

    def baseline_size(self, target: str) -> int:
        return self._baseline_sizes[target]

    def forward(
        self, target: str, windows: Tensor, baseline: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Returns the fields of an `Output` that the model has. Export converts this method."""
        inputs = self.model.inputs(target, windows, baseline)
        outputs = {
            "values": self.model.answer(target, inputs),
            "unfamiliarity": self.model.unfamiliarity(target, inputs),
            "baseline_terms": self.model.baseline_terms(target, windows),
        }
        return {field: tensor for field, tensor in outputs.items() if tensor is not None}

    def answer(self, target: str, windows: Array, baseline: Array | None = None) -> Output:
        with one_thread():
            outputs = self.forward(target, torch.from_numpy(windows), _tensor(baseline))
        return Output(**{name: tensor.numpy() for name, tensor in outputs.items()})

    def features(self, target: str | None, windows: Array, baseline: Array | None) -> Array:
        """Returns what a target's head takes, or with None, the encoder's embedding."""
        with one_thread():
            rows = torch.from_numpy(windows)
            if target is None:
                return self.model.embed(rows).numpy()
            return self.model.inputs(target, rows, _tensor(baseline)).numpy()

    def feature_definitions(self, target: str | None) -> dict[str, str]:
        """Returns the name and a one-line definition of each column of `features`."""
        if target is None:
            learned = "One value of the encoder's learned embedding."
            return {f"embedding_{index}": learned for index in range(self.model.width)}
        return dict(self.model.input_names(target))


def _tensor(array: Array | None) -> Tensor | None:
    return None if array is None else torch.from_numpy(array)
