"""Reads the models of format 1, which had a place for activity and one for fatigue.

Each function takes stored fields, and hands on unchanged whatever is not of that format.
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from fedwear_common.targets.presets import ACTIVITY, FATIGUE

T = TypeVar("T")
_SCORES_BYTES = 8  # A model ended with the centre and scale of fatigue, even if it had none.


def _has(fields: Any, *keys: str) -> bool:
    return isinstance(fields, dict) and any(key in fields for key in keys)


def contract(fields: Any) -> Any:
    if not _has(fields, "classes", FATIGUE) or "targets" in fields:
        return _without(fields, "classes", FATIGUE)
    targets = []
    if classes := fields.get("classes"):
        framing = {key: fields.get(key) for key in ("window", "hop")}
        targets.append({"kind": "classification", "name": ACTIVITY, "classes": classes, **framing})
    if _has(score := fields.get(FATIGUE), "window"):
        targets.append({"kind": "regression", "name": FATIGUE, "hop": score["window"], **score})
    return _without(fields, "classes", FATIGUE) | {"targets": targets}


def _without(fields: Any, *keys: str) -> Any:
    return {k: v for k, v in fields.items() if k not in keys} if _has(fields, *keys) else fields


def _is_old_spec(fields: Any) -> bool:
    return (
        _has(fields, "fatigue_hidden")
        and _has(fields.get("contract"), "classes")
        and _has(fields.get("architecture"), "hidden")
    )


def spec(fields: Any) -> Any:
    if not _is_old_spec(fields):
        return fields
    inputs, architecture = fields["contract"], dict(fields["architecture"])
    widths = {"classes": architecture.pop("hidden"), FATIGUE: fields["fatigue_hidden"]}
    hidden = [width for key, width in widths.items() if inputs.get(key)]
    skipped = any(name in str(inputs.get("sensors")) for name in ("ppg", "eda", "temp"))
    if architecture.get("features") == "compact" and skipped and inputs["classes"]:
        architecture["features"] = "motion"
    return {"contract": inputs, "architecture": architecture, "hidden": hidden * any(hidden)}


def weights(old_spec: Any, packed: Any) -> Any:
    """Returns the flat weights of a model, given the stored fields of its spec."""
    spare = _is_old_spec(old_spec) and not old_spec["contract"].get(FATIGUE)
    return packed[:-_SCORES_BYTES] if spare and isinstance(packed, bytes) else packed


def snapshot(fields: Any) -> Any:
    if not _has(fields, "weights"):
        return fields
    return fields | {"weights": weights(fields.get("spec"), fields["weights"])}


def tensors(stored: Mapping[str, T], targets: Sequence[str]) -> dict[str, T]:
    """Returns a model file's tensors under today's names."""
    if "scores.centre" not in stored:
        return dict(stored)
    places = {name: f"head_list.{index}" for index, name in enumerate(targets)}
    if FATIGUE in places:
        places["scores"] = f"{places[FATIGUE]}.scores"
    renamed = {}
    for key, tensor in stored.items():
        first, rest = key.split(".", 1)
        if first != "scores" or first in places:
            renamed[f"{places.get(first, first)}.{rest}"] = tensor
    return renamed
