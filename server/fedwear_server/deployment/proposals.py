"""What a study will ask of each device."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path

from fedwear_common.protocol.greeting import Ask, Proposal, Role
from fedwear_common.protocol.identities import Card
from fedwear_common.protocol.instruction import HelperRound, Instruction, Labelling
from fedwear_common.protocol.secure_aggregation.enrolment import certify
from fedwear_common.protocol.secure_aggregation.roster import MAX_COHORT, MIN_COHORT
from fedwear_common.protocol.tasks import Evaluate, Moments, Score
from fedwear_server.deployment.open_round import OpenRound
from fedwear_server.deployment.status import StudyFolder
from fedwear_server.privacy.budget import noises
from fedwear_server.study.checkpoint import Checkpoint
from fedwear_server.study.stages.pooling import pooling_budget
from fedwear_server.study.study import Study


class Proposer:
    """Makes the proposals of a study whose run is in the folder `run`."""

    def __init__(
        self, study: Study, run: Path, folder: StudyFolder, enrolment_secret: bytes | None
    ) -> None:
        self._study, self._run, self._folder, design = study, run, folder, study.design
        self._certify = cache(partial(certify, enrolment_secret)) if enrolment_secret else None
        self.subjects = frozenset(sum(dict(design.split).values(), ()))
        self.among_peers = design.aggregation != "helper"
        self._held_out = {*design.split.test, *design.split.validation}

    def late_joiners(self, enrolled: Iterable[str]) -> tuple[str, ...]:
        """Returns the devices that may train although they were not in the run's split.

        The budget was divided without them. It covers them if it lets a device be in every round,
        and if they have spent nothing on the model that the run started from.
        """
        design = self._study.design
        train, inherited = design.split.train, design.inherited
        if design.cohorts.size < len(train):
            return ()
        late = tuple(name for name in enrolled if not (name in self.subjects or name in inherited))
        return late[: max(0, MAX_COHORT - len(train))] if self.among_peers else late

    def propose(
        self, subjects: Iterable[str], late: Sequence[str], cards: Mapping[str, Card]
    ) -> dict[str, Proposal]:
        """Returns each subject's proposal. It prices only what is not yet in their ledger."""
        study, split, state = self._study, self._study.design.split, Checkpoint.load(self._run)
        rounds = [(c.event.stage, c.cohort) for c in (state.charges if state else ())]
        if pending := OpenRound.load(self._folder):
            rounds.append((pending.stage, pending.asked))
        charged = Counter((name, stage) for stage, cohort in rounds for name in cohort)
        past = Counter(stage for stage, _ in rounds)
        training = self._instruction((*study.design.cohorts.of_round(0), *late))
        scoring, pool = self._scoring(training, pooled=bool(state and state.pooled))
        pooling_paid = pending.asked if pending and pending.stage == "evaluate" else ()
        trainers, testers = (self._peers(g, cards) for g in ((*split.train, *late), split.test))

        def proposal(name: str) -> Proposal:
            asks: dict[Role, Ask] = {}
            if name in self._held_out:
                asks["score"] = Ask(instruction=scoring, scores=study.scores_ahead(name, state))
                if pool and name in split.test:
                    asks["pool"] = pool.replace(events=()) if name in pooling_paid else pool
                return testers.replace(asks=asks)
            events = []
            for stage, event in study.budget.items():
                done = charged[name, stage] if name in self.subjects else past[stage]
                if done < event.steps:
                    events.append(event.replace(steps=event.steps - done))
            return trainers.replace(asks={"train": Ask(instruction=training, events=tuple(events))})

        return {name: proposal(name) for name in subjects}

    def _instruction(self, cohort: tuple[str, ...]) -> Instruction:
        """Returns an instruction like those of the training stages, without weights."""
        design = self._study.design
        target = next(iter(design.spec.contract.tasks), "any")
        instruction = Instruction(
            stage="statistics",
            cohort=cohort,
            disclosure="masked" if design.settings.federation.secure_sum else "summed",
            spec=design.spec,
            weights=b"",
            task=Moments(of="inputs", target=target, moment="mean"),
            dimension=1,
            labelling=Labelling(fraction=design.settings.data.label_fraction),
            noise=next(iter(noises(design, self._study.budget).values()), None),
        )
        return self._among(instruction, cohort)

    def _among(self, instruction: Instruction, cohort: tuple[str, ...]) -> Instruction:
        if self.among_peers:
            return instruction.replace(cohort=cohort)
        size = max(len(cohort), MIN_COHORT)
        helper = HelperRound(round=bytes(32), size=size)
        return instruction.replace(cohort=(), helper=helper, minimum=size)

    def _scoring(self, training: Instruction, *, pooled: bool) -> tuple[Instruction, Ask | None]:
        """Returns an instruction for a device's own score, and the ask for a pooled one."""
        design = self._study.design
        targets, test = design.spec.contract.tasks, design.split.test
        target = next(iter(targets), "any")
        own = training.replace(
            stage="evaluate",
            disclosure="individual",
            task=Evaluate(target=target),
            noise=None,
            labelling=Labelling(),
            helper=None,
            minimum=0,
        )
        if pooled or not (test and targets):
            return own, None
        noise, events = pooling_budget(design)
        pooling = own.replace(disclosure="masked", task=Score(target=target), noise=noise)
        return own, Ask(instruction=self._among(pooling, test), events=events)

    def _peers(self, group: Iterable[str], cards: Mapping[str, Card]) -> Proposal:
        """Returns a proposal that has only the group's keys. With a helper, a device needs none."""
        peers = {n: cards[n].identity for n in group if n in cards} if self.among_peers else {}
        signatures = {}
        if self._certify:
            signatures = {n: self._certify(n, bytes.fromhex(k)).signature for n, k in peers.items()}
        return Proposal(asks={}, peers=peers, signatures=signatures)
