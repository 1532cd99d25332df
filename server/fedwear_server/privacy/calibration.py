"""Dividing a budget among the stages, and finding the noise that spends it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from math import exp, log, log1p, sqrt

from scipy.optimize import brentq

from fedwear_common.errors import InputError
from fedwear_common.privacy.accounting import Guarantee, epsilon
from fedwear_common.privacy.events import Event
from fedwear_common.privacy.mechanism import LEAST_MULTIPLIER, MOST_MULTIPLIER


@dataclass(frozen=True)
class Demand:
    """A stage's share, and the most that it releases for one subject, at a multiplier of 1."""

    share: float
    event: Event

    def multiplier(self, strength: float) -> float:
        """Returns the noise at which the stage is about as revealing as one Gaussian release whose
        squared sensitivity over variance is `strength`.

        Such strengths add up (Dong, Roth and Su 2022).
        """
        steps, rate = self.event.steps, self.event.sample_rate
        inverse = strength / steps if rate == 1 else log1p(strength / steps / rate**2)
        return min(max(1 / sqrt(inverse), LEAST_MULTIPLIER), MOST_MULTIPLIER)

    def at(self, strength: float) -> Event:
        noise = self.multiplier(strength)
        return self.event.replace(noise_multiplier=noise, drift=self.event.drift * noise**2)


def calibrate(
    demands: Mapping[str, Demand],
    budget: float,
    guarantee: Guarantee,
    earlier: Collection[tuple[Event, ...]] = (),
) -> dict[str, Event]:
    """Returns the least noise that keeps everyone within the budget, after any of the `earlier`
    spends.
    """
    whole = sum(demand.share for demand in demands.values())
    # Accountants with their default precision report up to 0.01 more than the true epsilon.
    target = budget - min(0.012, budget / 4)

    def events(log_strength: float) -> dict[str, Event]:
        return {n: d.at(exp(log_strength) * d.share / whole) for n, d in demands.items()}

    def excess(log_strength: float) -> float:
        planned = events(log_strength).values()
        spend = max(epsilon([*past, *planned], guarantee) for past in earlier or [()])
        return log(min(max(spend, 1e-9), 1e9) / target)

    low = high = 2 * log(budget / 5)
    while excess(low) > 0:
        high, low = low, low - 1
        if low < -16:
            spent = max(epsilon(past, guarantee) for past in earlier or [()])
            raise InputError(
                f"epsilon {budget:g} leaves nothing for this study ({spent:.3g} is already spent). "
                "Raise --epsilon, or use fewer rounds."
            )
    while excess(high) <= 0 and high < 12:
        low, high = high, high + 1
    if excess(high) <= 0:
        return events(high)
    found = brentq(excess, low, high, xtol=2e-3)
    while excess(found) > 0:
        found -= 2e-3
    return events(found)
