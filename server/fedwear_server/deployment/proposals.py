"""What a study will ask of each device."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from fedwear_common.protocol.greeting import Ask, Proposal, Role
from fedwear_common.protocol.identities import Card
from fedwear_common.protocol.instruction import Instruction
from fedwear_common.protocol.tasks import Evaluate, Moments, Score
from fedwear_server.privacy.budget import noises
from fedwear_server.study.checkpoint import Checkpoint
from fedwear_server.study.stages.pooling import pooling_budget
from fedwear_server.study.study import Study


def proposals(
    study: Study, run: Path, cards: Mapping[str, Card], subjects: Iterable[str]
) -> dict[str, Proposal]:
    """Only what is still to come is priced: the rest is in the devices' ledgers."""
    design, split, state = study.design, study.design.split, Checkpoint.load(run)
    charged = Counter(
        (subject, charge.event.stage)
        for charge in (state.charges if state else ())
        for subject in charge.cohort
    )
    target = next(iter(design.spec.contract.tasks), "any")
    training = Instruction(
        stage="statistics",
        cohort=design.cohorts.of_round(0),
        disclosure="masked" if design.settings.federation.secure_sum else "summed",
        spec=design.spec,
        weights=b"",
        task=Moments(of="inputs", target=target, moment="mean"),
        dimension=1,
        noise=next(iter(noises(design, study.budget).values()), None),
    )
    scoring = training.replace(
        stage="evaluate", disclosure="individual", task=Evaluate(target=target), noise=None
    )
    pool: dict[Role, Ask] = {}
    if split.test and design.spec.contract.tasks and not (state and state.pooled):
        noise, events = pooling_budget(design)
        pooling = scoring.replace(
            cohort=split.test, disclosure="masked", task=Score(target=target), noise=noise
        )
        pool["pool"] = Ask(instruction=pooling, events=events)

    def proposal(subject: str) -> Proposal:
        trains = subject in split.train
        group = split.train if trains else split.test if subject in split.test else ()
        peers = {name: cards[name].identity for name in group if name in cards}
        left = (e.replace(steps=e.steps - charged[subject, s]) for s, e in study.budget.items())
        ask = Ask(instruction=training, events=tuple(event for event in left if event.steps > 0))
        if trains:
            return Proposal(asks={"train": ask}, peers=peers)
        score = Ask(instruction=scoring, scores=study.scores_ahead(subject, state))
        return Proposal(asks={"score": score, **pool}, peers=peers)

    return {subject: proposal(subject) for subject in subjects}
