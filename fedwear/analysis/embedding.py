"""The features that a model computes for each window, by name."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fedwear.analysis.prediction import note_if_synthetic, usable_recordings
from fedwear.analysis.sources import Data, Source, Units, reading_options
from fedwear.analysis.tables import Piece, Table, joined, to_frame, window_times
from fedwear_client.edge.answers import SensorChecks, batches
from fedwear_client.edge.predictions import STATUS_NAMES, leading_target, named_target
from fedwear_client.edge.torch_predictor import TorchPredictor
from fedwear_client.recordings.windows import Windows
from fedwear_common.learning.model_file import load_model

if TYPE_CHECKING:
    import pandas as pd

_VALUES_A_PIECE = 4_000_000


def embed(
    model: str | Path,
    data: Data,
    *,
    target: str | None = None,
    timezone: str | None = None,
    units: Units = None,
    device: str | None = None,
) -> "pd.DataFrame":
    """Returns a row for each window, with the columns of `fedwear embed`.

    `attrs["definitions"]` maps each feature's name to a one-line definition.

    Args:
        model: A run folder or a bundle.
        data: A file, a folder or zip of recordings, or a data frame.
        target: Whose windows and features to give. The default is that of `predict`'s rows.
        timezone: The zone of local times that state none, and of the `time` column.
        units: Those that the data do not state, such as `{"acc": "m/s2"}`.
        device: Which device to read, where the data hold several.
    """
    source, embedder = (
        Source(data, reading_options(timezone, units, device)),
        Embedder(model, target),
    )
    frame = to_frame(embedder.tables(source))
    frame.attrs["definitions"] = embedder.definitions
    return frame


class Embedder:
    """Gives what a target's head takes. A model without a head gives its encoder's embedding."""

    def __init__(self, path: str | Path, target: str | None) -> None:
        self._model = TorchPredictor(*load_model(Path(path)))
        contract = self._model.contract
        if target:
            target = named_target(contract, target).name
        self._target = target or (leading_target(contract).name if contract.targets else None)
        self.definitions = self._model.feature_definitions(self._target)
        note_if_synthetic(path, self._model)

    def tables(self, source: Source) -> Iterator[Table]:
        return joined(self._pieces(source))

    def _pieces(self, source: Source) -> Iterator[Piece]:
        contract, model = self._model.contract, self._model
        length, hop = contract.framing(self._target)
        size = max(_VALUES_A_PIECE // len(self.definitions), 1)
        for recording, baselines in usable_recordings(model, source, length):
            windows, baseline = (
                Windows.cut(recording.prepared, length, hop),
                baselines.get(self._target or ""),
            )
            checks, starts = SensorChecks(contract, windows), windows.seconds(contract.rate)
            times = window_times(windows, contract.rate, source.options.timezone)
            for first in range(0, len(windows), size):
                part, status, features = slice(first, first + size), [], []
                for batch in batches(windows, part):
                    status.append(checks.status(batch, rows := windows.rows(batch)))
                    features.append(model.features(self._target, rows, baseline))
                before = {
                    "start": starts[part].round(6),
                    "end": (starts[part] + length / contract.rate).round(6),
                    "status": STATUS_NAMES[np.concatenate(status)],
                }
                after = dict(zip(self.definitions, np.concatenate(features).T, strict=True))
                yield Piece(recording, times and times[part], before, after)
