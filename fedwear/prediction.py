"""A trained model's answers for one recording."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from fedwear_client.examples import chunks
from fedwear_client.recordings.single import prepare_recording
from fedwear_client.windows import Windows
from fedwear_common.errors import InputError
from fedwear_common.learning.model import Model
from fedwear_common.learning.model_file import load_model
from fedwear_common.settings import TaskName


@torch.no_grad()
def _answers(model: Model, task: TaskName, windows: Windows) -> np.ndarray:
    batches = chunks(np.arange(len(windows)), max(1, 64_000 // windows.length))
    return torch.cat(
        [model.answer(task, model.inputs(task, windows.take(b))) for b in batches]
    ).numpy()


def predict(model: str | Path, recording: str | Path) -> pd.DataFrame:
    """A row for each window: `start`, `end`, `activity`, `confidence`, and `fatigue` if it has one.

    Times are seconds from the start of the recording. Fatigue is that of the latest long window
    that has ended, so it is missing at first, and again after each gap.
    """
    network, provenance = load_model(Path(model))
    contract = network.spec.contract
    if not contract.tasks:
        raise InputError(f"{model}: it has no head. Train one with `fedwear simulate --from`.")
    prepared = prepare_recording(Path(recording), contract.preparation())
    windows = Windows.cut(prepared, *contract.framing(contract.tasks[0]))
    if not len(windows):
        raise InputError(
            f"{recording}: the model needs {windows.length / contract.rate:g} s without a gap, "
            "and the recording has no such stretch. Record for longer."
        )
    if provenance.synthetic:
        print(f"{model}: this model was trained on synthetic data.", file=sys.stderr)

    start = windows.seconds(contract.rate)
    end = start + windows.length / contract.rate
    table = pd.DataFrame({"start": start, "end": end, "activity": "", "confidence": np.nan})
    if contract.classes:
        probabilities = _answers(network, "activity", windows)
        table["activity"] = np.array(contract.classes)[probabilities.argmax(1)]
        table["confidence"] = probabilities.max(1)
    if contract.fatigue:
        table["fatigue"] = np.nan
        if len(long := Windows.cut(prepared, *contract.framing("fatigue"))):
            ends = long.first + long.length
            latest = np.searchsorted(ends, windows.first + windows.length, "right") - 1
            known = (latest >= 0) & (long.stretch[latest] == windows.stretch)
            table["fatigue"] = np.where(known, _answers(network, "fatigue", long)[latest], np.nan)
    return table
