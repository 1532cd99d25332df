"""From a recipe, a file and overrides to validated settings."""

import tomllib
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fedwear_common.errors import InputError
from fedwear_common.settings.recipes import FOR_OBJECTIVE, PRIVATE, RECIPES, Layer
from fedwear_common.settings.schema import Settings
from fedwear_common.stored import cause, read_toml, require_file

_LARGEST_FILE = 2**24
_DEEPEST = 8
_MOST_DOTS = 256  # In one assignment. tomllib needs memory in the square of a key's parts.
_HELD_OUT = {"data.test_subjects", "data.folds"}
_KIND = ("recipe", "privacy.epsilon", "privacy.unit")
# The settings that choose the others' defaults.
_DECIDING = (*_KIND, "privacy.shares.", "pretrain.objective")


def dotted(table: Mapping[str, object], prefix: str = "") -> dict[str, object]:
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


def read_layer(path: Path, above: Layer | None = None) -> Layer:
    """A study's TOML file, or a run's own `config.toml`, less what `above` displaces."""
    try:
        require_file(path, _LARGEST_FILE)
        table = read_toml(path)
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path}: {cause(error)}. Name a TOML file of settings.") from error
    of_run, above = table.pop("run", None), above or {}
    layer = dotted(table)
    displaced = _HELD_OUT if above.keys() & _HELD_OUT else set()
    if of_run:
        displaced = displaced | _former_defaults(layer, above)
    return {name: value for name, value in layer.items() if name not in displaced}


def _former_defaults(layer: Layer, above: Layer) -> set[str]:
    """A run's file spells out its recipe's defaults. They would mute another recipe or a budget."""
    kind = {name: layer[name] for name in _KIND if name in layer}
    if (objective := layer.get("pretrain.objective")) not in (
        None,
        resolve(kind).pretrain.objective,
    ):
        kind["pretrain.objective"] = objective  # It was chosen, so it outlasts the recipe.
    changed = kind | {name: value for name, value in above.items() if name.startswith(_DECIDING)}
    own, before, now = (dotted(resolve(each).model_dump()) for each in (layer, kind, changed))
    return {name for name in layer if own[name] == before[name] != now[name]}


def parse_assignment(text: str) -> Layer:
    """`section.key=value`. A value that is not TOML is text."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if text.count(".") > _MOST_DOTS:
        raise InputError(f"--set {key:.60}: it has over {_MOST_DOTS} dots. Use a --config file.")
    if not equals:
        raise InputError(f"--set {text:.60}: there is no value. Write section.key=value.")
    try:
        return dotted({key: tomllib.loads(f"value = {value}")["value"]})
    except (ValueError, RecursionError):
        return {key: value}


def _validate(layer: Layer) -> Settings:
    known = dotted(Settings().model_dump())
    table: dict[str, Any] = {}
    for name, value in layer.items():
        if name not in known:
            near = get_close_matches(name[:80], known, 1)
            hint = f"Did you mean {near[0]}?" if near else "docs/settings.md lists them."
            raise InputError(f"There is no setting {name:.80}. {hint}")
        *sections, key = name.split(".")
        place = table
        for section in sections:
            place = place.setdefault(section, {})
        place[key] = value
    try:
        return Settings.model_validate(table)
    except ValidationError as error:
        first = error.errors()[0]
        name = ".".join(part for part in first["loc"] if isinstance(part, str))
        fault = first["msg"].removeprefix("Value error, ")
        given = f"{name} = {first['input']!r:.200}: " if name else ""
        raise InputError(f"{given}{fault}.") from None


def resolve(chosen: Layer, beneath: Layer | None = None) -> Settings:
    """`chosen` is what the user said. Beneath it lie, in order: the defaults of a private
    study, the recipe, the objective's own, and `beneath`."""
    defaults = dotted(Settings().model_dump())
    said = _validate({k: v for k, v in chosen.items() if k.startswith(_DECIDING)})
    layer, recipe, privacy = defaults, RECIPES[said.recipe], said.privacy
    if privacy.epsilon:
        layer |= PRIVATE[privacy.unit]
        if "model.encoder" in recipe or said.pretrain.objective != "simclr":
            layer["privacy.shares.pretrain"] = 0.5  # Its encoder is what was asked for.
        elif not (privacy.shares.pretrain or privacy.shares.finetune):
            layer["model.encoder"] = "none"  # An untrained encoder only adds inputs to be noised.
    layer |= {**recipe, **FOR_OBJECTIVE.get(said.pretrain.objective, {})}
    return _validate(layer | dict(beneath or {}) | dict(chosen))
