"""A study, from the first statistic to the scores."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from fedwear_common.learning.model import Model
from fedwear_common.learning.model_file import Provenance
from fedwear_common.privacy.events import Event
from fedwear_common.targets.tallies import Tallies
from fedwear_server.aggregation.federation import Federation
from fedwear_server.privacy.budget import noises, plan_budget
from fedwear_server.privacy.prospects import check_prospects
from fedwear_server.privacy.provenance import provenance
from fedwear_server.study.checkpoint import Checkpoint
from fedwear_server.study.design import Design
from fedwear_server.study.history import Charge, Pooled, Row
from fedwear_server.study.progress import Phase, Progress
from fedwear_server.study.rounds import Rounds
from fedwear_server.study.stages.evaluation import evaluate
from fedwear_server.study.stages.finetuning import finetuning_steps
from fedwear_server.study.stages.heads import head_steps, label_steps
from fedwear_server.study.stages.pooling import pool_scores
from fedwear_server.study.stages.pretraining import pretraining_steps
from fedwear_server.study.stages.private_heads import private_head_steps
from fedwear_server.study.stages.statistics import channel_steps
from fedwear_server.study.stages.step import Step
from fedwear_server.study.stages.usable import usable_steps


@dataclass(frozen=True)
class Outcome:
    model: Model
    provenance: Provenance
    history: tuple[Row, ...]
    seconds: float
    test: Tallies
    linear: Tallies
    validation: Tallies
    charges: tuple[Charge, ...]
    inherited: Mapping[str, tuple[Event, ...]]
    pooled: dict[str, Pooled] = field(default_factory=dict)


def plan(design: Design) -> list[Step]:
    """Lists a study's steps: statistics, pretraining, heads and fine-tuning."""
    heads = [step for task in design.spec.contract.tasks for step in head_steps(design, task)]
    if design.spec.components:
        heads = private_head_steps(design)
    tuning = finetuning_steps(design)
    steps = [
        *usable_steps(design),
        *channel_steps(design),
        *pretraining_steps(design),
        *label_steps(design),
        *(tuning + heads if design.tunes_first else heads + tuning),
    ]
    return [step for step in steps if step.rounds]


class Study:
    """Making one checks the design and calibrates the noise. Nothing is asked or written yet."""

    def __init__(self, design: Design) -> None:
        self.design, self._steps = design, plan(design)
        self.budget = plan_budget(design, self._steps)

    def check_prospects(self) -> None:
        """Raises InputError if public numbers show that the budget would be spent for nothing."""
        check_prospects(self.design, self.budget)

    @property
    def phases(self) -> list[Phase]:
        steps = [Phase(step.stage, step.rounds, step.cost) for step in self._steps]
        return [*steps, Phase("evaluate", 1, 0.5)]

    def scores_ahead(self, subject: str, state: Checkpoint | None) -> int:
        """Returns the most of its own scores that a held-out subject is still to be asked for."""
        if state and any(subject in known for known in state.scores.values()):
            return 0
        models = 2  # The linear heads, and the final model.
        if subject in self.design.split.validation:
            step, done = (state.step, state.cursor.round) if state else (0, 0)
            ahead = enumerate(self._steps[step:])
            models = 1 + sum(s.validations * (s.rounds - (0 if i else done)) for i, s in ahead)
        return models * len(self.design.spec.contract.tasks)

    def run(
        self, federation: Federation, folder: Path, progress: Progress, *, synthetic: bool
    ) -> Outcome:
        """Goes on from the folder's checkpoint, if there is one."""
        design, split = self.design, self.design.split
        rounds = Rounds(design, federation, folder, noises(design, self.budget), progress)
        for step in self._steps[rounds.state.step :]:
            progress.advance(rounds.state.step, rounds.state.cursor.round, None)
            step.run(rounds)
            rounds.finish_step()

        progress.advance(len(self._steps), 0, None)
        test, linear = evaluate(rounds, rounds.model, split.test), rounds.state.linear
        return Outcome(
            model=rounds.model,
            provenance=provenance(design, rounds.state, synthetic=synthetic),
            history=rounds.state.history,
            test=test,
            linear=evaluate(rounds, Model.restore(linear), split.test) if linear else test,
            validation=evaluate(rounds, rounds.model, split.validation),
            pooled=pool_scores(rounds),
            seconds=rounds.seconds,
            charges=rounds.state.charges,
            inherited=design.inherited,
        )
