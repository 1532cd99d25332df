"""What a model says of each window of a recording, whichever runtime holds it."""

import csv
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol, TextIO

import numpy as np
from numpy.typing import NDArray

from fedwear_client.recordings.prepared import Prepared
from fedwear_client.recordings.windows import Windows
from fedwear_common.learning.spec import Contract
from fedwear_common.settings.schema import TaskName

Array = NDArray[np.float32]
_BATCH_ROWS = 64_000


class Predictor(Protocol):
    @property
    def contract(self) -> Contract: ...

    @property
    def synthetic(self) -> bool: ...

    def answer(self, task: TaskName, windows: Array) -> Array:
        """(windows, time, channels) to probabilities (windows, classes) or fatigue (windows,)."""


class Prediction(NamedTuple):
    """Times are seconds from the first sample. What a model cannot say is "" or NaN.

    Fatigue is that of the latest long window that has ended, so it is missing at first, and again
    after each gap.
    """

    start: float
    end: float
    activity: str
    confidence: float
    fatigue: float

    @classmethod
    def of(cls, contract: Contract, start: float, answer: Array, fatigue: float) -> "Prediction":
        """`answer` is that of the model's first task."""
        end = start + contract.framing(contract.tasks[0])[0] / contract.rate
        if not contract.classes:
            return cls(start, end, "", np.nan, float(answer))
        return cls(start, end, contract.classes[answer.argmax()], float(answer.max()), fatigue)


def columns(contract: Contract) -> tuple[str, ...]:
    return Prediction._fields[: 5 if contract.fatigue else 4]


def answers(model: Predictor, task: TaskName, windows: Windows) -> Array:
    batches = np.array_split(
        np.arange(len(windows)), len(windows) * windows.length // _BATCH_ROWS + 1
    )
    return np.concatenate([model.answer(task, windows.rows(b)) for b in batches if len(b)])


def predictions(model: Predictor, prepared: Prepared) -> Iterator[Prediction]:
    contract = model.contract
    windows = Windows.cut(prepared, *contract.framing(contract.tasks[0]))
    if not len(windows):
        return
    fatigue = np.full(len(windows), np.nan)
    if len(contract.tasks) > 1 and len(long := Windows.cut(prepared, *contract.framing("fatigue"))):
        ends = long.first + long.length
        latest = np.searchsorted(ends, windows.first + windows.length, "right") - 1
        known = (latest >= 0) & (long.stretch[latest] == windows.stretch)
        fatigue[known] = answers(model, "fatigue", long)[latest[known]]
    starts, first = windows.seconds(contract.rate), answers(model, contract.tasks[0], windows)
    for start, answer, score in zip(starts.tolist(), first, fatigue.tolist(), strict=True):
        yield Prediction.of(contract, start, answer, score)


def write_csv(rows: Iterable[Prediction], contract: Contract, out: TextIO) -> None:
    table, names = csv.writer(out, lineterminator="\n"), columns(contract)
    table.writerow(names)
    table.writerows(map(_cell, row[: len(names)]) for row in rows)


def _cell(value: float | str) -> float | str:
    if isinstance(value, str):  # A spreadsheet would run a class name that starts like a formula.
        return f"'{value}" if value.startswith(tuple("=+-@\t\r")) else value
    if abs(value) < 0.1:  # Fatigue may be on a small scale.
        return float(f"{value:.3g}")
    return "" if np.isnan(value) else round(value, 3)
