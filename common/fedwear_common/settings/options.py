"""The short names of the most used settings, as flags, arguments and Flower run config."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from fedwear_common.settings.layers import parse_assignment, read_layer
from fedwear_common.settings.names import dotted
from fedwear_common.settings.recipes import Layer

OPTIONS = {
    "data": "data.source",
    "recipe": "recipe",
    "seed": "seed",
    "sensors": "data.sensors",
    "label_fraction": "data.label_fraction",
    "test_subjects": "data.test_subjects",
    "validation_subjects": "data.validation_subjects",
    "folds": "data.folds",
    "from_run": "initial.run",
    "epsilon": "privacy.epsilon",
    "delta": "privacy.delta",
    "unit": "privacy.unit",
    "trust": "privacy.trust",
}


def chosen_settings(
    options: Mapping[str, object],
    config: str | Path | None = None,
    overrides: Mapping[str, object] | Iterable[str] = (),
) -> Layer:
    """Combines a file, then overrides (a mapping, or `key=value` texts), then the set options."""
    layer: dict[str, object] = {}
    if isinstance(overrides, Mapping):
        layer |= dotted(overrides)
    else:
        for assignment in overrides:
            layer |= parse_assignment(assignment)
    for name, value in options.items():
        if value is not None:
            layer[OPTIONS[name]] = str(value) if isinstance(value, Path) else value
    return dict(read_layer(Path(config), layer)) | layer if config else layer
