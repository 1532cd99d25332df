"""A trained model's answers for recordings and live streams."""

import sys
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING

from fedwear.analysis.sources import Data, NamedRecording, Source, Units, reading_options
from fedwear.analysis.tables import Piece, Table, joined, to_frame, window_times
from fedwear_client.edge.answers import Baselines, person_baselines
from fedwear_client.edge.bundle import MANIFEST_FILE, Bundle
from fedwear_client.edge.predictions import leading_target, predict_recording
from fedwear_client.edge.predictor import Predictor
from fedwear_client.edge.streaming import USUAL_LATENESS, StreamingPredictor
from fedwear_client.recordings.windows import Windows
from fedwear_common.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


def predict(
    model: str | Path,
    recording: Data,
    *,
    probabilities: bool = False,
    smooth: bool = False,
    int8: bool = False,
    timezone: str | None = None,
    units: Units = None,
    device: str | None = None,
) -> "pd.DataFrame":
    """Returns a row for each window, with the columns of `fedwear predict`.

    Args:
        model: A run folder or a bundle.
        recording: A file, a folder or zip of recordings, or a data frame.
        probabilities: Adds a column `p_CLASS` for each class.
        smooth: Lets neighbouring windows correct each other, through a hidden Markov model.
        int8: Uses a bundle's int8 models.
        timezone: The zone of local times that state none, and of the `time` column.
        units: Those that the data do not state, such as `{"acc": "m/s2"}`.
        device: Which device to read, where the data hold several.
    """
    source = Source(recording, reading_options(timezone, units, device))
    opened = open_model(model, int8=int8)
    return to_frame(prediction_tables(opened, source, probabilities=probabilities, smooth=smooth))


def stream(
    model: str | Path, *, int8: bool = False, lateness: float = USUAL_LATENESS
) -> StreamingPredictor:
    """Returns a predictor to `push` samples into as they arrive, and to `close` at the end."""
    return StreamingPredictor(open_model(model, int8=int8), lateness)


def open_model(path: str | Path, *, int8: bool = False) -> Predictor:
    """Opens a bundle, which needs no torch, or a run folder."""
    if not Path(path).exists():
        raise InputError(f"{path}: there is no model. Name a run folder or a bundle.")
    model: Predictor
    if int8 or (Path(path) / MANIFEST_FILE).exists():
        model = Bundle(path, "int8" if int8 else "float")
    else:
        from fedwear_client.edge.torch_predictor import TorchPredictor

        model = TorchPredictor.load(Path(path))
    note_if_synthetic(path, model)
    return model


def note_if_synthetic(path: str | Path, model: Predictor) -> None:
    if model.synthetic:
        print(f"{path}: this model was trained on synthetic data.", file=sys.stderr)


def prediction_tables(
    model: Predictor, source: Source, *, probabilities: bool = False, smooth: bool = False
) -> Iterator[Table]:
    """Yields the rows of `fedwear predict`, a recording at a time."""
    contract, leading = model.contract, leading_target(model.contract)

    def pieces() -> Iterator[Piece]:
        for recording, baselines in usable_recordings(model, source, leading.window):
            columns, shares = predict_recording(model, recording.prepared, baselines, smooth=smooth)
            windows = Windows.cut(recording.prepared, leading.window, leading.hop)
            times = window_times(windows, contract.rate, source.options.timezone)
            yield Piece(recording, times, columns, shares if probabilities else {})

    return joined(pieces())


def usable_recordings(
    model: Predictor, source: Source, window: int
) -> Iterator[tuple[NamedRecording, Baselines]]:
    """Yields each recording that holds `window` rows without a gap, with its person's baselines."""
    contract, found, passed = model.contract, False, []
    needs = f"the model needs {window / contract.rate:g} s without a gap"
    personal = any(model.baseline_size(name) for name in contract.tasks)
    for _, group in groupby(source.recordings(contract.preparation()), attrgetter("subject")):
        recordings: Iterable[NamedRecording] = group
        baselines: Baselines = {}
        if personal:
            recordings = list(recordings)
            baselines = person_baselines(model, [each.prepared for each in recordings])
        for recording in recordings:
            stretches = recording.prepared.stretches
            if (stretches.stop - stretches.first >= window).any():
                found = True
                yield recording, baselines
            else:
                passed.append(source.place(recording))
    if not found:
        raise InputError(
            f"{source}: {needs}, and the recording has no such stretch. Record for longer."
        )
    for place in passed:
        print(f"{place}: it is left out, as {needs}.", file=sys.stderr)
