"""A study's targets, as far as they follow from its settings without a look at any label."""

from collections.abc import Sequence

from fedwear_common.errors import InputError
from fedwear_common.settings.names import short_name
from fedwear_common.settings.recipes import GENERAL_ENCODER
from fedwear_common.settings.schema import (
    INVARIANT_ENCODER,
    ModelSettings,
    Settings,
    TargetSettings,
)
from fedwear_common.signals.sensors import SENSORS, SensorName
from fedwear_common.targets.kinds import Kind
from fedwear_common.targets.presets import PRESETS, target_order

USUAL_RATE = 50.0
USUAL_WINDOW = 4.0
"""Seconds, for a study that has no classes to fit its window to."""
_REGRESSION_WINDOW = 30.0
_SLOW_WINDOWS = (60.0, 30.0)


def slow_window(sensors: Sequence[SensorName], bout: float) -> float | None:
    """Returns the seconds of window for classes that may show in the heart or the skin.

    It is None unless there are such sensors, and the briefest class's typical `bout`, in seconds,
    holds several windows that are long enough for them.
    """
    bodily = any(SENSORS[name].physiological for name in sensors)
    return next((window for window in _SLOW_WINDOWS if bodily and bout >= 4 * window), None)


def stated_kind(name: str, own: TargetSettings) -> Kind | None:
    return own.kind or PRESETS.get(name) or own.stated_kind


def _described(own: TargetSettings) -> bool:
    return bool(own.classes or own.range or own.cutoff is not None)


def with_targets(settings: Settings, targets: dict[str, TargetSettings]) -> Settings:
    """Returns the settings of a study of exactly these targets, each of which has its kind."""
    names = settings.data.tasks or tuple(sorted(targets, key=target_order))
    complete = {
        name: own.replace(window=own.window or _REGRESSION_WINDOW)
        if (own := targets[name]).kind == "regression"
        else own
        for name in sorted(names, key=target_order)
    }
    model, privacy = _for_sensors(settings.model, settings.data.sensors or ()), settings.privacy
    frozen = privacy.epsilon and not (privacy.shares.pretrain or privacy.shares.finetune)
    if frozen and model.encoder != settings.model.encoder:
        model = model.replace(encoder="none")  # An untrained one only adds inputs to be noised.
    return settings.replace(data=settings.data.replace(tasks=names), targets=complete, model=model)


def _for_sensors(model: ModelSettings, sensors: Sequence[SensorName]) -> ModelSettings:
    """Gives the invariant encoder the motion sensors, or a study without them another encoder."""
    if model.encoder != INVARIANT_ENCODER or not sensors:
        return model
    given = model.sensors or sensors
    families = {SENSORS[name].features: name for name in given}
    if "acceleration" not in families:
        return model.replace(encoder=GENERAL_ENCODER, start="random")
    own = tuple(families[family] for family in ("acceleration", "rotation") if family in families)
    return model if set(own) == set(given) else model.replace(sensors=own)


def public_targets(settings: Settings, why: str) -> Settings:
    """Completes the targets, the window and the rate from the settings alone.

    Raises:
        InputError: Something would have to be read from the data, which `why` says is not allowed.
    """
    data, privacy = settings.data, settings.privacy
    names = data.tasks
    if names is None:
        names = tuple(name for name, own in settings.targets.items() if _described(own))
        classified = tuple(name for name in names if settings.target(name).classes)
        if privacy.epsilon and privacy.unit == "segment" and classified:
            names = classified  # The segment unit cannot hide a score that spans segments.
    undecided = data.tasks is None and not names
    remedies = [
        remedy for name in (PRESETS if undecided else names) if (remedy := _remedy(name, settings))
    ]
    if undecided:
        why += " Describe each target that your data has."
        remedies.append("To pretrain without labels, add --set data.tasks=none.")
    if remedies:
        raise InputError(f"{why} {' '.join(remedies)}")
    targets = {
        n: settings.target(n).replace(kind=stated_kind(n, settings.target(n))) for n in names
    }
    own = [
        each.window for each in targets.values() if each.kind == "classification" and each.window
    ]
    window = data.window or min([USUAL_WINDOW, *own])
    data = data.replace(window=window, rate=data.rate or USUAL_RATE)
    return with_targets(settings.replace(data=data), targets)


def _remedy(name: str, settings: Settings) -> str | None:
    """Says what the settings lack for this target. Only classes need a window to be chosen."""
    own = settings.target(name)
    classes = f"{short_name(f'targets.{name}.classes')}=walk,sit,..."
    scale = f'"{short_name(f"targets.{name}.range")}=[0,10]"'
    given: dict[str, object]
    match stated_kind(name, own):
        case "classification":
            given = {
                classes: own.classes,
                "data.window=SECONDS": settings.data.window or own.window,
            }
        case "regression":
            given = {scale: own.range or own.cutoff is not None}
        case _:
            return f"For {name}, add --set {classes} or --set {scale}."
    missing = [setting for setting, value in given.items() if not value]
    return f"For {name}, add --set {' --set '.join(missing)}." if missing else None
