"""Settings by their dotted names, and the other spellings that those go by."""

import re
from collections.abc import Mapping
from typing import Any

from fedwear_common.errors import InputError
from fedwear_common.settings.recipes import Layer
from fedwear_common.targets.presets import SHORT_SETTINGS

_DEEPEST = 8
_STAGES = ("pretrain", "linear", "finetune")
_FULL_NAMES = {
    **SHORT_SETTINGS,
    **{f"{stage}.batch": f"{stage}.batch_size" for stage in _STAGES},
    **{
        f"{section}{stage}.rate": f"{section}{stage}.learning_rate"
        for section in ("", "privacy.")
        for stage in _STAGES
    },
}
_SHORT_NAMES = {full: short for short, full in _FULL_NAMES.items()}
OF_TARGET = re.compile(r"targets\.([^.]*)\.([^.]*)")


def dotted(table: Mapping[str, object], prefix: str = "") -> dict[str, object]:
    """Flattens nested tables into one, whose keys are like `section.key`."""
    if prefix.count(".") > _DEEPEST:
        raise InputError(f"There is no setting {prefix[:60]}...: it is nested too deeply.")
    flat: dict[str, object] = {}
    for key, value in table.items():
        flat |= (
            dotted(value, f"{prefix}{key}.")
            if isinstance(value, Mapping)
            else {prefix + key: value}
        )
    return flat


def nested(layer: Layer) -> dict[str, Any]:
    """Undoes `dotted`. Raises ValueError where a name is both a value and a section."""
    table: dict[str, Any] = {}
    for name, value in layer.items():
        *sections, key = name.split(".")
        place = table
        for section in sections:
            if not isinstance(place := place.setdefault(section, {}), dict):
                raise ValueError(f"{name} lies inside another setting")
        place[key] = value
    return table


def full_name(name: str) -> str:
    """Returns the one name of a setting that the code uses."""
    return name.lower() if OF_TARGET.fullmatch(name) else _FULL_NAMES.get(name, name)


def short_name(name: str) -> str:
    """Returns the name of a setting that `config.toml` uses."""
    return _SHORT_NAMES.get(name, name)


def by_full_names(layer: Layer) -> dict[str, object]:
    """Where a layer spells one setting in two ways, the later one counts."""
    return {full_name(name): value for name, value in layer.items()}
