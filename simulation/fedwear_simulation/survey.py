"""Fills in what the settings leave open, from the data set.

Labels are looked at only without DP, and only those of training subjects.
"""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from fedwear_client.recordings.prepared import Prepared
from fedwear_common.errors import InputError
from fedwear_common.settings.schema import Fatigue, Settings, TaskName
from fedwear_common.signals.sensors import SENSORS, Preparation, SensorName
from fedwear_simulation.datasets.dataset import Dataset
from fedwear_simulation.hosts.pool import cores

_WINDOWS = (0.5, 1.0, 2.0, 4.0, 8.0)  # Seconds.
_USUAL_WINDOW = 4.0
_MOST_CLASSES = 200


def read_everyone(dataset: Dataset, subjects: Sequence[str], preparation: Preparation) -> None:
    """So that a bad file stops the run at once, with its name, instead of silencing a device."""
    if not dataset.synthetic:
        with ThreadPoolExecutor(cores()) as threads:
            list(threads.map(lambda name: len(dataset.load(name, preparation).signal), subjects))


def fill_in(settings: Settings, dataset: Dataset, train: Sequence[str]) -> Settings:
    data, usual = settings.data, dataset.protocols
    sensors = _sensors(data.sensors or usual.sensors, dataset, train)
    classes, window = data.classes or usual.classes, data.window or usual.window_seconds
    scale = settings.fatigue.range or usual.fatigue_range
    found: dict[TaskName, object] = {
        "activity": classes,
        "fatigue": scale or settings.fatigue.cutoff is not None,
    }

    if settings.privacy.epsilon:
        if settings.privacy.unit == "segment" and data.tasks is None and classes:
            found["fatigue"] = False
        _require_public(data.tasks, found, window)
        window = window or _USUAL_WINDOW
    elif not usual.classes:
        preparation = Preparation(sensors=sensors, rate=data.rate)
        read_everyone(dataset, train, preparation)
        lengths: defaultdict[str, list[float]] = defaultdict(list)
        scores: set[float] = set()
        for subject in train:
            prepared = dataset.load(subject, preparation)
            scores.update(np.unique(prepared.fatigue.value).tolist())
            _note_lengths(prepared, data.rate, lengths)
        found["fatigue"] = scores
        if scores and (data.tasks is None or "fatigue" in data.tasks):
            _check_scores(min(scores), max(scores), settings.fatigue, dataset.location)
        if not classes and len(lengths) > _MOST_CLASSES:
            raise InputError(
                f"{dataset.location}: it has {len(lengths)} activities, and the limit is "
                f"{_MOST_CLASSES}. Check the label column, or set data.classes."
            )
        found["activity"] = classes = classes or tuple(sorted(lengths))
        window = window or _window([lengths[name] for name in classes if name in lengths])

    tasks = tuple(task for task in found if found[task]) if data.tasks is None else data.tasks
    if missing := [task for task in tasks if not found[task]]:
        raise InputError(
            f"{dataset.location}: no training subject has {missing[0]} labels. Add them, "
            "or change data.tasks."
        )
    return settings.replace(
        data=data.replace(
            source=dataset.location,
            sensors=sensors,
            tasks=tasks,
            classes=classes or None,
            window=window,
        ),
        fatigue=settings.fatigue.replace(range=scale),
    )


def _sensors(
    named: Sequence[SensorName] | None, dataset: Dataset, train: Sequence[str]
) -> tuple[SensorName, ...]:
    present = dataset.layout(train).rates
    if absent := [name for name in named or () if name not in present]:
        raise InputError(
            f"{dataset.location}: no training subject has the sensor {absent[0]}. "
            f"Choose among: {', '.join(present)}."
        )
    return tuple(name for name in SENSORS if name in (named or present))


def _require_public(
    tasks: Sequence[TaskName] | None, found: dict[TaskName, object], window: float | None
) -> None:
    """Only activities need a window to be chosen: it has to fit inside the briefest."""
    needs: dict[TaskName, dict[str, object]] = {
        "activity": {"data.classes=walk,sit,...": found["activity"], "data.window=SECONDS": window},
        "fatigue": {'"fatigue.range=[0,10]"': found["fatigue"]},
    }
    undecided = tasks is None and not any(found.values())
    if tasks is None:
        tasks = [task for task in found if found[task] or undecided]
    remedies = [
        f"For {task}, add --set {' --set '.join(missing)}."
        for task in tasks
        if (missing := [setting for setting, given in needs[task].items() if not given])
    ]
    if undecided:
        remedies.append("To pretrain without labels, add --set data.tasks=none.")
    if remedies:
        raise InputError(f"Under DP, settings may not be read from the data. {' '.join(remedies)}")


def _check_scores(low: float, high: float, fatigue: Fatigue, location: str) -> None:
    """Each of these would train, and then report a score that means nothing."""
    said = f"{location}: the training subjects' fatigue scores run from {low:g} to {high:g}"
    if low == high:
        raise InputError(
            f"{said}, so there is nothing to learn. Check the labels, or set data.tasks without it."
        )
    if fatigue.cutoff is not None and not low < fatigue.cutoff <= high:
        raise InputError(f"{said}, all on one side of fatigue.cutoff. Choose one between them.")
    if fatigue.range and not fatigue.range[0] <= low < high <= fatigue.range[1]:
        raise InputError(f"{said}, beyond fatigue.range. Correct the labels or the range.")


def _note_lengths(prepared: Prepared, rate: float, lengths: defaultdict[str, list[float]]) -> None:
    spans = prepared.activity
    seconds = (spans.stop - spans.first) / rate
    for index, length in zip(spans.value.astype(int).tolist(), seconds.tolist(), strict=True):
        lengths[prepared.classes[index]].append(length)


def _window(lengths: Sequence[Sequence[float]]) -> float:
    """The longest window that fits in a typical stretch of the briefest activity."""
    if not lengths:
        return _USUAL_WINDOW
    briefest = min(float(np.median(seconds)) for seconds in lengths)
    return max((window for window in _WINDOWS if window <= briefest), default=_WINDOWS[0])
