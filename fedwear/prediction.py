"""A trained model's answers for one recording."""

import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from fedwear_client.edge.answers import Prediction, Predictor, columns, predictions
from fedwear_client.edge.bundle import MANIFEST_FILE, Bundle
from fedwear_client.edge.streaming import USUAL_LATENESS, StreamingPredictor
from fedwear_client.recordings.single import prepare_recording
from fedwear_common.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


def open_model(path: str | Path, *, int8: bool = False) -> Predictor:
    """A bundle, which needs no torch, or a run folder."""
    if not Path(path).exists():
        raise InputError(f"{path}: there is no model. Name a run folder or a bundle.")
    model: Predictor
    if int8 or (Path(path) / MANIFEST_FILE).exists():
        model = Bundle(path, "int8" if int8 else "float")
    else:
        from fedwear_client.edge.network import Network

        model = Network.load(Path(path))
    if model.synthetic:
        print(f"{path}: this model was trained on synthetic data.", file=sys.stderr)
    return model


def rows(model: Predictor, recording: str | Path) -> Iterator[Prediction]:
    contract = model.contract
    found = predictions(model, prepare_recording(Path(recording), contract.preparation()))
    if (first := next(found, None)) is None:
        seconds = contract.framing(contract.tasks[0])[0] / contract.rate
        raise InputError(
            f"{recording}: the model needs {seconds:g} s without a gap, "
            "and the recording has no such stretch. Record for longer."
        )
    return chain([first], found)


def predict(model: str | Path, recording: str | Path, *, int8: bool = False) -> "pd.DataFrame":
    """A row for each window: `start`, `end`, `activity`, `confidence`, and `fatigue` if it has one.

    `model` is a run folder or a bundle. Times are seconds from the start of the recording. Fatigue
    is that of the latest long window that has ended, so it is missing at first and after each gap.
    """
    import pandas as pd

    opened = open_model(model, int8=int8)
    return pd.DataFrame(list(rows(opened, recording)))[list(columns(opened.contract))]


def stream(
    model: str | Path, *, int8: bool = False, lateness: float = USUAL_LATENESS
) -> StreamingPredictor:
    """A predictor to `push` samples into as they arrive, and to `close` at the end."""
    return StreamingPredictor(open_model(model, int8=int8), lateness)
