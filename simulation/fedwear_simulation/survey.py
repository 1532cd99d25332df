"""Fills in what the settings leave open, from the data set.

Labels are looked at only without DP, and only those of training subjects.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from pydantic import TypeAdapter, ValidationError

from fedwear_client.recordings.prepared import Labels
from fedwear_common.errors import InputError
from fedwear_common.settings.names import short_name
from fedwear_common.settings.schema import Settings, TargetSettings
from fedwear_common.settings.targets import (
    USUAL_RATE,
    USUAL_WINDOW,
    public_targets,
    slow_window,
    stated_kind,
    with_targets,
)
from fedwear_common.signals.sensors import SENSORS, Preparation, SensorName, lowest_motion_rates
from fedwear_common.stored import cause
from fedwear_common.targets.kinds import MAX_CLASSES, Kind, TargetName
from fedwear_simulation.datasets.dataset import Dataset
from fedwear_simulation.hosts.pool import cores

_WINDOWS = (0.5, 1.0, 2.0, 4.0, 8.0)  # Seconds.
_COMMON_RATES = {30.0: USUAL_RATE, 23.75: 25.0, 19.0: 20.0}  # From the slowest that each serves.


def read_everyone(dataset: Dataset, subjects: Sequence[str], preparation: Preparation) -> None:
    """Loads each subject, so that a bad file stops the run at once, with its name."""
    if not dataset.synthetic:
        with ThreadPoolExecutor(cores()) as threads:
            list(threads.map(lambda name: len(dataset.load(name, preparation).signal), subjects))


def fill_in(settings: Settings, dataset: Dataset, train: Sequence[str]) -> Settings:
    """Returns the settings with their sensors, rate, window and targets."""
    data, usual, rates = settings.data, dataset.protocols, dataset.layout(train).rates
    needed = settings.model.sensors or ()
    sensors = _sensors(data.sensors or (*(usual.sensors or rates), *needed), rates, dataset)
    motion = [rates[name] for name in sensors if SENSORS[name].is_motion]
    rate = data.rate or _rate(motion)
    data = data.replace(
        source=dataset.location,
        sensors=sensors,
        rate=rate,
        lowest_rate=data.lowest_rate or (None if data.rate else _lowest_rate(rate, motion)),
        window=data.window or usual.window_seconds,
    )
    supplied = usual.targets
    targets = settings.targets | {n: _over(own, settings.target(n)) for n, own in supplied.items()}
    settings = settings.replace(data=data, targets=targets)
    if settings.privacy.epsilon:
        return public_targets(settings, "Under DP, settings may not be read from the data.")
    if supplied and set(data.tasks or targets) <= supplied.keys():
        return public_targets(settings, f"{dataset.name} does not say it all.")
    return _from_labels(settings, dataset, train)


def _over(supplied: TargetSettings, own: TargetSettings) -> TargetSettings:
    """Lays a user's settings over those of a data set, whose display names follow the classes."""
    if own.classes and supplied.classes and supplied.display:
        shown = dict(zip(map(str.casefold, supplied.classes), supplied.display, strict=True))
        supplied = supplied.replace(display=[shown.get(c.casefold(), c) for c in own.classes])
    return supplied.replace(**own.model_dump(exclude_none=True))


def _rate(recorded: Sequence[float]) -> float:
    """Chooses the study's rate from those of the motion sensors, which are public."""
    slowest = min(recorded, default=USUAL_RATE)
    common = (rate for least, rate in _COMMON_RATES.items() if slowest >= least)
    return next(common, max(10, round(slowest)))


def _lowest_rate(rate: float, recorded: Sequence[float]) -> float | None:
    """Returns the slowest motion that a model will be right on: a little under what it has seen."""
    if not recorded:
        return None
    sufficient = max(sensor.sufficient_rate for sensor in SENSORS.values() if sensor.is_motion)
    return min(sufficient, max(0.75 * min(rate, *recorded), rate / 2))


def _sensors(
    named: Sequence[SensorName], present: Mapping[SensorName, float], dataset: Dataset
) -> tuple[SensorName, ...]:
    if absent := [name for name in named if name not in present]:
        raise InputError(
            f"{dataset.location}: no training subject has the sensor {absent[0]}. "
            f"Choose among: {', '.join(present)}."
        )
    return tuple(name for name in SENSORS if name in named)


def _from_labels(settings: Settings, dataset: Dataset, train: Sequence[str]) -> Settings:
    data = settings.data
    assert data.rate

    def read(kinds: Mapping[str, Kind | None] | None) -> dict[str, list[Labels]]:
        assert data.sensors and data.rate
        wanted = None if kinds is None else tuple(kinds.items())
        lowest = lowest_motion_rates(data.sensors, data.lowest_rate)
        preparation = Preparation(
            sensors=data.sensors, rate=data.rate, targets=wanted, lowest_rates=lowest
        )
        read_everyone(dataset, train, preparation)
        found: defaultdict[str, list[Labels]] = defaultdict(list)
        for subject in train:
            for name, labels in dataset.load(subject, preparation).labels.items():
                found[name] += [labels] if len(labels.value) else []
        return {name: own for name, own in found.items() if own}

    names = data.tasks
    if names is None:
        names = tuple(dict.fromkeys([*read(None), *settings.targets]))
    kinds = {_named(name, dataset): stated_kind(name, settings.target(name)) for name in names}
    found = read(kinds)
    textual = [n for n in found if not kinds[n] and any(own.classes for own in found[n])]
    if any(own.classes is None for name in textual for own in found[name]):
        found = read(kinds | dict.fromkeys(textual, "classification"))  # Some wrote only numbers.
    targets, bouts = {}, []
    for name in names:
        own = settings.target(name)
        if name not in found:
            raise InputError(
                f"{dataset.location}: no training subject has {name} labels. Add them, "
                "or change data.tasks."
            )
        if found[name][0].classes is None:
            _check_scores(name, found[name], own, dataset.location)
            targets[name] = own.replace(kind="regression")
        else:
            classes, seconds = _classes(name, found[name], own, data.rate, dataset.location)
            slow = None if data.window else slow_window(data.sensors or (), seconds)
            targets[name] = own.replace(
                kind="classification", classes=classes, window=own.window or slow
            )
            bouts.append(own.window or seconds)
    # The longest window that fits in a typical bout of the briefest class.
    fitting = (window for window in _WINDOWS if window <= min(bouts, default=USUAL_WINDOW))
    window = data.window or max(fitting, default=_WINDOWS[0])
    return with_targets(settings.replace(data=data.replace(window=window)), targets)


def _named(name: str, dataset: Dataset) -> str:
    try:
        return TypeAdapter(TargetName).validate_python(name)
    except ValidationError as error:
        raise InputError(
            f"{dataset.location}: {name!r:.60} cannot name a target ({cause(error)}). Rename its "
            "label file, or name the targets in data.tasks."
        ) from None


def _classes(
    name: str, found: Sequence[Labels], own: TargetSettings, rate: float, location: str
) -> tuple[tuple[str, ...], float]:
    """Returns a target's classes, and the seconds of a typical bout of the briefest."""
    bouts: defaultdict[str, list[float]] = defaultdict(list)
    spellings: dict[str, str] = {}
    for labels in found:
        assert labels.classes
        seconds = ((labels.stop - labels.first) / rate).tolist()
        for index, length in zip(labels.value.astype(int).tolist(), seconds, strict=True):
            label = labels.classes[index]
            bouts[spellings.setdefault(label.casefold(), label).casefold()].append(length)
    if not own.classes and len(bouts) > MAX_CLASSES:
        raise InputError(
            f"{location}: {name} has {len(bouts)} classes, and the limit is {MAX_CLASSES}. "
            f"Check the label column, or set {short_name(f'targets.{name}.classes')}."
        )
    classes = own.classes or tuple(sorted(spellings.values()))
    typical = [float(np.median(bouts[c.casefold()])) for c in classes if c.casefold() in bouts]
    return classes, min(typical, default=USUAL_WINDOW)


def _check_scores(name: str, found: Sequence[Labels], own: TargetSettings, location: str) -> None:
    """Refuses scores on which a study would train, and then report a figure that means nothing."""
    low, high = min(each.value.min() for each in found), max(each.value.max() for each in found)
    said = f"{location}: the training subjects' {name} scores run from {low:g} to {high:g}"
    cutoff, limits = (short_name(f"targets.{name}.{key}") for key in ("cutoff", "range"))
    if low == high:
        raise InputError(
            f"{said}, so there is nothing to learn. Check the labels, or set data.tasks without it."
        )
    if own.cutoff is not None and not low < own.cutoff <= high:
        raise InputError(f"{said}, all on one side of {cutoff}. Choose one between them.")
    if own.range and not own.range[0] <= low < high <= own.range[1]:
        raise InputError(f"{said}, beyond {limits}. Correct the labels or the range.")
