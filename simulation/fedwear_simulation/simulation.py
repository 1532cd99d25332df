"""A simulated run: its subjects come from a data set, and any host can stand in for them."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from fedwear_common.learning.spec import Contract
from fedwear_common.names import natural
from fedwear_common.protocol.messages import Link
from fedwear_common.settings.recipes import Layer
from fedwear_common.settings.schema import Settings
from fedwear_common.signals.reading_options import ReadingOptions
from fedwear_common.signals.sensors import Preparation
from fedwear_server.aggregation.federation import Federation
from fedwear_server.aggregation.helper_sum import local_helper
from fedwear_server.launch.run import Run
from fedwear_server.privacy.participants import Marks
from fedwear_server.results.results import Results
from fedwear_server.results.run_folder import Config, Origin, versions
from fedwear_server.study.design import Design
from fedwear_server.study.progress import Progress
from fedwear_server.study.split import Split, splits
from fedwear_simulation.datasets.catalogue import open_dataset
from fedwear_simulation.datasets.dataset import Dataset
from fedwear_simulation.hosts.population import Population
from fedwear_simulation.intermittent import IntermittentFederation
from fedwear_simulation.recognition import recording_marks
from fedwear_simulation.survey import fill_in, read_everyone


@dataclass(frozen=True)
class DatasetSource:
    """A `SubjectSource` whose subjects are those of a data set."""

    dataset: Dataset

    def splits(self, settings: Settings) -> list[Split]:
        return splits(settings, self.dataset.subjects, self.dataset.protocols.test_subjects)

    def complete(self, settings: Settings, split: Split) -> Settings:
        return fill_in(settings, self.dataset, split.train)

    def origin(self, settings: Settings, splits: Sequence[Split]) -> Origin:
        return Origin(
            data=self.dataset.name,
            citation=self.dataset.protocols.citation or "",
            synthetic=self.dataset.synthetic,
            fingerprint=self.dataset.fingerprint(public=settings.privacy.epsilon is not None),
            versions=versions(),
            splits=tuple(splits),
        )

    def marks(self, subjects: Sequence[str], contract: Contract, *, public: bool) -> Marks:
        return recording_marks(self.dataset, subjects, contract, public=public)

    def title(self, split: Split) -> str:
        return self.dataset.name


class Simulation(Run[DatasetSource]):
    @classmethod
    def plan(
        cls,
        chosen: Layer,
        out: Path | None,
        *,
        resume: bool = False,
        open_data: Callable[[str | None, ReadingOptions], Dataset] = open_dataset,
    ) -> Self:
        """Checks the settings in `chosen` against the data. It writes only the data cache."""

        def open_source(settings: Settings, _: Config | None) -> DatasetSource:
            named = settings.data.source or os.environ.get("FEDWEAR_DATA") or None
            return DatasetSource(open_data(named, settings.data.reading))

        return cls.open(chosen, out, open_source, resume=resume)

    @property
    def dataset(self) -> Dataset:
        return self.source.dataset

    def run(self, link_to: Callable[[Population], Link], progress: Progress) -> Results:
        """Runs the studies. `link_to` carries requests to a host of a study's devices."""

        def connect(design: Design, folder: Path) -> Federation:
            population = Population.set_up(self.dataset, design, folder)
            roster, helper = population.roster(self.dataset), None
            if design.aggregation == "helper":
                helper, key = local_helper(roster)
                population = population.replace(helper_key=key)
            if design.settings.federation.availability == "always":
                return Federation(link_to(population), roster, helper)
            return IntermittentFederation(link_to(population), roster, helper, design, folder)

        for preparation, subjects in _readings(study.design for study in self.studies).items():
            read_everyone(self.dataset, sorted(subjects, key=natural), preparation)
        return self.execute(connect, progress)


def _readings(designs: Iterable[Design]) -> dict[Preparation, set[str]]:
    """Returns whose recordings the studies will load, for each way of preparing them."""
    subjects: defaultdict[Preparation, set[str]] = defaultdict(set)
    for design in designs:
        contract, split = design.spec.contract, design.split
        segments = design.private and design.settings.privacy.unit == "segment"
        subjects[contract.preparation(segments=segments)].update(split.train)
        subjects[contract.preparation()].update(split.test, split.validation)
    return subjects
