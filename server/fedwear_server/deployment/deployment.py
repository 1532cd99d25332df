"""A run on real devices, from what the user asked for to the model on each of them."""

import hashlib
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from fedwear_common.errors import InputError
from fedwear_common.flower.envelope import unwrap
from fedwear_common.learning.model_file import MODEL_FILE
from fedwear_common.learning.spec import Contract
from fedwear_common.names import natural
from fedwear_common.settings.recipes import Layer
from fedwear_common.settings.schema import Settings
from fedwear_common.settings.targets import public_targets
from fedwear_common.signals.sensors import SENSORS
from fedwear_common.storage import exclusive
from fedwear_server.deployment.availability import Availability, listed
from fedwear_server.deployment.federation import LiveFederation, Patience
from fedwear_server.deployment.fleet import Fleet
from fedwear_server.deployment.folder import SECRET, ServerFolder
from fedwear_server.deployment.proposals import proposals
from fedwear_server.launch.run import Run
from fedwear_server.privacy.participants import Marks, Participants, mark
from fedwear_server.results.results import Results
from fedwear_server.results.run_folder import Config, Origin, versions
from fedwear_server.study.progress import Progress
from fedwear_server.study.split import Split, splits


@dataclass(frozen=True)
class DeviceSource:
    """A `SubjectSource` whose subjects are the devices that were enrolled when the run began."""

    server: ServerFolder
    stored: Config | None

    @property
    def subjects(self) -> list[str]:
        if self.stored:
            return sorted(sum(dict(self.stored.origin.splits[0]).values(), ()), key=natural)
        return sorted(self.server.devices(), key=natural)

    def splits(self, settings: Settings) -> list[Split]:
        return splits(settings, self.subjects, None)

    def complete(self, settings: Settings, split: Split) -> Settings:
        return _complete(settings)

    def origin(self, settings: Settings, splits: Sequence[Split]) -> Origin:
        return Origin(
            data=f"{len(self.subjects)} devices",
            synthetic=bool(self.stored and self.stored.origin.synthetic),
            fingerprint=hashlib.sha256(self.server.authority().encode()).hexdigest(),
            versions=versions(),
            splits=tuple(splits),
        )

    def marks(self, subjects: Sequence[str], contract: Contract, *, public: bool) -> Marks:
        cards = self.server.devices()
        return {s: [mark("identity", cards[s].identity)] for s in subjects if s in cards}

    def title(self, split: Split) -> str:
        return f"{len(split.train)} of {len(self.subjects)} devices"


def deploy(
    server: ServerFolder,
    chosen: Layer,
    out: Path | None,
    patience: Patience,
    progress: Progress,
    *,
    resume: bool = False,
) -> Results:
    """Runs a study on a server's devices, and sends them the model."""
    server.authority()
    server.secret()
    run = Run.open(chosen, out, lambda _, stored: DeviceSource(server, stored), resume=resume)
    [study], subjects = run.studies, run.source.subjects
    with (
        closing(Fleet(server, patience.deadline)) as fleet,
        # A device holds the keys of one sum at a time.
        exclusive(server.path / SECRET, "Another study is running. Wait."),
    ):
        fleet.refresh()
        if not fleet.up:
            raise InputError(server.not_up)
        propose = partial(proposals, study, run.folder, fleet.cards)
        availability = Availability(fleet, subjects, propose)
        federation = LiveFederation(fleet, availability, study.design, patience, progress)
        federation.assemble()
        named = run.resume or "data.test_subjects" in chosen
        _check_held_out(study.design.split, availability, named=named)
        if any(greeting.synthetic for greeting in availability.greetings.values()):
            origin = run.config.origin.replace(synthetic=True)
            run = replace(run, config=run.config.replace(origin=origin))
        availability.real = not run.config.origin.synthetic
        results = run.execute(lambda *_: federation, progress)
        progress.note(_deliver(fleet, subjects, run.folder))
        return results


def _complete(settings: Settings) -> Settings:
    """The server sees no recording, so what a simulation reads from the data must be given."""
    data = settings.data
    if data.folds:
        raise InputError("A deployment trains one model. Use --test-subjects instead of folds.")
    why = "The server cannot look at the data."
    if not (data.sensors and data.window):
        wanted = {"--sensors acc,...": data.sensors, "--set data.window=SECONDS": data.window}
        why += f" Add {' and '.join(remedy for remedy, given in wanted.items() if not given)}."
        public_targets(settings, why)
        raise InputError(why)
    settings = public_targets(settings, why)
    sensors = tuple(name for name in SENSORS if name in (data.sensors or ()))
    return settings.replace(data=settings.data.replace(source=None, sensors=sensors))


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
    model, trained = (folder / MODEL_FILE).read_bytes(), Participants.read(folder).events
    parts = {name: {"model": model, "trained": bytes([name in trained])} for name in subjects}
    waiting = list(subjects)
    for name, reply in fleet.ask("evaluate", parts).items():
        with suppress(ValueError):
            unwrap(reply, "kept")
            waiting.remove(name)
    done = f"{len(subjects) - len(waiting)} of {len(subjects)} devices have the model."
    return f"{done} --resume sends it again, for {listed(waiting)}." if waiting else done
