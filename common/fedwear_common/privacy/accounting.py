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
from fedwear_common.protocol.secure_aggregation.roster import quorum
from fedwear_common.settings.schema import Trust, Unit

_SAMPLER_DELTA = 1e-4  # The share of delta set aside for the noise sampler's gap from a Gaussian.
# Opacus's accountant adds about this much for its mesh. With it, both give a release one price.
_ACCOUNTANTS_MARGIN = 1.0055
_MOST_COMPOSED = 10**6  # Composing more steps numerically takes many seconds.
_ORDERS = (*range(2, 12), 14, 18, 24, 32, 48, 64, 128, 256)  # Whole orders are quick to price.
_NUMERICAL_BELOW = 600  # Past this epsilon, its exponential nears the end of float64.
_TAIL_DELTA = 0.01  # The share set aside for sampling unusually many of a stretch's segments.
# dp-accounting raises TypeError where its search for a mixture's tail finds nothing.
_NUMERICAL = (ArithmeticError, RuntimeError, TypeError, ValueError)


@dataclass(frozen=True)
class Guarantee:
    """A guarantee says what is to be hidden, and from whom.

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
    """Each of `touched` units is sampled alone and moves the mean by 1, up to `most` in all."""

    noise: float
    sample_rate: float = 1.0
    touched: int = 1
    most: int = 1
    steps: int = 1


def _unknown_share(event: Event, guarantee: Guarantee) -> float:
    """Returns the share of an event's noise variance that this guarantee's adversary lacks."""
    own = 1 / max(event.honest, event.cohort - event.colluders)
    if guarantee.trust == "local":
        return own
    if guarantee.colluders <= event.colluders:
        return 1.0
    overlap = 2 * quorum(event.cohort, event.colluders) - event.cohort
    if event.cohort and guarantee.colluders >= overlap:
        return own  # So many could have two survivor lists signed.
    return max(own, (event.honest + event.colluders - guarantee.colluders) / event.honest)


def _seen_as(event: Event, guarantee: Guarantee) -> _Gaussian:
    """Returns one step of an event, under a unit and trust that may not be its own."""
    noise = event.noise_multiplier * sqrt(_unknown_share(event, guarantee))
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
    """Returns an upper bound on the epsilon of all these events together, under the guarantee."""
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
    """Prices Gaussians exactly. `strength` adds up their squared sensitivities over variances."""
    from dp_accounting import get_epsilon_gaussian

    with np.errstate(divide="ignore"):
        return float(get_epsilon_gaussian(1 / sqrt(max(strength, 1e-100)), delta))


@lru_cache(maxsize=4096)
def _price(releases: tuple[_Gaussian, ...], delta: float) -> float:
    """Returns the least of the bounds that apply. A numerical method that fails gives none."""
    bounds = [_unsampled(sum(r.steps * (r.most / r.noise) ** 2 for r in releases), delta)]
    if any(release.sample_rate < 1 for release in releases):
        method = _subsampled if all(r.touched == 1 for r in releases) else _with_mixtures
        with warnings.catch_warnings(action="ignore"), suppress(*_NUMERICAL):
            for bound in method(releases, delta):
                bounds.append(bound)
    return max(0.0, min((bound for bound in bounds if isfinite(bound)), default=inf))


def _subsampled(releases: tuple[_Gaussian, ...], delta: float) -> Iterator[float]:
    """Yields Rényi DP's bound for one sampled segment, and then the privacy loss distribution's."""
    from dp_accounting import GaussianDpEvent, PoissonSampledDpEvent
    from dp_accounting.pld import PLDAccountant
    from dp_accounting.rdp import RdpAccountant

    def composed(accountant: PLDAccountant | RdpAccountant) -> float:
        for r in releases:
            step = PoissonSampledDpEvent(r.sample_rate, GaussianDpEvent(r.noise))
            accountant.compose(step, r.steps)
        return float(accountant.get_epsilon(delta))

    yield (bound := composed(RdpAccountant(_ORDERS)))
    # Any mesh gives an upper bound. The second term keeps one step's mesh to a bounded size.
    widest = max(1 / r.noise**2 + 20 / r.noise for r in releases)
    steps = sum(r.steps for r in releases)
    interval = max(bound / 100 / sqrt(steps), widest / 50_000)
    if interval < bound < 10 * _NUMERICAL_BELOW and steps <= _MOST_COMPOSED:
        found = composed(PLDAccountant(value_discretization_interval=interval))
        yield found * _ACCOUNTANTS_MARGIN if found < _NUMERICAL_BELOW else inf


def _with_mixtures(releases: tuple[_Gaussian, ...], delta: float) -> Iterator[float]:
    """Yields bounds for steps that can sample several of the hidden segments at once.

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
    if too_long or max(worst.values()) > 25 or _unsampled(usual, delta) > _NUMERICAL_BELOW:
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
        return found if found < _NUMERICAL_BELOW else inf

    # Any mesh gives an upper bound. A coarse one shows how fine the next has to be.
    coarse = min(max(bound, 0.1), _NUMERICAL_BELOW)
    yield (first := on_mesh(coarse / 200 / sqrt(steps)))
    if first < coarse / 4:
        yield on_mesh(max(first, coarse / 20) / 200 / sqrt(steps))
