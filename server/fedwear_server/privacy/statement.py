"""`privacy.json`: the events of a run, and the epsilons that follow from them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from math import isfinite
from pathlib import Path
from typing import Literal, Self

from pydantic import Field

from fedwear_common.privacy.accounting import Guarantee, epsilon
from fedwear_common.privacy.declarations import Declaration
from fedwear_common.privacy.events import Event, merge
from fedwear_common.record import Record
from fedwear_common.settings.schema import Trust, Unit
from fedwear_common.stored import MIB, reading
from fedwear_server.privacy.views import largest, other_views

PRIVACY_FILE = "privacy.json"
_LARGEST_FILE = 512 * MIB  # A subject takes a kilobyte or two.
Events = Mapping[str, tuple[Event, ...]]


class Spend(Record):
    """What one subject was charged, or in a statement without names, each of so many `people`."""

    epsilon: float
    events: tuple[Event, ...]
    people: int = Field(default=1, ge=1)


class StageSpend(Record):
    """What one stage would cost alone. Stages compose to less than their sum."""

    epsilon: float
    noise_multiplier: float
    sample_rate: float
    steps: int


class Statement(Record):
    """What a model's training revealed. Every epsilon is the largest over subjects.

    Without differential privacy, `unit` and all that follows it is unset.

    Attributes:
        personal: The model was adapted to one person, on their device.
        asked: How many people were asked to train the model. With folds, the most of any fold.
        declarations: Earlier models that this one grew from, and that are not counted because
            they were declared to be trained on other people.
        public_sources: The public data sets that the starting encoder was trained on.
        epsilon_all_folds: For releasing every fold's model. `epsilon` is for releasing one, and
            `subjects` lists the costliest fold of each.
        other_views: The same events priced for another secret or adversary. `replace` swaps a
            unit's data for any other, `local` trusts no other device, and `minute`, `hour` and
            `subject` are for many segments at once. None is too large to mean anything.
        protocols: The secure sums in which devices shared the noise. `passive` is that of fedwear
            0.1.0, which needs a server that follows it.
        sampled: Whether any release drew on a random sample of a subject's segments.
    """

    format: Literal[1] = 1
    synthetic: bool = False
    secure_sum: bool = True
    personal: bool = False
    asked: int | None = Field(default=None, ge=0)
    declarations: tuple[Declaration, ...] = ()
    public_sources: tuple[str, ...] = ()
    unit: Unit | None = None
    trust: Trust | None = None
    delta: float | None = Field(default=None, ge=1e-100, lt=1)
    epsilon: float | None = None
    budget: float | None = None
    colluders: int | None = None
    segment_seconds: float | None = Field(default=None, gt=0)
    epsilon_all_folds: float | None = None
    other_views: dict[str, float | None] = {}
    protocols: tuple[Literal["peers", "helper", "passive"], ...] = ()
    sampled: bool = False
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

    def anonymous(self) -> Self:
        """Returns a copy to pass on, with one unnamed group for those who were charged alike."""
        people: Counter[tuple[float, tuple[Event, ...]]] = Counter()
        for spend in self.subjects.values():
            people[spend.epsilon, spend.events] += spend.people
        # The order of the names would tell who is in which group.
        groups = sorted(people, key=lambda key: (-key[0], repr(key[1])))
        return self.replace(
            subjects={
                f"group {number}": Spend(epsilon=key[0], events=key[1], people=people[key])
                for number, key in enumerate(groups, 1)
            }
        )

    def priced(self, models: Sequence[Events], guarantee: Guarantee) -> Self:
        """Returns a copy with every figure derived from events.

        Args:
            models: Each subject's events for one model, or for each fold's.
        """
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
        views = {
            n: max(map(view, spends), default=0.0) for n, view in other_views(guarantee).items()
        }
        releases = [event for events in spends for event in events]
        shared = [event for event in releases if event.trust == "distributed"]
        people = {name: spend.people for name, spend in self.subjects.items()}
        return self.replace(
            unit=guarantee.unit,
            trust=guarantee.trust,
            delta=guarantee.delta,
            segment_seconds=guarantee.seconds if guarantee.unit == "segment" else None,
            epsilon=largest(spends, guarantee),
            epsilon_all_folds=largest(together.values(), guarantee) if len(models) > 1 else None,
            other_views={name: e if isfinite(e) else None for name, e in views.items()},
            protocols=tuple(sorted({event.aggregation or "passive" for event in shared})),
            sampled=any(event.sample_rate < 1 for event in releases),
            stages=stage_spends(
                max(trained or subjects.values(), key=price, default=()), guarantee
            ),
            subjects={
                name: Spend(epsilon=price(events), events=events, people=people.get(name, 1))
                for name, events in subjects.items()
            },
        )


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
