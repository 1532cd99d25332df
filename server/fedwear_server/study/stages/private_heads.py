"""Linear heads from a handful of private releases, on public components of their inputs.

The first release counts the usable devices. With many units it also gives the scatter of the
components, to whiten them by. Then comes each class's mean, and gradient steps refine those. Every
choice follows from public numbers, or from earlier releases.
"""

from functools import partial
from math import sqrt

import numpy as np
import torch

from fedwear_common.learning.head_statistics import Released, read_sum
from fedwear_common.protocol.tasks import HeadStatistic
from fedwear_server.aggregation.federation import Total
from fedwear_server.privacy.prospects import noise_shares
from fedwear_server.study import head_updates
from fedwear_server.study.checkpoint import Cursor
from fedwear_server.study.design import Design
from fedwear_server.study.rounds import Rounds
from fedwear_server.study.stages.step import Step
from fedwear_server.study.stages.usable import UsableCount, stop, usable_counts, with_counts

_STAGE = "linear"
_SCATTER_FROM = 4.0  # The signal-to-noise ratio from which whitening repays its release.
_COUNT_SHARES = 0.1, 0.5  # The least and the most of the first release that go to the count.
_COUNT_CLARITY = 7.5  # The count's noise should fit this many times into the number of subjects.


def private_head_steps(design: Design) -> list[Step]:
    privacy = design.settings.privacy
    if not (design.spec.contract.targets and privacy.shares.linear):
        return []
    count = privacy.linear.rounds
    return [
        Step(_STAGE, _start, cost=0),
        Step(_STAGE, partial(_fit, count), count, turns=design.cohorts.most_turns(count)),
    ]


def _noise(rounds: Rounds) -> float:
    """Returns the deviation of the noise in one release's sum, when nobody is absent."""
    design = rounds.design
    return rounds.noises[_STAGE].multiplier * sqrt(noise_shares(design, design.cohorts.size))


def _start(rounds: Rounds) -> None:
    # How many segments there are is not known yet, and any real study has enough for all.
    people, noise = rounds.design.cohorts.size, _noise(rounds)
    for name in rounds.model.heads:
        ratio = None if rounds.design.by_segment else _ratio(rounds, name, people, noise)
        head_updates.start(rounds.model, name, rounds.design.public_components, ratio)


def _ratio(rounds: Rounds, target: str, units: float, noise: float) -> float:
    """Returns a tenth of a class's signal over the noise of all the releases together."""
    model, releases = rounds.model, rounds.settings.privacy.linear.rounds
    classes = max(2, model.heads[target].outputs)
    # A subject spreads their vector over all the classes. A segment gives all of it to one.
    signal = units / classes ** (1 if rounds.design.by_segment else 0.5)
    return float(signal / (noise * (len(model.heads) / releases) ** 0.5) / 10)


def _first_task(rounds: Rounds, count: int) -> HeadStatistic:
    model, people, noise = rounds.model, rounds.design.cohorts.size, _noise(rounds)
    least, most = _COUNT_SHARES
    needed = len(model.heads) * (_COUNT_CLARITY * noise / people) ** 2
    share = least if rounds.design.by_segment else min(max(needed, least), most)
    clear = min(_ratio(rounds, name, people, noise) for name in model.heads) >= _SCATTER_FROM
    if count > 2 and (clear or rounds.design.by_segment):
        return HeadStatistic(of="scatter", count_share=share)
    off_centre = count > 1 and any(head_updates.is_off_centre(model, n) for n in model.heads)
    return HeadStatistic(of="centre" if off_centre else "gradient", count_share=share)


def _fit(count: int, rounds: Rounds) -> None:
    model, noise = rounds.model, _noise(rounds) * len(rounds.model.heads) ** 0.5
    for index in rounds.remaining(count):
        cursor = rounds.state.cursor
        task, counts = HeadStatistic(of="gradient"), usable_counts(model, cursor)
        for name, found in counts.items():
            if found.too_low if cursor.counted > 1 else found.needs_no_second_look(noise):
                raise stop(rounds.design, name, found)
        if not counts:
            task = _first_task(rounds, count - index)
        elif (
            cursor.counted == 1 and index < count - 1 and any(c.suspicious for c in counts.values())
        ):
            task = HeadStatistic(of="count")
        total = rounds.round(_STAGE, task, index, clip=1)
        cursor = rounds.state.cursor
        if total:
            cursor = _apply(rounds, task, total, cursor, left=count - index - 1)
        rounds.finish_round(rounds.record(_STAGE, index, total), cursor)


def _apply(rounds: Rounds, task: HeadStatistic, total: Total, cursor: Cursor, left: int) -> Cursor:
    model, units = rounds.model, rounds.units(total)
    released = read_sum(task, model, total.vector, total.variance**0.5)
    if task.of == "count" or task.count_share:
        cursor = with_counts(rounds, released, total)
    counts = usable_counts(model, cursor)
    # Units without labels add nothing to a gradient, so they must not dilute its mean.
    giving = {name: _giving(counts[name], units) for name in released}
    means = {
        name: _mean(own, giving[name] if task.of == "gradient" else units)
        for name, own in released.items()
    }
    if task.of in ("centre", "scatter"):
        for name, mean in means.items():
            (head_updates.centre if task.of == "centre" else head_updates.whiten)(
                model.heads[name], mean
            )
    if task.of != "gradient":
        return cursor
    sizes = [len(mean.statistic) for mean in means.values()]
    stored = torch.tensor(np.frombuffer(cursor.velocity or bytes(4 * sum(sizes)), np.float32))
    noise, step = _noise(rounds), cursor.tail_rounds
    for (name, mean), velocity in zip(means.items(), stored.split(sizes), strict=True):
        ratio = _ratio(rounds, name, giving[name], noise)
        place = head_updates.StepContext(step, left, ratio, rounds.design.by_segment)
        head_updates.descend(model.heads[name], mean, velocity, place)
    return cursor.replace(velocity=stored.numpy().tobytes(), tail_rounds=step + 1)


def _giving(found: UsableCount, units: float) -> float:
    """Estimates the units that have labels. It is all of them unless the count says otherwise."""
    return min(units, max(found.count, 0) + 2 * found.noise + 1)


def _mean(released: Released, units: float) -> Released:
    return Released(0, 0, released.statistic / units, released.noise / units)
