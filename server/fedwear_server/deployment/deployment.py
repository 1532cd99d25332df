"""A run on real devices, from what the user asked for to the model on each of them."""

import hashlib
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

from fedwear_common.errors import InputError
from fedwear_common.flower.envelope import unwrap
from fedwear_common.learning.model_file import MODEL_FILE
from fedwear_common.names import natural
from fedwear_common.settings.recipes import Layer
from fedwear_common.settings.schema import Settings, TaskName
from fedwear_common.signals.sensors import SENSORS
from fedwear_common.storage import exclusive
from fedwear_server.deployment.availability import Availability, listed
from fedwear_server.deployment.federation import LiveFederation, Patience
from fedwear_server.deployment.fleet import Fleet
from fedwear_server.deployment.folder import SECRET, ServerFolder
from fedwear_server.deployment.proposals import proposals
from fedwear_server.launch.planning import check_same, design_for, open_run
from fedwear_server.launch.run import run_studies
from fedwear_server.results.results import Results
from fedwear_server.results.run_folder import Config, Origin, check_unused, claimed, versions
from fedwear_server.study.progress import Progress
from fedwear_server.study.split import Split, splits
from fedwear_server.study.study import Study


def deploy(
    server: ServerFolder,
    chosen: Layer,
    out: Path | None,
    patience: Patience,
    progress: Progress,
    *,
    resume: bool = False,
) -> Results:
    """Its subjects are the devices that were enrolled when the run began."""
    folder, stored, settings = open_run(chosen, out, resume=resume)
    with ExitStack() as stack:
        fleet = stack.enter_context(closing(Fleet(server, patience.deadline)))
        subjects = sorted(fleet.cards, key=natural)
        if stored:
            subjects = sorted(sum(dict(stored.origin.splits[0]).values(), ()), key=natural)
        made = splits(settings, subjects, None)
        study = Study(design_for(_complete(settings), made, 0))
        origin = Origin(
            data=f"{len(subjects)} devices",
            synthetic=bool(stored and stored.origin.synthetic),
            fingerprint=hashlib.sha256(server.authority().encode()).hexdigest(),
            versions=versions(),
            splits=tuple(made),
        )
        config = Config(settings=study.design.settings, origin=origin)
        if stored:
            check_same(stored, config, folder)

        # A device holds the keys of one sum at a time.
        stack.enter_context(exclusive(server.path / SECRET, "Another study is running. Wait."))
        fleet.refresh()
        if not fleet.up:
            raise InputError(server.not_up)
        availability = Availability(fleet, subjects, partial(proposals, study, folder, fleet.cards))
        federation = LiveFederation(fleet, availability, study.design, patience, progress)
        federation.assemble()
        _check_held_out(made[0], availability, named=bool(stored) or "data.test_subjects" in chosen)
        if any(greeting.synthetic for greeting in availability.greetings.values()):
            config = config.replace(origin=origin.replace(synthetic=True))
        availability.real = not config.origin.synthetic

        stack.enter_context(claimed(folder))
        if not stored:
            check_unused(folder)
        config.write(folder)
        results = run_studies([study], config, folder, lambda *_: federation, progress)
        progress.note(_deliver(fleet, subjects, folder))
        return results


def _complete(settings: Settings) -> Settings:
    """The server sees no recording, so what a simulation reads from the data must be given."""
    data, fatigue = settings.data, settings.fatigue
    if data.folds:
        raise InputError("A deployment trains one model. Use --test-subjects instead of folds.")
    described: dict[TaskName, object] = {
        "activity": data.classes,
        "fatigue": fatigue.range or fatigue.cutoff is not None,
    }
    tasks = tuple(t for t in described if described[t]) if data.tasks is None else data.tasks
    wanted = {
        "--sensors acc,...": data.sensors,
        "--set data.window=SECONDS": data.window,
        "--set data.classes=walk,sit,... (or data.tasks=none)": data.classes
        or ("activity" not in tasks and (tasks or data.tasks == ())),
        "--set fatigue.range=[0,10]": described["fatigue"] or "fatigue" not in tasks,
    }
    if missing := [remedy for remedy, given in wanted.items() if not given]:
        raise InputError(f"The server cannot look at the data. Add {' and '.join(missing)}.")
    sensors = tuple(name for name in SENSORS if name in (data.sensors or ()))
    return settings.replace(data=data.replace(source=None, sensors=sensors, tasks=tasks))


def _check_held_out(split: Split, availability: Availability, *, named: bool) -> None:
    """Before anything is spent. Test devices that were `named` may be for their owners' scores."""
    if shy := [name for name in split.validation if availability.declined(name, "score")]:
        raise InputError(
            "Validation devices must share their scores, and these do not, or have too few "
            f"left: {listed(shy)}. Ask their owners, or change --validation-subjects."
        )
    mute = (
        availability.declined(s, "score") and availability.declined(s, "pool") for s in split.test
    )
    if split.test and not named and all(mute):
        raise InputError(
            f"Every fifth device would be held out ({listed(split.test)}), and none would give a "
            "score. Give --test-subjects none, or three or more, or one that has --share-score."
        )


def _deliver(fleet: Fleet, subjects: list[str], folder: Path) -> str:
    fleet.refresh()
    subjects = [name for name in subjects if name in fleet.cards]
    parts, waiting = {"model": (folder / MODEL_FILE).read_bytes()}, list(subjects)
    for name, reply in fleet.ask("evaluate", dict.fromkeys(subjects, parts)).items():
        with suppress(ValueError):
            unwrap(reply, "kept")
            waiting.remove(name)
    done = f"{len(subjects) - len(waiting)} of {len(subjects)} devices have the model."
    return f"{done} --resume sends it again, for {listed(waiting)}." if waiting else done
