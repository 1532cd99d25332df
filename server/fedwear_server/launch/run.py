"""The one path that plans, runs and reports a run, whether its devices are simulated or real."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path
from typing import Generic, Protocol, Self, TypeVar

from fedwear_common.learning.spec import Contract
from fedwear_common.settings.applicability import check_applies
from fedwear_common.settings.recipes import Layer
from fedwear_common.settings.schema import Settings
from fedwear_common.threads import one_thread
from fedwear_server.aggregation.federation import Federation
from fedwear_server.launch.finishing import finish_study
from fedwear_server.launch.planning import check_same, kept_copy, open_run
from fedwear_server.privacy.lineage import TrainedModel
from fedwear_server.privacy.participants import Marks, Participants, origin_marks
from fedwear_server.reports.report import publish
from fedwear_server.results.results import Results
from fedwear_server.results.run_folder import (
    CONFIG_FILE,
    Config,
    Origin,
    VirtualClock,
    check_unused,
    claimed,
    fold_folder,
    restrict,
    study_folder,
)
from fedwear_server.study.design import Design
from fedwear_server.study.progress import Progress
from fedwear_server.study.split import Split
from fedwear_server.study.stages.pooling import pooling_events
from fedwear_server.study.study import Outcome, Study

Connect = Callable[[Design, Path], Federation]
"""Reaches the devices of one study, whose files go in that folder."""


class SubjectSource(Protocol):
    """Where a run's subjects come from: a data set, or a server's enrolled devices."""

    def splits(self, settings: Settings) -> list[Split]:
        """Returns one split, or one for each fold."""

    def complete(self, settings: Settings, split: Split) -> Settings:
        """Fills in the sensors, targets and window that the settings leave open."""

    def origin(self, settings: Settings, splits: Sequence[Split]) -> Origin: ...

    def marks(self, subjects: Sequence[str], contract: Contract, *, public: bool) -> Marks:
        """Returns what the subjects can be recognised by. Public marks cover no recorded value."""

    def title(self, split: Split) -> str:
        """Says what a study trains on, for the progress display."""


SourceT = TypeVar("SourceT", bound=SubjectSource)


@dataclass(frozen=True)
class Run(Generic[SourceT]):
    """A checked plan: one study, or one for each fold. Making one writes and spends nothing.

    `initial` has the model that each study starts from, and is empty without `--from`.
    """

    source: SourceT
    config: Config
    studies: list[Study]
    initial: list[TrainedModel]
    folder: Path
    resume: bool

    @classmethod
    def open(
        cls,
        chosen: Layer,
        out: Path | None,
        open_source: Callable[[Settings, Config | None], SourceT],
        *,
        resume: bool,
    ) -> Self:
        """Plans a run.

        Args:
            chosen: The settings that the user gave, by their dotted names.
            out: The run's folder. None picks a new one.
            open_source: Takes the settings and, when a run resumes, what it stored.
            resume: Whether to continue the run at `out`.
        """
        folder, stored, settings = open_run(chosen, out, resume=resume)
        source = open_source(settings, stored)
        splits = source.splits(settings)
        initial, designs = _initial_models(settings, len(splits)), []
        for fold, split in enumerate(splits):
            start = initial[fold].inherited(settings) if initial else None
            first = (start.model, start.provenance) if start else None
            designs.append(Design(source.complete(settings, split), split, first))
        settings = _agreed(settings, [design.settings for design in designs])
        if not stored:
            check_applies(chosen, settings)
        origin = source.origin(settings, splits).replace(
            id=stored.origin.id if stored else secrets.token_hex(4),
            started=stored.origin.started if stored else f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
        )
        real = any(each.provenance.partly_real or not each.provenance.synthetic for each in initial)
        origin = origin.replace(partly_real=real or bool(stored and stored.origin.partly_real))
        config = Config(settings=settings, origin=origin)
        if stored:
            check_same(stored, config, folder)
        for earlier, design in zip(initial, designs, strict=False):
            earlier.check_fits(design)
            if not stored:
                contract = earlier.model.spec.contract
                earlier.check_people(design, partial(_marks, source, config, contract, False))
        studies = [Study(design) for design in designs]
        return cls(source, config, studies, initial, folder, stored is not None)

    def check_prospects(self) -> None:
        """Refuses a new run that public numbers show would spend its budget for nothing."""
        for study in () if self.resume else self.studies:
            study.check_prospects()

    def saved(self) -> Self:
        """Writes what a resume needs, and returns the run as one that resumes."""
        with self._held():
            return replace(self, resume=True)

    @one_thread()
    def execute(self, connect: Connect, progress: Progress) -> Results:
        """Runs each study from its checkpoint, and fills the run's folder."""
        with self._held():
            outcomes = [self._study(index, connect, progress) for index in range(len(self.studies))]
            return _report(self.folder, self.config, outcomes, self.studies[0].design)

    @contextmanager
    def _held(self) -> Iterator[None]:
        """Locks the run's folder, with its settings in it, and leaves it to its owner alone."""
        self.check_prospects()
        with claimed(self.folder):
            if not self.resume:
                check_unused(self.folder)
            try:
                restrict(self.folder)
                self.config.write(self.folder)
                self._keep_initial()
                yield
            finally:
                restrict(self.folder)

    def _study(self, index: int, connect: Connect, progress: Progress) -> Outcome:
        study, count, config = self.studies[index], len(self.studies), self.config
        design, folder = study.design, study_folder(self.folder, index, count)
        title = self.source.title(design.split)
        if count > 1:
            title, config = f"{title}, fold {index + 1} of {count}", _fold_config(config, design)
            folder.mkdir(exist_ok=True)
            config.write(folder)
        progress.plan(title, study.phases, count - index - 1)
        federation = connect(design, folder)
        outcome = study.run(federation, folder, progress, synthetic=config.origin.synthetic)
        provenance = outcome.provenance.replace(partly_real=config.origin.partly_real)
        outcome = replace(outcome, provenance=provenance)
        TrainedModel(outcome.model, outcome.provenance, self._people(index, outcome)).save(folder)
        if count > 1:
            _report(folder, config, [outcome], design)
        return outcome

    def _people(self, index: int, outcome: Outcome) -> Participants:
        design, events = self.studies[index].design, outcome.provenance.subjects
        earlier, here = Participants(), {*design.split.train, *design.split.validation}
        if self.initial:
            earlier = self.initial[index].inherited(design.settings).participants
        pooled = pooling_events(outcome.pooled)
        marks: Marks = {}
        if outcome.model.width:  # No run can start from a model that has no encoder.
            own = [
                name for name in (*events, *pooled) if name in here or name not in earlier.events
            ]
            marks = _marks(self.source, self.config, design.spec.contract, design.private, own)
        return earlier.joined_by(events, marks, trained=here).paying_for_scores(pooled, marks)

    def _keep_initial(self) -> None:
        """Copies what `--from` named into the run, which can then resume when that has gone."""
        kept = kept_copy(self.folder, self.config.settings)
        if kept is None or (kept / CONFIG_FILE).exists():
            return
        for index, earlier in enumerate(self.initial):
            own = study_folder(kept, index, len(self.initial))
            own.mkdir(parents=True, exist_ok=True)
            earlier.save(own)
        # Last, since it marks the copy as whole.
        Config.read(Path(str(self.config.settings.initial.run))).write(kept)


def _report(folder: Path, config: Config, outcomes: Sequence[Outcome], design: Design) -> Results:
    """Writes the results of one study, or of all the folds together."""
    results, count = Results.of(folder, config, outcomes, design.guarantee), len(outcomes)
    clocks = (VirtualClock.read(study_folder(folder, index, count)) for index in range(count))
    if days := max((clock.seconds / 86400 for clock in clocks if clock), default=None):
        results = replace(results, metrics=results.metrics.replace(days=days))
    publish(results)
    if count == 1:
        finish_study(results, outcomes[0])
    return results


def _initial_models(settings: Settings, studies: int) -> list[TrainedModel]:
    """Loads each fold's own model if the earlier run had folds too, and else its one model."""
    if not settings.initial.run:
        return []
    run = Path(settings.initial.run)
    load = cache(lambda folder: TrainedModel.load(folder, run))
    folds = (fold_folder(run, index) for index in range(studies))
    return [load(fold if studies > 1 and fold.is_dir() else run) for fold in folds]


def _marks(
    source: SubjectSource, config: Config, contract: Contract, public: bool, subjects: Sequence[str]
) -> Marks:
    found = source.marks(subjects, contract, public=public)
    return {name: [*origin_marks(config, name), *found.get(name, ())] for name in subjects}


def _fold_config(config: Config, design: Design) -> Config:
    """Returns a configuration under which one fold is a run of its own."""
    split = design.split
    data = design.settings.data.replace(
        folds=None, test_subjects=split.test, validation_subjects=split.validation
    )
    return Config(
        settings=design.settings.replace(data=data), origin=config.origin.replace(splits=(split,))
    )


def _agreed(asked: Settings, folds: Sequence[Settings]) -> Settings:
    """Keeps what every fold filled in alike. The rest stays as asked, for a resume to fill in."""
    first = folds[0]
    differing = {
        name: getattr(asked.data, name)
        for name, value in first.data
        if any(getattr(fold.data, name) != value for fold in folds)
    }
    alike = all(fold.targets == first.targets for fold in folds)
    targets = first.targets if alike else asked.targets
    return first.replace(data=first.data.replace(**differing), targets=targets)
