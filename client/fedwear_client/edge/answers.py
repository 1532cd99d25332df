"""Runs a model over the windows of one recording, and decides which answers to give."""

import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedwear_client.edge.predictor import Array, Predictor
from fedwear_client.edge.smoothing import smoothed
from fedwear_client.edge.status import Status, WindowFlags, accelerometer, judge
from fedwear_client.edge.stillness import motionless
from fedwear_client.recordings.prepared import Prepared
from fedwear_client.recordings.windows import Indices, Windows
from fedwear_common.learning.spec import Contract
from fedwear_common.targets.kinds import Classification, Target

Baselines = Mapping[str, Array]
_BATCH_ROWS = 16_000
_MOST_THREADS = 4


@dataclass(frozen=True)
class Answers:
    """One target's answers for its windows.

    Attributes:
        status: Each window's `Status`.
        values: As `Output.values`, with NaN where the status allows no answer.
    """

    target: Target
    windows: Windows
    status: NDArray[np.int8]
    values: Array

    def smoothed(self, rate: float) -> Self:
        """Returns a copy whose class probabilities take the neighbouring windows into account."""
        given, target = self.status < Status.not_worn, self.target
        if not (isinstance(target, Classification) and given.any()):
            return self
        values, starts = self.values.copy(), self.windows.seconds(rate)[given]
        values[given] = smoothed(values[given], starts, target.window / rate, target.hop / rate)
        return replace(self, values=values)


def answer_recording(
    model: Predictor, target: Target, prepared: Prepared, baselines: Baselines
) -> Answers:
    """Answers every window of one recording that `target` frames."""
    contract, windows = model.contract, Windows.cut(prepared, target.window, target.hop)
    checks = SensorChecks(contract, windows)
    status, values = np.zeros(len(windows), np.int8), no_answers(target, len(windows))

    def answer(batch: Indices) -> None:
        rows = windows.rows(batch)
        checked, baseline = checks.status(batch, rows), baselines.get(target.name)
        status[batch], values[batch] = answer_windows(model, target, rows, checked, baseline)

    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        list(pool.map(answer, batches(windows)))
    return Answers(target, windows, status, values)


def answer_windows(
    model: Predictor, target: Target, rows: Array, status: NDArray[np.int8], baseline: Array | None
) -> tuple[NDArray[np.int8], Array]:
    """Asks the model about the windows whose sensors are sound. Returns the status and values."""
    sound, values = status == Status.ok, no_answers(target, len(rows))
    if sound.any():
        values[sound], unfamiliarity, _ = model.answer(target.name, rows[sound], baseline)
        if unfamiliarity is not None:
            status = status.copy()
            status[sound] = np.where(unfamiliarity > 1, Status.unfamiliar, Status.ok)
    return status, values


def person_baselines(model: Predictor, recordings: Sequence[Prepared]) -> Baselines:
    """Returns the baseline of each target that has one, from all of one person's recordings."""
    baselines = {}
    for target in (t for t in model.contract.targets if model.baseline_size(t.name)):
        baselines[target.name] = np.zeros(model.baseline_size(target.name), np.float32)
        for prepared in recordings:
            windows = Windows.cut(prepared, target.window, target.hop)
            checks = SensorChecks(model.contract, windows)
            for batch in batches(windows):
                sound = (rows := windows.rows(batch))[checks.status(batch, rows) == Status.ok]
                baselines[target.name] += baseline_share(model, target, sound)
    return baselines


def baseline_share(model: Predictor, target: Target, rows: Array) -> Array:
    """Returns what these windows add to their person's baseline."""
    terms = model.answer(target.name, rows).baseline_terms if len(rows) else None
    if terms is None:
        return np.zeros(model.baseline_size(target.name), np.float32)
    return np.append(terms.sum(0), len(rows)).astype(np.float32)


def no_answers(target: Target, count: int) -> Array:
    shape = (count, target.outputs) if isinstance(target, Classification) else (count,)
    return np.full(shape, np.nan, np.float32)


def batches(windows: Windows, part: slice = slice(None)) -> Iterator[Indices]:
    """Yields the windows' indices, as many at a time as stay in the processor's cache."""
    size, (start, stop, _) = max(_BATCH_ROWS // windows.length, 1), part.indices(len(windows))
    for first in range(start, stop, size):
        yield np.arange(first, min(first + size, stop))


def sensor_status(
    contract: Contract, rows: Array, published: WindowFlags, short: WindowFlags
) -> NDArray[np.int8]:
    """Joins each window's own status with what the rules of `stillness` found around it."""
    status, on_skin = judge(rows, contract.sensors, contract.rate)
    unworn = np.where(published | (short & ~on_skin), Status.not_worn, Status.ok)
    return np.maximum(status, unworn).astype(np.int8)


class SensorChecks:
    """Tells which windows of one recording are faulty or not worn."""

    def __init__(self, contract: Contract, windows: Windows) -> None:
        self._contract = contract
        self._published, self._short, self._stuck = np.zeros((3, len(windows)), bool)
        if axes := accelerometer(contract.sensors):
            self._published, self._short = motionless(windows, axes, contract.rate)
        if stuck := windows.prepared.flags.get("stuck"):
            middles = windows.first + windows.length // 2
            begun = np.searchsorted(stuck.first, middles, "right")
            self._stuck = begun > np.searchsorted(stuck.stop, middles, "right")

    def status(self, batch: Indices, rows: Array) -> NDArray[np.int8]:
        """`rows` are those of the windows at the indices `batch`."""
        status = sensor_status(self._contract, rows, self._published[batch], self._short[batch])
        status[self._stuck[batch]] = Status.faulty
        return status
