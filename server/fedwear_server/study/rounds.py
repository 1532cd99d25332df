"""A study in motion: asking, paying, retrying and saving, written once for every stage."""

import hashlib
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor

from fedwear_common.errors import StudyError
from fedwear_common.learning.dimensions import dimension
from fedwear_common.learning.model import Model
from fedwear_common.privacy.mechanism import Noise
from fedwear_common.protocol.instruction import Instruction, Labelling
from fedwear_common.protocol.tasks import Score, Task
from fedwear_server.aggregation.federation import Federation, RoundLost, Total
from fedwear_server.study.checkpoint import Checkpoint, Cursor
from fedwear_server.study.design import Design
from fedwear_server.study.history import Charge, Pooled, Row
from fedwear_server.study.progress import Progress

_TRIES = 3


class Rounds:
    """`noises` holds each private stage's calibrated noise."""

    def __init__(
        self,
        design: Design,
        federation: Federation,
        folder: Path,
        noises: Mapping[str, Noise],
        progress: Progress,
    ) -> None:
        self.design, self.settings, self.progress = design, design.settings, progress
        self.federation, self._folder, self._noises = federation, folder, noises
        self.state = Checkpoint.load(folder) or Checkpoint(model=design.first_model().snapshot())
        self.model = Model.restore(self.state.model)
        self._started, self._losses = time.monotonic() - self.state.seconds, 0

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def remaining(self, rounds: int) -> Iterator[int]:
        """The current step's rounds that are yet to run."""
        return iter(range(self.state.cursor.round, rounds))

    def round(self, stage: str, task: Task, index: int, clip: float | None = None) -> Total | None:
        """One round of a training stage. None: it was paid for and lost."""
        cohorts = self.design.cohorts
        cohort = self.federation.attending(cohorts.of_round(index))
        instruction = self._instruction(stage, task, cohort, index, clip)
        self._charge([instruction], index)
        return self._sum(instruction, cohorts.of_round(index + 1))

    def census(
        self, stage: str, task: Task, clip: float | None = None, among: Sequence[str] | None = None
    ) -> Total | None:
        """One vector from everyone, or from those `among` them. None: it was paid for and lost."""
        if self.design.private and self.state.cursor.round:
            self.progress.note(f"{stage}: a release was paid for and lost in the interruption.")
            self.record(stage, 0, None)
            return None
        cohorts = self.design.cohorts.census()
        if among is not None:
            cohorts = [tuple(s for s in cohort if s in among) for cohort in cohorts]
        cohorts = [self.federation.attending(cohort) for cohort in cohorts]
        instructions = [self._instruction(stage, task, cohort, 0, clip) for cohort in cohorts]
        self._charge(instructions, 0)
        answers = map(self._sum, instructions, [*cohorts[1:], self.design.cohorts.of_round(0)])
        totals = [total for total in answers if total]
        if not totals:
            self.record(stage, 0, None)
            return None
        return Total(
            sum((total.vector for total in totals[1:]), totals[0].vector),
            tuple(subject for total in totals for subject in total.subjects),
            {subject: count for total in totals for subject, count in total.segments.items()},
            sum(total.variance for total in totals),
        )

    def each(
        self, task: Task, model: Model, subjects: Sequence[str], *, keep: bool
    ) -> dict[str, Tensor]:
        """An answer that is kept is not asked for again, so it outlasts its device's presence."""
        instruction = Instruction(
            stage="evaluate",
            cohort=(),
            disclosure="individual",
            spec=model.spec,
            weights=model.weights(),
            task=task,
            dimension=dimension(task, model),
        )
        question = hashlib.sha256(instruction.pack()).hexdigest()
        known = self.state.scores.get(question, {})
        if asked := self.federation.sharing([s for s in subjects if s not in known]):
            instruction = instruction.replace(cohort=tuple(asked))
            try:
                answers = self.federation.each(instruction, instruction.mechanism)
            except RoundLost as lost:
                raise StudyError(f"Evaluation failed: {lost}.") from lost
            known = known | {s: tuple(vector.tolist()) for s, vector in answers.items()}
            if keep:
                self._save(scores=self.state.scores | {question: known})
        return {s: torch.tensor(known[s], dtype=torch.float64) for s in subjects if s in known}

    def pool(self, task: Score, cohort: tuple[str, ...], noise: Noise | None) -> None:
        """Adds to `state.pooled`. As with any charge, that is on disk before anyone is asked."""
        instruction = Instruction(
            stage="evaluate",
            cohort=cohort,
            spec=self.model.spec,
            weights=self.model.weights(),
            task=task,
            dimension=dimension(task, self.model),
            noise=noise,
        )
        mechanism, pooled = instruction.mechanism, Pooled(subjects=cohort)
        if noise:
            pooled = pooled.replace(event=mechanism.event("evaluate", 0, 0))
            self._save(pooled=self.state.pooled | {task.target: pooled})
        if total := self._sum(instruction, ()):
            count = len(total.subjects)
            mean = min(max(0.5 + float(total.vector) / count, 0), 1)
            pooled = pooled.replace(mean=mean, noise=mechanism.deviation / count**0.5)
            self._save(pooled=self.state.pooled | {task.target: pooled})

    def units(self, total: Total) -> float:
        """The public number by which a sum is divided."""
        by_segment = self.design.private and self.settings.privacy.unit == "segment"
        return max(1, sum(total.segments.values()) if by_segment else len(total.subjects))

    def record(self, stage: str, index: int, total: Total | None, **measures: float | None) -> Row:
        subjects = len(total.subjects) if total else 0
        row = Row(stage=stage, round=index + 1, subjects=subjects, seconds=self.seconds, **measures)
        self.state = self.state.replace(history=(*self.state.history, row))
        return row

    def finish_round(self, row: Row, cursor: Cursor) -> None:
        self._save(cursor=cursor.replace(round=row.round))
        self.progress.advance(self.state.step, row.round, row)

    def finish_step(self) -> None:
        self._save(step=self.state.step + 1, cursor=Cursor())

    def _save(self, **changes: object) -> None:
        self.state = self.state.replace(
            model=self.model.snapshot(), seconds=self.seconds, **changes
        )
        self.state.save(self._folder)

    def _instruction(
        self, stage: str, task: Task, cohort: tuple[str, ...], index: int, clip: float | None
    ) -> Instruction:
        noise = None
        if self.design.private:
            assert clip is not None, "every private release has a clip"
            noise = self._noises[stage].replace(clip=clip)
        fraction = self.settings.data.label_fraction
        return Instruction(
            stage=stage,
            cohort=cohort,
            disclosure="masked" if self.settings.federation.secure_sum else "summed",
            spec=self.model.spec,
            weights=self.model.weights(),
            task=task,
            dimension=dimension(task, self.model),
            noise=noise,
            labelling=Labelling(fraction=fraction, anchors=self.state.anchors),
            seed=self.settings.seed,
            draw=int.from_bytes(stage.encode()[:4]) * 2**24 + index,
        )

    def _charge(self, instructions: Sequence[Instruction], index: int) -> None:
        """On disk before anyone is asked, so that a crash uses the round up and repeats nothing."""
        charges = [
            Charge(
                event=each.mechanism.event(each.stage, 0, each.segment_seconds),
                cohort=each.cohort,
                group=each.noise.group,
            )
            for each in instructions
            if each.noise
        ]
        asked = {*self.state.asked, *(name for each in instructions for name in each.cohort)}
        self.state = self.state.replace(asked=tuple(sorted(asked)))
        if charges:
            cursor = self.state.cursor.replace(round=index + 1)
            self._save(charges=(*self.state.charges, *charges), cursor=cursor)

    def _sum(self, instruction: Instruction, upcoming: Sequence[str]) -> Total | None:
        mechanism = instruction.mechanism
        upcoming = self.federation.attending(tuple(upcoming), wait=False)
        while True:
            try:
                total = self.federation.sum(instruction, mechanism, upcoming)
            except RoundLost as lost:
                self._losses += 1
                if self._losses >= _TRIES:
                    raise StudyError(
                        f"The {instruction.stage} stage stopped after {_TRIES} lost rounds: {lost}."
                    ) from lost
                self.progress.note(f"{instruction.stage}: a round was lost: {lost}.")
                if instruction.noise:
                    return None
            else:
                self._losses = 0
                self.state.segments.update(total.segments)
                return total
