"""The price of events: an upper bound on epsilon."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from math import ceil, exp, inf, isclose, isfinite, log, sqrt

import numpy as np

from fedwear_common.privacy.events import Event, merge
from fedwear_common.settings.schema import Trust, Unit

_SAMPLER_DELTA = 1e-4  # The share of delta set aside for the noise sampler's gap from a Gaussian.
_PRECISE_BELOW = 40  # Past this epsilon, numerical accountants need much memory and tell little.
_MIXTURES_BELOW = 600  # Past this epsilon, its exponential nears the end of float64.
_TAIL_DELTA = 0.01  # The share set aside for sampling unusually many of a stretch's segments.
# dp-accounting raises TypeError where its search for a mixture's tail finds nothing.
_NUMERICAL = (ArithmeticError, RuntimeError, TypeError, ValueError)


@dataclass(frozen=True)
class Guarantee:
    """What is to be hidden, and from whom.

    For the segment unit, `seconds` is the length of the hidden stretch. If `aligned`, it is a
    segment of a grid of that length; otherwise it may start anywhere. An event that allowed for
    fewer than `colluders` colluding devices is priced for that many.
    """

    unit: Unit
    trust: Trust
    delta: float
    seconds: float = 0.0
    aligned: bool = True
    colluders: int = 0


@dataclass(frozen=True, order=True)
class _Gaussian:
    """`touched` units, each sampled alone, each moving the mean by 1; `most` caps their total."""

    noise: float
    sample_rate: float = 1.0
    touched: int = 1
    most: int = 1
    steps: int = 1


def _seen_as(event: Event, guarantee: Guarantee) -> _Gaussian:
    """One step of an event, under a unit and trust that may not be its own."""
    honest = max(1, event.honest - max(0, guarantee.colluders - event.colluders))
    if guarantee.trust == "local":
        honest = 1  # Only the device's own share counts.
    noise = event.noise_multiplier * sqrt(honest / event.honest)
    if event.unit == "subject":
        # Removing a segment can turn the subject's clipped vector around.
        return _Gaussian(noise / 2 if guarantee.unit == "segment" else noise)
    touched = event.segments
    if guarantee.unit == "segment":
        same = guarantee.aligned and isclose(guarantee.seconds, event.segment_seconds)
        touched = 1 if same else min(touched, ceil(guarantee.seconds / event.segment_seconds) + 1)
    touched = max(touched, 1)
    most = min(touched, event.groups or touched)
    if event.sample_rate == 1:
        return _Gaussian(noise / most)
    return _Gaussian(noise, event.sample_rate, touched, most)


def epsilon(events: Iterable[Event], guarantee: Guarantee) -> float:
    merged = merge(events)
    if not merged:
        return 0.0
    clocks = {e.clock for e in merged if e.clock and isclose(e.segment_seconds, guarantee.seconds)}
    if len(clocks) > 1:  # A segment of one grid can straddle two of another.
        guarantee = replace(guarantee, aligned=False)
    steps: Counter[_Gaussian] = Counter()
    for event in merged:
        steps[_seen_as(event, guarantee)] += event.steps
    releases = tuple(sorted(replace(release, steps=count) for release, count in steps.items()))

    # By Azuma's inequality, the sampled and the ideal noise differ by a log-likelihood ratio of at
    # most `gap`, except with a probability that fits in the delta set aside if epsilon is under
    # `ceiling`. The gap scales the ideal delta too.
    drift, ceiling = sum(event.drift * event.steps for event in merged), 16.0
    rarity = 2 + log(4 / (guarantee.delta * _SAMPLER_DELTA))
    while (gap := drift + sqrt(2 * drift * (ceiling + rarity))) < 1:
        ideal = _price(releases, guarantee.delta * (1 - _SAMPLER_DELTA) * exp(-gap))
        if ideal <= ceiling:
            return ideal + 2 * gap
        ceiling = 1.25 * ideal
    return inf


def _unsampled(strength: float, delta: float) -> float:
    """Exact for Gaussians whose squared sensitivities over variances add up to `strength`."""
    from dp_accounting import get_epsilon_gaussian

    with np.errstate(divide="ignore"):
        return float(get_epsilon_gaussian(1 / sqrt(max(strength, 1e-100)), delta))


@lru_cache(maxsize=4096)
def _price(releases: tuple[_Gaussian, ...], delta: float) -> float:
    """The least of the bounds that apply. A numerical method that fails gives none."""
    bounds = [_unsampled(sum(r.steps * (r.most / r.noise) ** 2 for r in releases), delta)]
    if any(release.sample_rate < 1 for release in releases):
        method = _with_opacus if all(r.touched == 1 for r in releases) else _with_mixtures
        # Opacus warns of log(0) at a sample rate of 1.
        with warnings.catch_warnings(action="ignore"), suppress(*_NUMERICAL):
            for bound in method(releases, delta):
                bounds.append(bound)
    return max(0.0, min((bound for bound in bounds if isfinite(bound)), default=inf))


def _with_opacus(releases: tuple[_Gaussian, ...], delta: float) -> Iterator[float]:
    from opacus.accountants import PRVAccountant, RDPAccountant

    rough, precise = RDPAccountant(), PRVAccountant()
    rough.history = precise.history = [(r.noise, r.sample_rate, r.steps) for r in releases]
    yield (bound := float(rough.get_epsilon(delta)))
    if bound <= _PRECISE_BELOW:
        # The mesh is this error over the root of the steps, so the floor bounds time and memory.
        floor = sqrt(sum(release.steps for release in releases)) / 25_000
        yield float(precise.get_epsilon(delta, eps_error=max(bound / 200, 0.001, floor)))


def _with_mixtures(releases: tuple[_Gaussian, ...], delta: float) -> Iterator[float]:
    """Several sampled segments at once, which Opacus cannot price.

    Except with a small share of delta, no step samples more of them than a binomial quantile.
    Within it, a step is a mixture of Gaussians whose sensitivity is the number sampled.
    """
    from dp_accounting.pld import privacy_loss_distribution as pld
    from scipy.stats import binom

    steps = sum(release.steps for release in releases)
    rare, delta = delta * _TAIL_DELTA / steps, delta * (1 - _TAIL_DELTA)
    tops = {r: max(1, int(binom.isf(rare, r.touched, r.sample_rate))) for r in releases}
    worst = {r: min(r.most, top) / r.noise for r, top in tops.items()}
    yield (bound := _unsampled(sum(r.steps * shift**2 for r, shift in worst.items()), delta))

    usual = sum(r.steps * (min(r.most, r.touched * r.sample_rate) / r.noise) ** 2 for r in releases)
    too_long = sum(tops.values()) > 2000
    if too_long or max(worst.values()) > 25 or _unsampled(usual, delta) > _MIXTURES_BELOW:
        return

    def on_mesh(interval: float) -> float:
        mesh = {"value_discretization_interval": interval, "log_mass_truncation_bound": log(rare)}
        whole = pld.identity(interval)
        for r, top in tops.items():
            if r.sample_rate == 1:
                step = pld.from_gaussian_mechanism(r.noise, **mesh)
            else:
                counts = np.arange(top + 1)
                chances = binom.pmf(counts, r.touched, r.sample_rate)
                mixture = counts.clip(max=r.most), chances / chances.sum()
                step = pld.from_mixture_gaussian_mechanism(r.noise, *mixture, **mesh)
            whole = whole.compose(step.self_compose(r.steps))
        found = float(whole.get_epsilon_for_delta(delta))
        return found if found < _MIXTURES_BELOW else inf

    # Any mesh gives an upper bound. A coarse one shows how fine the next has to be.
    coarse = min(max(bound, 0.1), _MIXTURES_BELOW)
    yield (first := on_mesh(coarse / 200 / sqrt(steps)))
    if first < coarse / 4:
        yield on_mesh(max(first, coarse / 20) / 200 / sqrt(steps))
