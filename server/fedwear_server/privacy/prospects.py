"""What public numbers say of a private study before it spends anything."""

from collections.abc import Mapping
from math import ceil, sqrt

from fedwear_common.errors import InputError
from fedwear_common.privacy.events import Event
from fedwear_server.study.design import Design

# Below this, a head's weights are mostly noise on every data set that was tried.
_FEWEST_PEOPLE_A_CLASS = 0.8


def noise_shares(design: Design, asked: int) -> float:
    """Returns the variance of the noise in a sum, over the variance that the guarantee needs."""
    privacy = design.settings.privacy
    return asked if privacy.trust == "local" else asked / (asked - privacy.colluders)


def _noise_of_all_releases(design: Design, budget: Mapping[str, Event]) -> float:
    """Returns the noise, in clips, of one sum that is as revealing as all that teach the heads."""
    teaching = (event for stage, event in budget.items() if stage in ("linear", "finetune"))
    strength = sum(event.steps / event.noise_multiplier**2 for event in teaching)
    return sqrt(noise_shares(design, len(design.split.train)) / strength)


def check_prospects(design: Design, budget: Mapping[str, Event]) -> None:
    """Raises InputError if the noise would drown what the subjects know, unless the user insists.

    How much people have recorded is not known yet, so the segment unit is never refused.
    """
    privacy, targets = design.settings.privacy, design.spec.contract.targets
    if privacy.epsilon is None or privacy.insist or design.by_segment or not targets:
        return
    target = max(targets, key=lambda each: each.outputs)
    people, local = len(design.split.train), privacy.trust == "local"
    short = _FEWEST_PEOPLE_A_CLASS * max(2, target.outputs) / people
    if (short := short * _noise_of_all_releases(design, budget)) <= 1:
        return
    remedies = [f"use at least {ceil(people * short ** (1 + local))} training subjects"]
    if target.kind == "classification":
        remedies += ["merge classes", "use --unit segment, which hides less"]
    remedies += ["use --trust distributed"] * local
    what = f"{target.outputs} classes of {target.name}" if target.outputs > 1 else target.name
    raise InputError(
        f"At epsilon {privacy.epsilon:g}, {people} training subjects are too few to learn {what}: "
        "the model would be mostly noise, and the budget would be gone. Nothing was spent. Raise "
        f"--epsilon, or {', or '.join(remedies)}; `fedwear budget forecast` shows what each gives. "
        "To run it anyway, as in a trial, add --set privacy.insist=true."
    )
