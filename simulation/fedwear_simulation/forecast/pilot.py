"""A pilot data set, on which the product's own study is run for any size and budget."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import numpy as np

from fedwear_common.errors import InputError
from fedwear_common.protocol.secure_aggregation.roster import MIN_COHORT
from fedwear_common.settings.layers import resolve
from fedwear_common.settings.names import by_full_names
from fedwear_common.settings.recipes import Layer
from fedwear_common.settings.schema import Settings
from fedwear_common.threads import one_thread
from fedwear_server.results.scores import Scores, join, score
from fedwear_server.study.design import Design
from fedwear_server.study.progress import Silent
from fedwear_server.study.study import Outcome
from fedwear_simulation.datasets.dataset import Dataset, Layout
from fedwear_simulation.forecast.resampling import PilotDevices, Resampled, ResampledFederation
from fedwear_simulation.simulation import Simulation

MOST_PEOPLE = 100  # Time and memory grow with the people used, and more add little.
_USUAL_FOLDS = 5
_NO_SPLIT = {"data.folds": None, "data.test_subjects": (), "data.validation_subjects": ()}


@dataclass(frozen=True)
class Pilot:
    """Some people's data, dealt into folds, with the settings that follow from it.

    Attributes:
        chosen: The user's settings, with the classes, ranges and window that a private study may
            not read from its own data.
        folds: Each fold's people. A fold is tested on a study of copies of all the others.
    """

    dataset: Dataset
    layout: Layout
    chosen: Layer
    folds: list[list[str]]
    devices: PilotDevices

    @classmethod
    def open(cls, chosen: Layer) -> Self:
        """Reads the data that `chosen` names. Its settings are those of a private study."""
        chosen, settings = by_full_names(chosen), resolve(chosen)
        if settings.initial.run:
            raise InputError("A forecast starts from no earlier run. Leave initial.run out.")
        plan = Simulation.plan({**_without_privacy(chosen), **_NO_SPLIT}, None)
        dataset, design = plan.dataset, plan.studies[0].design
        shuffled = np.random.default_rng(settings.seed).permutation(len(dataset.subjects))
        people = [dataset.subjects[index] for index in shuffled[:MOST_PEOPLE]]
        count = settings.data.folds or min(_USUAL_FOLDS, len(people))
        folds = [people[fold::count] for fold in range(count)]
        if not folds[-1] or len(people) - len(folds[0]) < MIN_COHORT:
            raise InputError(
                f"{dataset.location}: {len(people)} people cannot fill {count} folds and leave "
                f"{MIN_COHORT} to train in each. Add people to the pilot, or change --folds."
            )
        facts = _facts(design, dataset, people, settings)
        chosen = {**chosen, **facts, **_NO_SPLIT}
        return cls(dataset, dataset.layout(people), chosen, folds, PilotDevices(dataset))

    @property
    def people(self) -> int:
        return sum(map(len, self.folds))

    def private(self, subjects: int, epsilon: float) -> list[Outcome]:
        """Runs, for each fold, a private study of that many training subjects."""
        chosen = {**self.chosen, "privacy.epsilon": epsilon}
        return [self._study(chosen, fold, subjects) for fold in self.folds]

    def plain(self, *, gradients: bool) -> list[Outcome]:
        """Runs, for each fold, a study without noise. Copies would add nothing to it."""
        chosen = _without_privacy(self.chosen)
        if not gradients:
            chosen = {**chosen, "recipe": "quick", "pretrain.rounds": 0, "finetune.rounds": 0}
        return [self._study(chosen, fold, self.people - len(fold)) for fold in self.folds]

    @one_thread()
    def _study(self, chosen: Layer, test: list[str], subjects: int) -> Outcome:
        place = self.folds.index(test)  # So that small studies take different people in each fold.
        train = [name for fold in self.folds[place + 1 :] + self.folds[:place] for name in fold]
        data = Resampled.of(self.dataset, self.layout, train, subjects, test)
        chosen = {**chosen, "data.test_subjects": test}
        (study,) = Simulation.plan(chosen, None, open_data=lambda *_: data).studies
        federation = ResampledFederation(study.design, data.originals.__getitem__, self.devices)
        with TemporaryDirectory() as folder:
            return study.run(federation, Path(folder), Silent(), synthetic=data.synthetic)


def pooled_scores(outcomes: list[Outcome]) -> Scores:
    """Scores every fold's people together. All studies get the baseline that has no noise."""
    tallies = join(outcome.test for outcome in outcomes)
    return score(outcomes[0].model.spec.contract.targets, tallies, tallies, private=True)


def _without_privacy(chosen: Layer) -> Layer:
    return {name: value for name, value in chosen.items() if not name.startswith("privacy.")}


def _facts(design: Design, dataset: Dataset, people: list[str], asked: Settings) -> Layer:
    """Returns, as settings, what a study without DP found in the pilot."""
    data, contract = design.settings.data, design.spec.contract
    targets = [*contract.targets]
    if asked.privacy.unit == "segment" and asked.data.tasks is None:  # It hides no longer label.
        targets = [target for target in targets if target.kind == "classification"] or targets
    if not targets:
        raise InputError(f"{dataset.location}: it has no labels, so there is no score to forecast.")
    facts: dict[str, object] = {
        "data.sensors": data.sensors,
        "data.rate": data.rate,
        "data.window": data.window,
        "data.tasks": [target.name for target in targets],
    }
    for target in targets:
        if target.kind == "classification":
            facts[f"targets.{target.name}.classes"] = target.classes
        elif target.limits is None:
            labels = (dataset.load(name, contract.preparation()).labels for name in people)
            values = np.concatenate([own[target.name].value for own in labels])
            facts[f"targets.{target.name}.range"] = float(values.min()), float(values.max())
    return facts
