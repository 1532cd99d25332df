"""The price of events: an upper bound on epsilon."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from math import ceil, inf, isclose, log, sqrt

from fedwear_common.privacy.events import Event, merge
from fedwear_common.settings import Trust, Unit

_SAMPLER_DELTA = 1e-4  # The share of delta set aside for the noise sampler's gap from a Gaussian.
_PRECISE_BELOW = 40  # Past this epsilon, numerical accountants need much memory and tell little.


@dataclass(frozen=True)
class Guarantee:
    """What is to be hidden, and from whom.

    For the segment unit, `seconds` is the length of the hidden stretch. If `aligned`, it is a
    segment of a grid of that length; otherwise it may start anywhere.
    """

    unit: Unit
    trust: Trust
    delta: float
    seconds: float = 0.0
    aligned: bool = True


@dataclass(frozen=True, order=True)
class _Gaussian:
    """`touched` units, each sampled alone, each moving the mean by 1; `most` caps their total."""

    noise: float
    sample_rate: float
    steps: int
    touched: int = 1
    most: int = 1


def _seen_as(event: Event, guarantee: Guarantee) -> _Gaussian:
    """An event under a unit and trust that may not be its own."""
    noise = event.noise_multiplier
    if guarantee.trust == "local":
        noise /= sqrt(event.honest)  # Only the device's own share counts.
    if event.unit == "subject":
        # Removing a segment can turn the subject's clipped vector around.
        return _Gaussian(noise / 2 if guarantee.unit == "segment" else noise, 1.0, event.steps)
    touched = event.segments
    if guarantee.unit == "segment":
        same = guarantee.aligned and isclose(guarantee.seconds, event.segment_seconds)
        touched = 1 if same else min(touched, ceil(guarantee.seconds / event.segment_seconds) + 1)
    touched = max(touched, 1)
    most = min(touched, event.groups or touched)
    if event.sample_rate == 1:
        return _Gaussian(noise / most, 1.0, event.steps)
    return _Gaussian(noise, event.sample_rate, event.steps, touched, most)


def epsilon(events: Iterable[Event], guarantee: Guarantee) -> float:
    merged = merge(events)
    if not merged:
        return 0.0
    releases = tuple(sorted(_seen_as(event, guarantee) for event in merged))
    ideal = _price(releases, guarantee.delta * (1 - _SAMPLER_DELTA))
    # By Azuma's inequality, the sampled and the ideal noise differ by a log-likelihood ratio of at
    # most `gap`, except with a probability that fits in the delta set aside.
    drift = sum(event.drift * event.steps for event in merged)
    surprise = ideal + 2 + log(4 / (guarantee.delta * _SAMPLER_DELTA))
    gap = drift + sqrt(2 * drift * surprise)
    return ideal + 2 * gap if gap < 1 else inf


def _unsampled(strength: float, delta: float) -> float:
    """Exact for Gaussians whose squared sensitivities over variances add up to `strength`."""
    from dp_accounting import get_epsilon_gaussian

    return float(get_epsilon_gaussian(1 / sqrt(strength), delta))


@lru_cache(maxsize=4096)
def _price(releases: tuple[_Gaussian, ...], delta: float) -> float:
    """The least of the bounds that apply."""
    bound = _unsampled(sum(r.steps * (r.most / r.noise) ** 2 for r in releases), delta)
    if all(release.sample_rate == 1 for release in releases):
        return bound
    if any(release.touched > 1 for release in releases):
        return min(bound, _price_groups(releases, delta))
    return min(bound, _price_with_opacus(releases, delta))


def _price_with_opacus(releases: tuple[_Gaussian, ...], delta: float) -> float:
    from opacus.accountants import PRVAccountant, RDPAccountant

    rough, precise = RDPAccountant(), PRVAccountant()
    rough.history = precise.history = [(r.noise, r.sample_rate, r.steps) for r in releases]
    with warnings.catch_warnings(action="ignore"):  # It warns of log(0) at a sample rate of 1.
        bound = float(rough.get_epsilon(delta))
        if bound > _PRECISE_BELOW:
            return bound
        return min(bound, float(precise.get_epsilon(delta, eps_error=max(bound, 0.2) / 200)))


def _price_groups(releases: tuple[_Gaussian, ...], delta: float) -> float:
    """Several sampled segments at once, which Opacus cannot price.

    Except with probability delta / 2, no step samples more of them than a binomial quantile.
    """
    from scipy.stats import binom

    rare = delta / 2 / sum(release.steps for release in releases)
    strength = sum(
        r.steps * (min(r.most, max(1, binom.isf(rare, r.touched, r.sample_rate))) / r.noise) ** 2
        for r in releases
    )
    return _unsampled(float(strength), delta / 2)
