"""A simulated run, from what the user asked for to its results, over any way of hosting."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Self

from fedwear_common.errors import InputError
from fedwear_common.layers import dotted, resolve
from fedwear_common.learning.model_file import load_model
from fedwear_common.messages import Link
from fedwear_common.recipes import Layer
from fedwear_common.settings import Settings
from fedwear_server.design import Design
from fedwear_server.federation import Federation
from fedwear_server.progress import Progress
from fedwear_server.results import Results
from fedwear_server.run import run_studies
from fedwear_server.run_folder import (
    CONFIG_FILE,
    Config,
    Origin,
    check_unused,
    claimed,
    fold_folder,
    versions,
)
from fedwear_server.split import Split, splits
from fedwear_server.study import Study
from fedwear_simulation.datasets.catalogue import open_dataset
from fedwear_simulation.datasets.dataset import Dataset
from fedwear_simulation.hosts.population import Population
from fedwear_simulation.survey import fill_in, read_everyone

_INHERITED = ("data.sensors", "data.rate", "model.encoder", "model.inputs", "model.scaling")
_SPLIT = ("data.test_subjects", "data.folds", "data.validation_subjects")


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
        if resume and out is None:
            raise InputError("--resume needs the run to continue. Add --out RUN.")
        folder = (out or fresh_folder()).resolve()
        stored = Config.read(folder) if resume and (folder / CONFIG_FILE).exists() else None
        if stored is None:
            check_unused(folder)
        settings = _settings(chosen, stored)
        dataset = open_data(settings.data.source or os.environ.get("FEDWEAR_DATA") or None)
        made = splits(settings, dataset.subjects, dataset.protocols.test_subjects)
        studies = [Study(_design(settings, dataset, made, fold)) for fold in range(len(made))]

        if len(studies) == 1:
            settings = studies[0].design.settings
        settings = settings.but(data=settings.data.but(source=dataset.location))
        origin = Origin(
            data=dataset.name,
            synthetic=dataset.synthetic,
            fingerprint=dataset.fingerprint(public=settings.privacy.epsilon is not None),
            versions=versions(),
            splits=tuple(made),
        )
        config = Config(settings=settings, origin=origin)
        if stored:
            _check_same(stored, config, folder)
        return cls(dataset, config, studies, folder, stored is not None)

    def run(self, link_to: Callable[[Population], Link], progress: Progress) -> Results:
        def connect(design: Design, folder: Path) -> Federation:
            population = Population.set_up(self.dataset, design, folder)
            return Federation(link_to(population), population.roster(self.dataset))

        for design in (study.design for study in self.studies):
            contract, split = design.spec.contract, design.split
            segments = design.private and design.settings.privacy.unit == "segment"
            read_everyone(self.dataset, split.train, contract.preparation(segments=segments))
            read_everyone(self.dataset, split.test + split.validation, contract.preparation())
        with claimed(self.folder):
            if not self.resume:
                check_unused(self.folder)
            self.config.write(self.folder)
            return run_studies(self.studies, self.config, self.folder, connect, progress)


def fresh_folder() -> Path:
    stamp = datetime.now().strftime("%Y%m%d-%H%M%S")
    names = (Path("runs", f"{stamp}-{n}" if n > 1 else stamp) for n in count(1))
    return next(name for name in names if not name.exists())


def _settings(chosen: Layer, stored: Config | None) -> Settings:
    if earlier := chosen.get("initial.run"):
        chosen = {**chosen, "initial.run": str(Path(str(earlier)).expanduser().resolve())}
    if stored:
        return resolve(dotted(stored.settings.model_dump()) | dict(chosen))
    if not earlier:
        return resolve(chosen)
    before = dotted(Config.read(Path(str(chosen["initial.run"]))).settings.model_dump())
    names, said = list(_INHERITED), resolve(chosen)
    if distils := said.pretrain.objective == "distil":
        names.remove("model.encoder")
    if not said.initial.public:
        names.append("data.source")
        if not chosen.keys() & _SPLIT:
            names += _SPLIT
    kept = {name: before[name] for name in names if before[name] is not None}
    return resolve(chosen, kept if distils else kept | {"pretrain.rounds": 0})


def _design(settings: Settings, dataset: Dataset, made: list[Split], fold: int) -> Design:
    initial = None
    if settings.initial.run:
        earlier = Path(settings.initial.run)
        own = fold_folder(earlier, fold)
        initial = load_model(own if len(made) > 1 and own.is_dir() else earlier)
    return Design(fill_in(settings, dataset, made[fold].train), made[fold], initial)


def _check_same(stored: Config, asked: Config, folder: Path) -> None:
    before, now = dotted(stored.settings.model_dump()), dotted(asked.settings.model_dump())
    for name, value in before.items():
        if now[name] != value and name != "data.source":  # Data may move, if it stays the same.
            raise InputError(
                f"{folder}: it ran with {name} = {value!r}, not {now[name]!r}. "
                "Resume with the same settings, or start a new run."
            )
    if (stored.origin.fingerprint, stored.origin.splits) != (
        asked.origin.fingerprint,
        asked.origin.splits,
    ):
        raise InputError(f"{folder}: its data has changed since it ran. Start a new run.")
