"""A study's budget: what each stage is to get."""

from collections import Counter
from collections.abc import Sequence

from fedwear_common.errors import InputError
from fedwear_common.learning.model import Model
from fedwear_common.privacy.accounting import epsilon
from fedwear_common.privacy.events import Event
from fedwear_common.privacy.mechanism import Mechanism, Noise
from fedwear_server.aggregation.helper_sum import usual_minimum
from fedwear_server.privacy.calibration import Demand, calibrate
from fedwear_server.study.design import Design
from fedwear_server.study.stages.step import Step


def _noise(design: Design, stage: str, multiplier: float, steps: int) -> Noise:
    """Each instruction puts in its own clip, which the price does not depend on."""
    privacy = design.settings.privacy
    noise = Noise(
        unit=privacy.unit,
        trust=privacy.trust,
        multiplier=multiplier,
        clip=1,
        colluders=privacy.colluders,
        planned_steps=steps,
    )
    whole = stage == "statistics" or (stage == "linear" and design.spec.components)
    if whole or privacy.unit == "subject":
        return noise
    training = getattr(privacy, stage)
    return noise.replace(sample_rate=training.sample_rate, group=privacy.pretrain.group)


def plan_budget(design: Design, steps: Sequence[Step]) -> dict[str, Event]:
    """Returns, for each private stage, the most that a subject releases in it."""
    settings, privacy = design.settings, design.settings.privacy
    if privacy.epsilon is None:
        return {}
    turns: Counter[str] = Counter()
    for step in steps:
        turns[step.stage] += step.turns
    turns = +turns
    if not turns.keys() & ({"linear", "finetune"} if design.spec.contract.tasks else {"pretrain"}):
        raise InputError(
            "No share of the budget goes to a stage that can train this model. Set "
            "privacy.shares.linear, or privacy.shares.pretrain for a study without labels."
        )
    # No vector is longer than the whole model with its hidden layers.
    deep = design.with_hidden(design.spec.contract.tasks)
    deep = deep.replace(architecture=settings.model.architecture())
    longest = len(Model.initial(deep, 0).weights()) // 4
    size, with_helper = design.cohorts.size, design.aggregation == "helper"
    minimum = usual_minimum(size, private=True) if with_helper else 0
    demands = {}
    for stage, count in turns.items():
        noise = _noise(design, stage, 1, count)
        mechanism = Mechanism(longest, size, noise, stage == "pretrain", minimum, with_helper)
        event = mechanism.event(stage, 1, design.guarantee.seconds).replace(steps=count)
        event = event.on_clock(design.spec.contract)
        demands[stage] = Demand(getattr(privacy.shares, stage), event)
    earlier = {design.inherited.get(subject, ()) for subject in design.split.train}
    planned = calibrate(demands, privacy.epsilon, design.guarantee, earlier)
    for subject, events in design.inherited.items():
        if epsilon(events, design.guarantee) > privacy.epsilon:
            raise InputError(
                f"{settings.initial.run}: it already cost subject {subject!r} more than epsilon "
                f"{privacy.epsilon:g}. Raise --epsilon."
            )
    return planned


def noises(design: Design, budget: dict[str, Event]) -> dict[str, Noise]:
    return {
        s: _noise(design, s, event.noise_multiplier, event.steps) for s, event in budget.items()
    }
