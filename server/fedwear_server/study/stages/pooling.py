"""The mean score of test subjects who keep their own, through the secure sum."""

from collections.abc import Mapping

from fedwear_common.privacy.events import Event, merge
from fedwear_common.privacy.mechanism import Mechanism, Noise
from fedwear_common.protocol.secure_aggregation.roster import MAX_COHORT
from fedwear_common.protocol.tasks import Score
from fedwear_server.privacy.calibration import Demand, calibrate
from fedwear_server.study.design import Design
from fedwear_server.study.history import Pooled
from fedwear_server.study.rounds import Rounds


def pooling_budget(design: Design) -> tuple[Noise | None, tuple[Event, ...]]:
    """A test subject pays for nothing else, so its scores get the study's whole budget."""
    privacy, steps = design.settings.privacy, len(design.spec.contract.tasks)
    if privacy.epsilon is None:
        return None, ()
    noise = Noise(
        unit="subject", trust=privacy.trust, multiplier=1, clip=0.5, colluders=privacy.colluders
    )
    # The price is the same in a cohort of any size.
    event = Mechanism(1, MAX_COHORT, noise).event("evaluate", 0, 0).replace(steps=steps)
    [planned] = calibrate({"": Demand(1, event)}, privacy.epsilon, design.guarantee).values()
    return noise.replace(multiplier=planned.noise_multiplier), (planned,)


def pool_scores(rounds: Rounds) -> dict[str, Pooled]:
    design = rounds.design
    for task in design.spec.contract.tasks:
        if task not in rounds.state.pooled and (
            cohort := rounds.federation.pooling(design.split.test)
        ):
            rounds.pool(Score(target=task), cohort, pooling_budget(design)[0])
    return rounds.state.pooled


def pooling_events(pooled: Mapping[str, Pooled]) -> dict[str, tuple[Event, ...]]:
    events: dict[str, tuple[Event, ...]] = {}
    for each in pooled.values():
        if each.event:
            events |= {s: merge([*events.get(s, ()), each.event]) for s in each.subjects}
    return events
