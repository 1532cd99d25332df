"""Invents windows to calibrate and check a graph on, so that neither costs any privacy."""

import numpy as np
import torch

from fedwear_client.edge.predictor import Array
from fedwear_client.recordings.windows import Windows
from fedwear_common.learning.spec import Contract
from fedwear_common.settings.schema import Views
from fedwear_common.signals.sensors import columns
from fedwear_common.signals.views import Augmenter
from fedwear_simulation.datasets.synthetic import Synthetic

CALIBRATION_SUBJECTS, CHECKED_SUBJECTS = range(1, 5), range(5, 9)
_MOST_WINDOWS, _MOST_ROWS = 512, 250_000
_VIEWS = Views(apply=("rotation", "amplitude"), amplitude=2)


def synthetic_windows(contract: Contract, target: str, subjects: range) -> Array:
    """Returns (windows, time, channels) from the synthetic cohort.

    Every other one is worn another way and with other vigour, and some lack a sensor.
    """
    rng, length = np.random.default_rng(subjects.start), contract.framing(target)[0]
    each = min(_MOST_WINDOWS, _MOST_ROWS // length) // len(subjects) or 1
    taken = []
    for subject in subjects:
        prepared = Synthetic().load(str(subject), contract.preparation().replace(targets=()))
        cut = Windows.cut(prepared, length, 1)
        if len(cut):
            taken.append(cut.rows(rng.integers(len(cut), size=each)))
        else:  # The window outlasts a synthetic recording.
            taken.append(np.resize(prepared.signal, (each, length, prepared.signal.shape[1])))
    windows = np.concatenate(taken)
    windows[::2] = Augmenter(_VIEWS, contract.sensors, rng)(torch.from_numpy(windows[::2])).numpy()
    if len(contract.sensors) > 1:
        for index, place in enumerate(columns(contract.sensors).values()):
            windows[index::32, :, place] = np.nan
    return windows
