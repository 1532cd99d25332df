"""What a simulation needs to know of a data set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from fedwear_client.recordings.prepared import Labels, Prepared
from fedwear_common.errors import InputError
from fedwear_common.settings.schema import TargetSettings
from fedwear_common.signals.sensors import Preparation, SensorName


@dataclass(frozen=True)
class Protocols:
    """Public facts that a built-in data set supplies. Users' own data supplies none."""

    sensors: tuple[SensorName, ...] | None = None
    targets: Mapping[str, TargetSettings] = field(default_factory=dict)
    window_seconds: float | None = None
    test_subjects: tuple[str, ...] | None = None
    citation: str = ""


@dataclass(frozen=True)
class Layout:
    """What is public of some subjects' recordings: their sensors and each one's lowest rate."""

    rates: dict[SensorName, float]


class Dataset(Protocol):
    @property
    def location(self) -> str:
        """Opens this data set again from any process and folder."""

    @property
    def name(self) -> str:
        """For reports: no folder names."""

    @property
    def synthetic(self) -> bool: ...

    @property
    def subjects(self) -> tuple[str, ...]:
        """In natural order."""

    @property
    def protocols(self) -> Protocols: ...

    def fingerprint(self, *, public: bool) -> str:
        """Changes when the data does. A public one depends on no recorded value or label."""

    def layout(self, subjects: Sequence[str]) -> Layout: ...

    def load(self, subject: str, preparation: Preparation) -> Prepared:
        """Opens that subject's files alone."""


def wanted_labels(labels: Mapping[str, Labels], preparation: Preparation) -> Mapping[str, Labels]:
    """Returns a built-in data set's labels, for the targets that a preparation names and in their
    kinds.
    """
    if preparation.targets is None:
        return labels
    wanted = {}
    for name, kind in preparation.targets:
        own = labels.get(name) or Labels.empty()
        if kind == "classification" and own.classes is None:
            numbers, indices = np.unique(own.value, return_inverse=True)
            own = replace(
                own, value=indices.astype(np.float64), classes=tuple(f"{n:g}" for n in numbers)
            )
        elif kind == "regression" and own.classes is not None:
            raise InputError(f"The labels of {name} are text. Leave targets.{name}.kind unset.")
        wanted[name] = own
    return wanted
