"""`fedwear server run --dry-run`: every check of a study that spends nothing."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from fedwear.owner_data import OwnerData
from fedwear_client.recordings.prepared import Prepared
from fedwear_client.recordings.windows import Windows
from fedwear_common.errors import InputError, StudyError
from fedwear_common.flower.internals import Unreachable
from fedwear_common.learning.spec import Contract
from fedwear_common.protocol.greeting import Role
from fedwear_common.protocol.secure_aggregation.roster import MIN_COHORT
from fedwear_common.signals.sensors import columns
from fedwear_common.storage import exclusive, is_locked
from fedwear_common.targets.kinds import Classification, Regression
from fedwear_server.deployment.deployment import BUSY, DeployedRun, check_held_out, meet_devices
from fedwear_server.deployment.fleet import Fleet
from fedwear_server.deployment.listing import described, listed
from fedwear_server.deployment.status import Patience, study_lock
from fedwear_server.deployment.tracker import asking_rounds
from fedwear_server.study.design import Design
from fedwear_simulation.datasets.catalogue import open_dataset

_MOST_PILOT_SUBJECTS = 32


def check_study(run: DeployedRun, patience: Patience, pilot: str | None) -> Iterator[str]:
    """Yields a line for each check that passes. No ledger and no run folder is written.

    Raises:
        InputError: The settings do not fit the pilot data, or the held-out devices.
        StudyError: Too few devices would take part, or the helper does not answer.
    """
    [study] = run.studies
    design, budget = study.design, study.design.settings.privacy.epsilon
    rounds = asking_rounds(study.phases[:-1])
    cost = f"It costs each up to epsilon {budget:g}" if budget else "It has no privacy guarantee"
    yield f"The study has {rounds} rounds, for {len(design.split.train)} devices. {cost}."
    if pilot:
        yield from _check_pilot(pilot, design)
    elif design.spec.contract.targets:
        yield "Labels were not checked, since devices keep them private. Add --pilot PATH."
    if design.aggregation == "helper":
        yield _check_helper(run)
    yield from _check_devices(run, patience)
    yield "Nothing was spent."


def _check_pilot(path: str, design: Design) -> Iterator[str]:
    contract = design.spec.contract
    people = _read_pilot(path, design)
    for sensor, place in columns(contract.sensors).items():
        if not any(np.isfinite(p.signal[p.stretches.first][:, place]).any() for p in people):
            raise InputError(f"{path}: it has no recording of {sensor}. Change --sensors.")
    if not any(len(Windows.cut(own, *contract.framing(None))) for own in people):
        raise InputError(f"{path}: no recording is as long as a window. Shorten data.window.")
    for target in contract.targets:
        if isinstance(target, Classification):
            yield _check_classes(path, people, target, contract)
        else:
            yield _check_scores(path, people, target, contract)


def _read_pilot(path: str, design: Design) -> list[Prepared]:
    """Reads one person's file, or some of the people in a folder or a data set."""
    preparation, options = design.spec.contract.preparation(), design.settings.data.reading
    try:
        dataset = open_dataset(path, options)
    except InputError:
        if not Path(path).exists():
            raise
        return [OwnerData.open(path, "pilot", options).load(preparation)]
    return [dataset.load(name, preparation) for name in dataset.subjects[:_MOST_PILOT_SUBJECTS]]


def _check_classes(
    path: str, people: list[Prepared], target: Classification, contract: Contract
) -> str:
    windows = (Windows.cut(own, *contract.framing(target.name)) for own in people)
    found = np.concatenate([own.classes(target.name, target.classes) for own in windows])
    *counts, others = np.bincount(found[found >= 0], minlength=len(target.classes) + 1).tolist()
    if absent := [name for name, count in zip(target.classes, counts, strict=True) if not count]:
        labels = (own.labels[target.name] for own in people if target.name in own.labels)
        own = sorted({name for each in labels for name in each.classes or ()})
        raise InputError(
            f"{path}: no window of {target.name} is labelled {listed(absent)}. Its labels are: "
            f"{listed(own) or 'none'}. Spell the study's classes as the devices do."
        )
    each = ", ".join(f"{count} {name}" for name, count in zip(target.classes, counts, strict=True))
    ignored = f" The study ignores {others} with other labels." if others else ""
    return f"The pilot's windows of {target.name}: {each}.{ignored}"


def _check_scores(path: str, people: list[Prepared], target: Regression, contract: Contract) -> str:
    windows = (Windows.cut(own, *contract.framing(target.name)) for own in people)
    scores = np.concatenate([own.scores(target.name) for own in windows])
    if not len(scores := scores[np.isfinite(scores)]):
        raise InputError(f"{path}: no window has a label of {target.name}. Check data.tasks.")
    low, high = scores.min(), scores.max()
    said = f"{target.name} runs from {low:g} to {high:g}"
    if target.range and not target.range[0] <= low <= high <= target.range[1]:
        raise InputError(f"{path}: {said}, beyond the study's range. Correct the range.")
    return f"In the pilot's {len(scores)} labelled windows, {said}."


def _check_helper(run: DeployedRun) -> str:
    helper, secret = run.source.server.site().helper, run.source.server.enrolment_secret()
    assert helper and secret
    try:
        helper.ask(secret, b"")  # It refuses an empty query, and records nothing.
    except ConnectionError as error:
        raise StudyError(f"The helper at {helper.address} does not answer: {error}.") from error
    return f"The helper at {helper.address} answers."


def _check_devices(run: DeployedRun, patience: Patience) -> Iterator[str]:
    server, design = run.source.server, run.studies[0].design
    try:
        with closing(server.control()) as control:
            control.sessions()
    except Unreachable:
        yield f"No device was asked. {server.not_up}"
        return
    if is_locked(study_lock(server)):
        yield "No device was asked, since another study is running."
        return
    with exclusive(study_lock(server), BUSY), closing(Fleet(server, patience.deadline)) as fleet:
        availability = meet_devices(run, fleet)
        availability.refresh(insist=True)
    split = design.split
    role: Role = "train"
    declined = {s for s in split.train if availability.declined(s, role)}
    unheard = {s for s in split.train if s not in availability.greetings} - declined
    reasons = {s: availability.absence(s, role) or "" for s in split.train if s in declined}
    reasons |= {s: "not connected, so not asked" for s in split.train if s in unheard}
    count = f"{len(split.train) - len(reasons)} of {len(split.train)} devices agree to train"
    said = f"{count} ({described(reasons)})." if reasons else f"{count}."
    if len(split.train) - len(declined) < (MIN_COHORT if design.aggregation else 1):
        raise StudyError(f"The study could not begin: {said}")
    agreed = [name for name in split.train if name not in reasons]
    if agreed and (missing := availability.missing_sensors(agreed, design.spec.contract.sensors)):
        if not unheard:
            raise StudyError(f"No device has recorded {missing[0]}. Change --sensors.")
        said += f" None of them has recorded {missing[0]}."
    check_held_out(run, availability)
    yield said
