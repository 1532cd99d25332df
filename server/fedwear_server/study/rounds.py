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
from fedwear_common.protocol.secure_aggregation.roster import MIN_COHORT, threshold
from fedwear_common.protocol.tasks import Score, Task
from fedwear_server.aggregation.federation import Federation, RoundLost, Total
from fedwear_server.aggregation.responses import BeforeAsking
from fedwear_server.study.checkpoint import Checkpoint, Cursor
from fedwear_server.study.design import Design
from fedwear_server.study.differencing import regroup, safe_cohort
from fedwear_server.study.history import Charge, Pooled, Row
from fedwear_server.study.progress import Progress

_TRIES = 3
_ALL_ARE_NEEDED = (
    " Without noise, a sum that lacks one or two of an earlier sum's devices would show their"
    " statistics. Bring them back, and continue with --resume."
)


class Rounds:
    """Runs the rounds that stages ask for. `noises` holds each private stage's calibrated noise."""

    def __init__(
        self,
        design: Design,
        federation: Federation,
        folder: Path,
        noises: Mapping[str, Noise],
        progress: Progress,
    ) -> None:
        self.design, self.settings, self.progress = design, design.settings, progress
        self.federation, self._folder, self.noises = federation, folder, noises
        self.state = Checkpoint.load(folder) or Checkpoint(model=design.first_model().snapshot())
        self.model = Model.restore(self.state.model)
        self._started, self._losses = time.monotonic() - self.state.seconds, 0

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def remaining(self, rounds: int) -> Iterator[int]:
        """Returns the current step's rounds that are yet to run."""
        return iter(range(self.state.cursor.round, rounds))

    def round(self, stage: str, task: Task, index: int, clip: float | None = None) -> Total | None:
        """Runs one round of a training stage. Returns None if it was paid for and lost."""
        planned, upcoming = map(self.design.cohorts.of_round, (index, index + 1))
        while True:
            cohort = self.federation.attending(planned)
            instruction = self._instruction(stage, task, cohort, index, clip)
            try:
                return self._ask(instruction, index, upcoming)
            except RoundLost as lost:
                if instruction.noise and lost.asked:
                    return None

    def census(
        self, stage: str, task: Task, clip: float | None = None, among: Sequence[str] | None = None
    ) -> Total | None:
        """Adds up one vector from everyone, or from those `among` them.

        Returns None if it was paid for and lost.
        """
        if self.design.private and self.state.cursor.round:
            self.progress.note(f"{stage}: a release was paid for and lost in the interruption.")
            self.record(stage, 0, None)
            return None
        cohorts = self.design.cohorts.census()
        if among is not None:
            wanted = set(among)
            cohorts = [kept for each in cohorts if (kept := tuple(s for s in each if s in wanted))]
        ask = self._private_census if self.design.private else self._plain_census
        instructions = (self._instruction(stage, task, cohort, 0, clip) for cohort in cohorts)
        answers = map(ask, instructions, [*cohorts[1:], self.design.cohorts.of_round(0)])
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
        """Returns each subject's own vector. One that is kept is not asked for again."""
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
                answers = self.federation.each(instruction)
            except RoundLost as lost:
                raise StudyError(f"Evaluation failed: {lost}.") from lost
            known = known | {s: tuple(vector.tolist()) for s, vector in answers.items()}
            if keep:
                self._save(scores=self.state.scores | {question: known})
        return {s: torch.tensor(known[s], dtype=torch.float64) for s in subjects if s in known}

    def pool(self, task: Score, cohort: tuple[str, ...], noise: Noise | None) -> None:
        """Adds a mean score to `state.pooled`. Its charge is on disk before anyone is asked."""
        instruction = Instruction(
            stage="evaluate",
            cohort=cohort,
            spec=self.model.spec,
            weights=self.model.weights(),
            task=task,
            dimension=dimension(task, self.model),
            noise=noise,
        )
        instruction = self.federation.prepare(instruction)
        event = instruction.mechanism.event("evaluate", 0, 0) if noise else None
        pooled = Pooled(subjects=cohort, event=event)

        def store(**result: object) -> None:
            self._save(pooled=self.state.pooled | {task.target: pooled.replace(**result)})

        while True:
            try:
                total = self._sum(instruction, (), (lambda _: store()) if noise else None)
            except RoundLost as lost:
                if noise and lost.asked:
                    return
            else:
                count = len(total.subjects)
                mean = min(max(0.5 + float(total.vector) / count, 0), 1)
                store(mean=mean, noise=total.variance**0.5 / count)
                return

    def units(self, total: Total) -> float:
        """Returns the public number by which a sum is divided."""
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
            noise = self.noises[stage].replace(clip=clip)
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

    def _private_census(self, planned: Instruction, upcoming: Sequence[str]) -> Total | None:
        """Asks each of the cohort at most once. After a loss it goes on with those never asked."""
        assert planned.noise is not None
        colluders = planned.noise.colluders if planned.noise.trust == "distributed" else 0
        unasked, cohort = planned.cohort, self.federation.attending(planned.cohort)
        while True:
            try:
                return self._ask(planned.replace(cohort=cohort), 0, upcoming)
            except RoundLost as lost:
                charged = set(lost.asked)
            unasked = tuple(subject for subject in unasked if subject not in charged)
            untouched = unasked == planned.cohort
            cohort = self.federation.attending(unasked, wait=untouched)
            if not untouched and (len(cohort) < MIN_COHORT or threshold(len(cohort)) <= colluders):
                return None

    def _plain_census(self, planned: Instruction, upcoming: Sequence[str]) -> Total:
        """Asks a cohort whose sum, beside the study's earlier ones, singles nobody out."""
        masked, absent = planned.disclosure == "masked", set[str]()
        groups = self.state.summed_together if masked else ()
        earlier = {subject for group in groups for subject in group}
        exact = not earlier.isdisjoint(planned.cohort)
        while True:
            cohort = self.federation.attending(planned.cohort)
            if exact:
                cohort = safe_cohort([s for s in cohort if s not in absent], groups)
                # With too few left, only the return of the absent lets the study go on.
                whole = [subject for subject in planned.cohort if subject in earlier]
                cohort = cohort or safe_cohort(whole, groups)
            try:
                total = self._ask(planned.replace(cohort=cohort), 0, upcoming, exact=exact)
            except RoundLost as lost:
                absent.update(lost.absent)
                continue
            if masked and (regrouped := regroup(groups, total.subjects)) != groups:
                # The model on disk stays as it was when the step began.
                self.state = self.state.replace(summed_together=regrouped)
                self.state.save(self._folder)
            return total

    def _ask(
        self, instruction: Instruction, index: int, upcoming: Sequence[str], *, exact: bool = False
    ) -> Total:
        """Tries a round once.

        A charge is on disk before the instruction goes out, so that a crash uses the round up and
        repeats nothing. It names only those to whom the instruction goes.
        """
        instruction, earlier = self.federation.prepare(instruction, exact=exact), self.state.charges

        def charge(asked: tuple[str, ...]) -> None:
            self.state = self.state.replace(asked=tuple(sorted({*self.state.asked, *asked})))
            if noise := instruction.noise:
                stage, seconds = instruction.stage, instruction.segment_seconds
                event = instruction.mechanism.event(stage, 0, seconds)
                latest = Charge(event=event, cohort=asked, group=noise.group)
                cursor = self.state.cursor.replace(round=index + 1)
                self._save(charges=(*earlier, latest), cursor=cursor)

        return self._sum(instruction, upcoming, charge)

    def _sum(
        self, instruction: Instruction, upcoming: Sequence[str], charge: BeforeAsking | None
    ) -> Total:
        """Raises RoundLost, or StudyError once too many rounds in a row have been lost."""
        upcoming = self.federation.attending(tuple(upcoming), wait=False)
        try:
            total = self.federation.sum(instruction, upcoming, charge)
        except RoundLost as lost:
            self._losses += 1
            if self._losses >= _TRIES:
                needs_all = not instruction.noise and instruction.minimum == len(instruction.cohort)
                raise StudyError(
                    f"The {instruction.stage} stage stopped after {_TRIES} lost rounds: {lost}."
                    + (_ALL_ARE_NEEDED if needs_all else "")
                ) from lost
            self.progress.note(f"{instruction.stage}: a round was lost: {lost}.")
            raise
        self._losses = 0
        self.state.segments.update(total.segments)
        return total
