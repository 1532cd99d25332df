"""Federated, private, self-supervised learning for wearable sensors."""

from importlib import import_module
from typing import TYPE_CHECKING

from fedwear_common.errors import InputError, StudyError

if TYPE_CHECKING:
    from fedwear.analysis.embedding import embed
    from fedwear.analysis.prediction import predict, stream
    from fedwear.analysis.signals import read
    from fedwear.analysis.summary import summarize
    from fedwear.comparing import compare
    from fedwear.forecasting import forecast
    from fedwear.personalising import personalize
    from fedwear.simulating import simulate

__all__ = [
    "InputError",
    "StudyError",
    "compare",
    "embed",
    "forecast",
    "personalize",
    "predict",
    "read",
    "simulate",
    "stream",
    "summarize",
]

# Loaded on first use, so that `fedwear --help` does not wait for torch.
_MODULES = {
    "compare": "fedwear.comparing",
    "embed": "fedwear.analysis.embedding",
    "forecast": "fedwear.forecasting",
    "personalize": "fedwear.personalising",
    "predict": "fedwear.analysis.prediction",
    "read": "fedwear.analysis.signals",
    "simulate": "fedwear.simulating",
    "stream": "fedwear.analysis.prediction",
    "summarize": "fedwear.analysis.summary",
}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'fedwear' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
