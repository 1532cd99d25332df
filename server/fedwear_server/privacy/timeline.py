"""How each subject's epsilon grew over a study's rounds."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

from fedwear_common.privacy.accounting import Guarantee, epsilon
from fedwear_common.privacy.events import Event, merge
from fedwear_server.study.study import Outcome

T = TypeVar("T")
_MOST_LINES = 5


@dataclass(frozen=True)
class Timeline:
    """The epsilon, after some of the rounds, of subjects who were asked in the same ones."""

    subjects: tuple[str, ...]
    points: tuple[tuple[int, float], ...]


def timelines(outcome: Outcome, guarantee: Guarantee) -> tuple[Timeline, ...]:
    """Returns the costliest timeline first and the cheapest last, with a few between."""
    charges = outcome.charges
    asked: defaultdict[str, list[int]] = defaultdict(list)
    for index, charge in enumerate(charges):
        for subject in charge.cohort:
            asked[subject].append(index)
    price = cache(lambda events: epsilon(events, guarantee))
    alike: defaultdict[tuple[float, tuple[int, ...]], list[str]] = defaultdict(list)
    for subject in sorted(asked, key=lambda name: -price(outcome.provenance.subjects[name])):
        alike[price(outcome.inherited.get(subject, ())), tuple(asked[subject])].append(subject)

    def spend(subject: str, rounds: int) -> tuple[Event, ...]:
        own = (charges[index].event for index in asked[subject] if index < rounds)
        return merge([*outcome.inherited.get(subject, ()), *own])

    # Sampled releases need a numerical accountant, which is far slower than the closed form.
    sampled = any(charge.event.sample_rate < 1 for charge in charges)
    stages = [charge.event.stage for charge in charges]
    marks = {i for i in range(1, len(stages)) if stages[i] != stages[i - 1]}
    marks |= {*_spread(range(len(charges) + 1), 3 if sampled else 12)}
    return tuple(
        Timeline(tuple(names), tuple((n, price(spend(names[0], n))) for n in sorted(marks)))
        for names in _spread(list(alike.values()), 2 if sampled else _MOST_LINES)
    )


def _spread(items: Sequence[T], most: int) -> Sequence[T]:
    """Picks evenly spaced items, with the first and the last."""
    if len(items) <= most:
        return items
    return [items[round(i * (len(items) - 1) / (most - 1))] for i in range(most)]
