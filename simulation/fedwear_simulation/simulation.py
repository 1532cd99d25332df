"""A simulated run, from what the user asked for to its results, over any way of hosting."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from fedwear_common.names import natural
from fedwear_common.protocol.messages import Link
from fedwear_common.settings.recipes import Layer
from fedwear_common.settings.schema import Settings
from fedwear_common.signals.sensors import Preparation
from fedwear_server.aggregation.federation import Federation
from fedwear_server.launch.planning import check_same, design_for, open_run
from fedwear_server.launch.run import run_studies
from fedwear_server.results.results import Results
from fedwear_server.results.run_folder import Config, Origin, check_unused, claimed, versions
from fedwear_server.study.design import Design
from fedwear_server.study.progress import Progress
from fedwear_server.study.split import splits
from fedwear_server.study.study import Study
from fedwear_simulation.datasets.catalogue import open_dataset
from fedwear_simulation.datasets.dataset import Dataset
from fedwear_simulation.hosts.population import Population
from fedwear_simulation.survey import fill_in, read_everyone


@dataclass(frozen=True)
class Simulation:
    """A checked plan. Making one writes nothing but the data cache."""

    dataset: Dataset
    config: Config
    studies: list[Study]
    folder: Path
    resume: bool

    @classmethod
    def plan(
        cls,
        chosen: Layer,
        out: Path | None,
        *,
        resume: bool = False,
        open_data: Callable[[str | None], Dataset] = open_dataset,
    ) -> Self:
        """`chosen` holds the settings that the user gave, by their dotted names."""
        folder, stored, settings = open_run(chosen, out, resume=resume)
        dataset = open_data(settings.data.source or os.environ.get("FEDWEAR_DATA") or None)
        made = splits(settings, dataset.subjects, dataset.protocols.test_subjects)
        studies = [
            Study(design_for(fill_in(settings, dataset, split.train), made, fold))
            for fold, split in enumerate(made)
        ]
        settings = _agreed(settings, [study.design.settings for study in studies])
        origin = Origin(
            data=dataset.name,
            synthetic=dataset.synthetic,
            fingerprint=dataset.fingerprint(public=settings.privacy.epsilon is not None),
            versions=versions(),
            splits=tuple(made),
        )
        config = Config(settings=settings, origin=origin)
        if stored:
            check_same(stored, config, folder)
        return cls(dataset, config, studies, folder, stored is not None)

    def run(self, link_to: Callable[[Population], Link], progress: Progress) -> Results:
        def connect(design: Design, folder: Path) -> Federation:
            population = Population.set_up(self.dataset, design, folder)
            return Federation(link_to(population), population.roster(self.dataset))

        for preparation, subjects in _readings(study.design for study in self.studies).items():
            read_everyone(self.dataset, sorted(subjects, key=natural), preparation)
        with claimed(self.folder):
            if not self.resume:
                check_unused(self.folder)
            self.config.write(self.folder)
            return run_studies(self.studies, self.config, self.folder, connect, progress)


def _agreed(asked: Settings, folds: Sequence[Settings]) -> Settings:
    """What every fold filled in alike. The rest stays as asked, so a resume fills it in again."""
    first = folds[0]
    differing = {
        name: getattr(asked.data, name)
        for name, value in first.data
        if any(getattr(fold.data, name) != value for fold in folds)
    }
    return first.replace(data=first.data.replace(**differing))


def _readings(designs: Iterable[Design]) -> dict[Preparation, set[str]]:
    """Whose recordings the studies will load, for each way of preparing them."""
    subjects: defaultdict[Preparation, set[str]] = defaultdict(set)
    for design in designs:
        contract, split = design.spec.contract, design.split
        segments = design.private and design.settings.privacy.unit == "segment"
        subjects[contract.preparation(segments=segments)].update(split.train)
        subjects[contract.preparation()].update(split.test, split.validation)
    return subjects
