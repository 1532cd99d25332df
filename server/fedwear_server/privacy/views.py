"""The same releases, priced for other secrets and stronger adversaries than the guarantee's."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from math import exp, log1p

from scipy.special import expit, ndtr

from fedwear_common.privacy.accounting import Guarantee, epsilon
from fedwear_common.privacy.events import Event

Price = Callable[[tuple[Event, ...]], float]
_CERTAIN_ABOVE = 100  # Past this epsilon, a guess can be right all but always.


def largest(spends: Iterable[tuple[Event, ...]], guarantee: Guarantee) -> float:
    """Returns the epsilon of the subject who was charged most."""
    return max((epsilon(events, guarantee) for events in set(spends)), default=0.0)


def replace_one(events: tuple[Event, ...], guarantee: Guarantee) -> float:
    """Returns epsilon where one unit's data is swapped for any other data, and not for zero.

    A swap moves a sum at most twice as far, which for a Gaussian is exactly half the noise. That
    bound gives up the gain from sampling. The other bound keeps it, and takes two steps through
    zero: two steps of (e, d) give (2e, (1 + exp(e)) d).
    """
    doubled = (e.replace(noise_multiplier=e.noise_multiplier / 2, sample_rate=1.0) for e in events)
    bounds = [epsilon(doubled, guarantee)]
    if any(event.sample_rate < 1 for event in events):
        cap = 1 + 2 * epsilon(events, guarantee)
        if cap < _CERTAIN_ABOVE:
            delta = guarantee.delta * exp(-log1p(exp(cap)))
            if (step := epsilon(events, replace(guarantee, delta=delta))) <= cap:
                bounds.append(2 * step)
    return min(bounds)


def other_views(guarantee: Guarantee) -> dict[str, Price]:
    """Returns how each of `Statement.other_views` prices one subject's events."""
    terms = {}
    if guarantee.trust == "distributed":
        terms["local"] = replace(guarantee, trust="local")
    if guarantee.unit == "segment":
        terms["minute"] = replace(guarantee, seconds=60, aligned=False)
        terms["hour"] = replace(guarantee, seconds=3600, aligned=False)
        terms["subject"] = replace(guarantee, unit="subject")
    prices: dict[str, Price] = {"replace": partial(replace_one, guarantee=guarantee)}
    return prices | {name: partial(epsilon, guarantee=own) for name, own in terms.items()}


def best_guess(spent: float | None, delta: float, *, sampled: bool) -> float:
    """Returns the most often that anyone can tell two equally likely neighbours apart.

    Releases without sampling compose to one Gaussian, whose size follows from epsilon and delta.
    With sampling, this is the bound that holds for any mechanism.
    """
    from dp_accounting import get_sigma_gaussian

    if spent is None or spent > _CERTAIN_ABOVE:
        return 1.0
    if sampled or not spent:
        return float(expit(spent) + delta * expit(-spent))
    return float(ndtr(0.5 / get_sigma_gaussian(spent, delta)))
