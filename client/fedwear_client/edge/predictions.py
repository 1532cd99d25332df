"""The rows and columns in which users get a model's answers."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedwear_client.edge.answers import Baselines, answer_recording, no_answers
from fedwear_client.edge.predictor import Array, Predictor
from fedwear_client.edge.status import Status
from fedwear_client.recordings.prepared import Prepared
from fedwear_common.arrays import Floats
from fedwear_common.errors import InputError
from fedwear_common.learning.spec import Contract
from fedwear_common.targets.kinds import Classification, Target
from fedwear_common.targets.presets import ACTIVITY, FATIGUE

Columns = dict[str, NDArray[Any]]
STATUS_NAMES = np.array([status.name for status in Status], object)
_UNANSWERED = {ACTIVITY: "", "confidence": np.nan, FATIGUE: np.nan}


class Prediction(dict[str, Any]):
    """One row of `fedwear predict`. Its columns are both keys and attributes.

    A missing class is "" and a missing number is NaN, as are the preset targets of a model that
    lacks them.
    """

    def __getattr__(self, name: str) -> Any:
        if name not in self and name not in _UNANSWERED:
            raise AttributeError(f"a prediction has no {name!r}, only {', '.join(self)}")
        return self.get(name, _UNANSWERED.get(name))


def leading_target(contract: Contract) -> Target:
    """Returns the target whose windows are the rows: the most frequent, classifications first."""
    return min(contract.targets, key=lambda t: (not isinstance(t, Classification), t.hop))


def named_target(contract: Contract, name: str) -> Target:
    """Returns the target that a user named."""
    if name.lower() not in contract.tasks:
        known = ", ".join(contract.tasks) or "none"
        raise InputError(f"--target {name}: the model has no such target. It has: {known}.")
    return contract.target(name.lower())


def column_prefix(contract: Contract, target: Classification) -> str:
    """Returns what goes before `confidence` and `p_CLASS`. The first classification has nothing."""
    first = next(t for t in contract.targets if isinstance(t, Classification))
    return "" if target.name == first.name else f"{target.name}_"


def answer_columns(
    contract: Contract, starts: Floats, values: Mapping[str, Array], status: NDArray[np.int8]
) -> Columns:
    """Returns `start`, `end`, each target's columns and `status`, given each target's values."""
    columns: Columns = {
        "start": starts,
        "end": starts + leading_target(contract).window / contract.rate,
    }
    if contract.tasks == (FATIGUE,):  # The presets' columns are always at the same places.
        columns |= {
            name: np.full(len(starts), _UNANSWERED[name]) for name in (ACTIVITY, "confidence")
        }
    for target in contract.targets:
        own = values[target.name].astype(float)
        own[status >= Status.not_worn] = np.nan
        if isinstance(target, Classification):
            confidence = own.max(1)
            names = np.array([*target.classes, ""], object)
            columns[target.name] = names[np.where(np.isnan(confidence), -1, own.argmax(1))]
            columns[f"{column_prefix(contract, target)}confidence"] = confidence
        else:
            columns[target.name] = own
    return columns | {"status": STATUS_NAMES[status]}


def predict_recording(
    model: Predictor, prepared: Prepared, baselines: Baselines, *, smooth: bool = False
) -> tuple[Columns, Columns]:
    """Returns the `answer_columns` of one recording, and a column for each class's probability.

    Every target but the leading one gives the answer of its latest window that has ended. So it is
    missing at first, and again after each gap.
    """
    contract = model.contract
    answers = {t.name: answer_recording(model, t, prepared, baselines) for t in contract.targets}
    if smooth:
        answers = {name: own.smoothed(contract.rate) for name, own in answers.items()}
    leading = answers[leading_target(contract).name]
    rows, values, probabilities = leading.windows, {}, {}
    for name, own in answers.items():
        ends = own.windows.first + own.windows.length
        latest = np.searchsorted(ends, rows.first + rows.length, "right") - 1
        known = np.flatnonzero((latest >= 0) & (leading.status < Status.not_worn))
        known = known[own.windows.stretch[latest[known]] == rows.stretch[known]]
        values[name] = no_answers(own.target, len(rows))
        values[name][known] = own.values[latest[known]]
        if isinstance(own.target, Classification):
            prefix = column_prefix(contract, own.target)
            for label, column in zip(own.target.classes, values[name].T, strict=True):
                probabilities[f"{prefix}p_{label}"] = column
    starts = rows.seconds(contract.rate)
    return answer_columns(contract, starts, values, leading.status), probabilities
