"""`privacy.json`: the events of a run, and the epsilons that follow from them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from math import isfinite
from pathlib import Path
from typing import Literal, Self

from pydantic import Field

from fedwear_common.privacy.accounting import Guarantee, epsilon
from fedwear_common.privacy.events import Event, merge
from fedwear_common.record import Record
from fedwear_common.settings.schema import Trust, Unit
from fedwear_common.stored import MIB, reading

PRIVACY_FILE = "privacy.json"
_LARGEST_FILE = 512 * MIB  # A subject takes a kilobyte or two.
Events = Mapping[str, tuple[Event, ...]]


class Spend(Record):
    epsilon: float
    events: tuple[Event, ...]


class StageSpend(Record):
    """`epsilon` is the stage's alone; stages compose to less than their sum."""

    epsilon: float
    noise_multiplier: float
    sample_rate: float
    steps: int


class Statement(Record):
    """Every epsilon is the largest over subjects. Without DP, all but `secure_sum` is unset.

    Attributes:
        personal: The model was adapted to one person, on their device.
        other_views: The same events priced for another adversary or a longer stretch: `local`,
            and for segments `minute`, `hour` and `subject`. None: too large to mean anything.
        epsilon_all_folds: For releasing every fold's model. `epsilon` is for releasing one, and
            `subjects` lists the costliest fold of each.
    """

    format: Literal[1] = 1
    synthetic: bool = False
    secure_sum: bool = True
    personal: bool = False
    unit: Unit | None = None
    trust: Trust | None = None
    delta: float | None = Field(default=None, ge=1e-100, lt=1)
    epsilon: float | None = None
    budget: float | None = None
    colluders: int | None = None
    segment_seconds: float | None = Field(default=None, gt=0)
    epsilon_all_folds: float | None = None
    other_views: dict[str, float | None] = {}
    stages: dict[str, StageSpend] = {}
    subjects: dict[str, Spend] = {}

    @classmethod
    def read(cls, path: Path) -> Self:
        with reading(path, _LARGEST_FILE, "Name a finished run."):
            return cls.model_validate_json(path.read_bytes())

    @property
    def guarantee(self) -> Guarantee | None:
        if self.unit is None or self.trust is None or self.delta is None:
            return None
        seconds, colluders = self.segment_seconds or 0.0, self.colluders or 0
        return Guarantee(self.unit, self.trust, self.delta, seconds, colluders=colluders)

    def priced(self, models: Sequence[Events], guarantee: Guarantee) -> Self:
        """With the figures that follow from each model's events: one, or one for each fold."""
        price = cache(lambda events: epsilon(events, guarantee))
        subjects: dict[str, tuple[Event, ...]] = {}
        together: dict[str, tuple[Event, ...]] = {}
        for model in models:
            for name, events in model.items():
                subjects[name] = max(subjects.get(name, ()), events, key=price)
                together[name] = together.get(name, ()) + events
        spends = {events for model in models for events in model.values()}
        # A deployment's test devices pay for a pooled score, which says nothing of the training.
        trained = [own for own in subjects.values() if any(e.stage != "evaluate" for e in own)]
        views = {name: largest(spends, view) for name, view in _views(guarantee).items()}
        return self.replace(
            unit=guarantee.unit,
            trust=guarantee.trust,
            delta=guarantee.delta,
            segment_seconds=guarantee.seconds if guarantee.unit == "segment" else None,
            epsilon=largest(spends, guarantee),
            epsilon_all_folds=largest(together.values(), guarantee) if len(models) > 1 else None,
            other_views={name: e if isfinite(e) else None for name, e in views.items()},
            stages=stage_spends(
                max(trained or subjects.values(), key=price, default=()), guarantee
            ),
            subjects={name: Spend(epsilon=price(e), events=e) for name, e in subjects.items()},
        )


def largest(spends: Iterable[tuple[Event, ...]], guarantee: Guarantee) -> float:
    return max((epsilon(events, guarantee) for events in set(spends)), default=0.0)


def _views(guarantee: Guarantee) -> dict[str, Guarantee]:
    views = {}
    if guarantee.trust == "distributed":
        views["local"] = replace(guarantee, trust="local")
    if guarantee.unit == "segment":
        views["minute"] = replace(guarantee, seconds=60, aligned=False)
        views["hour"] = replace(guarantee, seconds=3600, aligned=False)
        views["subject"] = replace(guarantee, unit="subject")
    return views


def stage_spends(events: Sequence[Event], guarantee: Guarantee) -> dict[str, StageSpend]:
    stages = {}
    for stage in dict.fromkeys(event.stage for event in events):
        own = merge(event for event in events if event.stage == stage)
        stages[stage] = StageSpend(
            epsilon=epsilon(own, guarantee),
            noise_multiplier=min(event.noise_multiplier for event in own),
            sample_rate=max(event.sample_rate for event in own),
            steps=sum(event.steps for event in own),
        )
    return stages
