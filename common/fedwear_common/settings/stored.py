"""Settings as the tables of a run's `config.toml`."""

from collections.abc import Mapping
from typing import Any

from fedwear_common.settings.names import by_full_names, dotted, nested, short_name
from fedwear_common.settings.schema import Settings
from fedwear_common.targets.presets import ACTIVITY, FATIGUE, PRESETS

_FORMAT_1_ONLY = ("privacy.linear.group", "privacy.finetune.group")

_FORMAT_1_VALUES = {"model.start": "random", "model.personal": False, "linear.discriminant": False}


def settings_table(settings: Settings) -> dict[str, Any]:
    layer = dotted(settings.model_dump(exclude_none=True))
    return nested({short_name(name): value for name, value in layer.items()})


def stored_layer(table: Mapping[str, object]) -> dict[str, object]:
    """Returns a run's settings by their full names, brought up to date."""
    layer = by_full_names(dotted(table))
    return _from_format_1(layer) if _FORMAT_1_ONLY[0] in layer else layer


def stored_settings(table: Mapping[str, object]) -> Settings:
    """Raises ValueError on tables that are not settings."""
    return Settings.model_validate(nested(stored_layer(table)))


def _from_format_1(layer: dict[str, object]) -> dict[str, object]:
    """Describes the same study in today's settings, so that a stopped one can go on."""
    listed = {name: value for name, value in layer.items() if isinstance(value, list)}
    tasks = listed.get("data.tasks", list(PRESETS))
    unused = tuple(f"targets.{name}." for name in PRESETS if name not in tasks)
    layer = {k: v for k, v in layer.items() if not k.startswith((*_FORMAT_1_ONLY, *unused))}
    if "data.tasks" in layer:
        layer |= {f"targets.{name}.kind": PRESETS[name] for name in PRESETS if name in tasks}
    for name, kind in PRESETS.items():
        if listed.get("finetune.tasks") == [name]:
            layer["finetune.tasks"] = [kind]
    if layer.get(f"targets.{FATIGUE}.hidden") == 0:
        del layer[f"targets.{FATIGUE}.hidden"]
    sensors = listed.get("data.sensors", [])
    skipped = any(name in sensors for name in ("ppg", "eda", "temp"))
    if layer.get("model.features") == "compact" and skipped and ACTIVITY in tasks:
        layer["model.features"] = "motion"
    if "privacy.epsilon" in layer:
        layer |= {"privacy.linear.method": "sgd", "privacy.count_first": False}
    else:
        layer = {name: value for name, value in layer.items() if not name.startswith("privacy.")}
    return layer | _FORMAT_1_VALUES
