"""Federated, private, self-supervised learning for wearable sensors."""

from importlib import import_module
from typing import TYPE_CHECKING

from fedwear_common.errors import InputError, StudyError

if TYPE_CHECKING:
    from fedwear.personalising import personalize
    from fedwear.prediction import predict, stream
    from fedwear.simulating import simulate

__all__ = ["InputError", "StudyError", "personalize", "predict", "simulate", "stream"]

# Loaded on first use, so that `fedwear --help` does not wait for torch.
_HOMES = {
    "personalize": "fedwear.personalising",
    "predict": "fedwear.prediction",
    "simulate": "fedwear.simulating",
    "stream": "fedwear.prediction",
}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'fedwear' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
