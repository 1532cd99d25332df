"""From a recipe, a file and overrides to validated settings."""

import tomllib
from difflib import get_close_matches
from pathlib import Path

from pydantic import ValidationError

from fedwear_common.errors import InputError
from fedwear_common.plugins import installed
from fedwear_common.settings.applicability import DP_SGD_KEYS, why_unread
from fedwear_common.settings.names import (
    OF_TARGET,
    by_full_names,
    dotted,
    full_name,
    nested,
    short_name,
)
from fedwear_common.settings.recipes import (
    FOR_OBJECTIVE,
    GENERAL_ENCODER,
    PRIVATE,
    PRIVATE_COMPONENTS,
    RANDOM_START,
    RECIPES,
    SEGMENT_TUNING,
    Layer,
)
from fedwear_common.settings.schema import (
    INVARIANT_ENCODER,
    ModelSettings,
    Settings,
    TargetSettings,
)
from fedwear_common.settings.stored import stored_layer
from fedwear_common.stored import cause, read_toml, require_file
from fedwear_common.targets.presets import SHORT_SETTINGS

_LARGEST_FILE = 2**24
_MOST_DOTS = 256  # In one assignment. tomllib needs memory in the square of a key's parts.
_UNITS = "data.units"  # Text, or a table by sensor.
_HELD_OUT = {"data.test_subjects", "data.folds"}
_KIND = ("recipe", "privacy.epsilon", "privacy.unit")
# The settings that choose the others' defaults.
_DECIDING = (*_KIND, "privacy.shares.", "pretrain.objective")


def read_layer(path: Path, above: Layer | None = None) -> Layer:
    """Reads a study's TOML file, or a run's own `config.toml`, less what `above` displaces."""
    try:
        require_file(path, _LARGEST_FILE)
        table = read_toml(path)
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path}: {cause(error)}. Name a TOML file of settings.") from error
    of_run, above = table.pop("run", None), by_full_names(above or {})
    layer = stored_layer(table) if of_run else dotted(table)
    displaced = _HELD_OUT if above.keys() & _HELD_OUT else set()
    if of_run:
        displaced = displaced | _former_defaults(layer, above)
    layer = {name: value for name, value in layer.items() if name not in displaced}
    if not of_run:
        return layer
    settings = resolve(layer | above)  # A run's file holds every setting, read or not.
    return {name: value for name, value in layer.items() if not why_unread(name, settings)}


def _former_defaults(layer: Layer, above: Layer) -> set[str]:
    """Finds the defaults in a run's file that would override those of a new recipe or budget."""
    kind = {name: layer[name] for name in _KIND if name in layer}
    if (objective := layer.get("pretrain.objective")) not in (
        None,
        resolve(kind).pretrain.objective,
    ):
        kind["pretrain.objective"] = objective  # It was chosen, so it outlasts the recipe.
    changed = kind | {name: value for name, value in above.items() if name.startswith(_DECIDING)}
    own, before, now = (dotted(resolve(each).model_dump()) for each in (layer, kind, changed))
    return {name for name in layer if own[name] == before.get(name) != now.get(name)}


def parse_assignment(text: str) -> Layer:
    """Reads `section.key=value`. A value that is not TOML is text."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if text.count(".") > _MOST_DOTS:
        raise InputError(f"--set {key:.60}: it has over {_MOST_DOTS} dots. Use a --config file.")
    if not equals:
        raise InputError(f"--set {text:.60}: there is no value. Write section.key=value.")
    try:
        return dotted({key: tomllib.loads(f"value = {value}")["value"]})
    except (ValueError, RecursionError):
        return {key: value}


def _check_known(chosen: Layer) -> None:
    known = [*dotted(Settings().model_dump()), _UNITS]
    for name in (name for name in chosen if name.rpartition(".")[0] != _UNITS):
        match = OF_TARGET.fullmatch(full_name(name))
        if not (match[2] in TargetSettings.model_fields if match else full_name(name) in known):
            target = f"targets.{match[1] if match else 'NAME'}"
            of_targets = (f"{target}.{key}" for key in TargetSettings.model_fields)
            near = get_close_matches(name[:80], [*known, *of_targets, *SHORT_SETTINGS], 1)
            hint = f"Did you mean {near[0]:.80}?" if near else "docs/settings.md lists them."
            raise InputError(f"There is no setting {name:.80}. {hint}")


def _validate(layer: Layer, typed: Layer) -> Settings:
    """`layer` goes by full names. An error spells a setting as it is in `typed`."""
    try:
        return Settings.model_validate(nested(layer))
    except ValidationError as error:
        first = error.errors()[0]
        name = ".".join(part for part in first["loc"] if isinstance(part, str))
        name = short_name(name) if short_name(name) in typed else name.removesuffix(".[key]")
        fault = first["msg"].removeprefix("Value error, ")
        given = f"{name:.80} = {first['input']!r:.200}: " if name else ""
        raise InputError(f"{given}{fault}.") from None
    except ValueError as error:
        raise InputError(f"{error}. Give one of the two.") from None


def resolve(chosen: Layer, beneath: Layer | None = None) -> Settings:
    """Combines what the user has `chosen` with the defaults.

    From the bottom up, the layers are the defaults of the encoder, those of a private study, the
    recipe, the objective's own, `beneath`, and `chosen`.
    """
    _check_known(chosen)
    given = by_full_names(chosen)
    said = _validate({k: v for k, v in given.items() if k.startswith(_DECIDING)}, chosen)
    above = {**RECIPES[said.recipe], **FOR_OBJECTIVE.get(said.pretrain.objective, {})}
    above |= by_full_names(beneath or {}) | given
    layer = (_for_privacy(said, above) if said.privacy.epsilon else {}) | above
    return _validate(dotted(Settings().model_dump()) | _for_encoder(layer) | layer, chosen)


def _for_privacy(said: Settings, above: Layer) -> dict[str, object]:
    """Returns the defaults of a private study, given the layers above them."""
    privacy, random = said.privacy, _starts_random(above)
    layer, own_network = dict(PRIVATE[privacy.unit]), "model.encoder" in RECIPES[said.recipe]
    pretrains, tunes = bool(privacy.shares.pretrain), bool(privacy.shares.finetune)
    if own_network or said.pretrain.objective != "simclr":
        layer["privacy.shares.pretrain"], pretrains = 0.5, True  # Its encoder was asked for.
    if random and not (pretrains or tunes):
        layer["privacy.shares.finetune"], tunes = 0.9, True  # It knows nothing yet.
    if not _has_components(above, any_encoder=privacy.unit == "segment" and not own_network):
        layer["privacy.linear.method"] = "sgd"
        wanted = above.get("model.start") or above.get("model.features") == "none"
        # Without components, a frozen encoder only adds inputs to be noised.
        return layer if pretrains or tunes or wanted else layer | {"model.encoder": "none"}
    layer |= {**PRIVATE_COMPONENTS, "model.personal": privacy.unit == "subject"}
    if privacy.unit == "segment":
        layer |= SEGMENT_TUNING["random" if random else "trained"]
    if pretrains or (tunes and random):
        layer["privacy.shares.statistics"] = 0.1  # The count cannot wait for the heads.
    return layer | ({"privacy.linear.rounds": 3} if said.recipe == "quick" else {})


def _starts_random(layer: Layer) -> bool:
    """Says whether a layer asks for an encoder that has neither public nor earlier weights."""
    named = layer.get("model.encoder", INVARIANT_ENCODER)
    random = named != INVARIANT_ENCODER or layer.get("model.start") == "random"
    return random and named != "none" and not layer.get("initial.run")


def _has_components(layer: Layer, *, any_encoder: bool) -> bool:
    """Says whether a private study's heads are to learn on components.

    Args:
        any_encoder: There are enough units to whiten inputs that have no public components.
    """
    if method := layer.get("privacy.linear.method"):
        return method == "components"
    model = dotted(ModelSettings().model_dump(), "model.") | _for_encoder(layer) | dict(layer)
    start = model["model.encoder"], model["model.start"], layer.get("model.features", "rich")
    return (
        (start == (INVARIANT_ENCODER, "public", "rich") or (any_encoder and start[0] != "none"))
        and layer.get("privacy.shares.linear") != 0
        and not any(f"privacy.linear.{key}" in layer for key in DP_SGD_KEYS)
    )


def _for_encoder(layer: Layer) -> dict[str, object]:
    """Returns the defaults that follow from what a layer says of the encoder."""
    usual = ModelSettings()
    own_inputs = any(
        layer.get(f"model.{key}") not in (None, getattr(usual, key))
        for key in ("inputs", "scaling")
    )
    encoder = layer.get("model.encoder", GENERAL_ENCODER if own_inputs else usual.encoder)
    random = encoder != INVARIANT_ENCODER or layer.get("model.start") == "random"
    # Invariant signals alone would hide from a user's encoder how the device is held.
    inputs = {"model.inputs": "both"} if str(encoder) in installed("encoders") else {}
    return {"model.encoder": encoder, **inputs, **(RANDOM_START if random else {})}
