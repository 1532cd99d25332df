"""What a finished run shows: its scores, its privacy statement and its curves."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from fedwear_common.learning.spec import ModelSpec
from fedwear_common.privacy.accounting import Guarantee
from fedwear_server.privacy.statement import Statement
from fedwear_server.privacy.timeline import Timeline, timelines
from fedwear_server.privacy.views import largest
from fedwear_server.results.run_folder import Config, Metrics
from fedwear_server.results.scores import join, score
from fedwear_server.study.history import Row
from fedwear_server.study.stages.pooling import pooling_events
from fedwear_server.study.study import Outcome


@dataclass(frozen=True)
class Results:
    """A finished run. `reports.report.publish` writes it to its folder.

    Attributes:
        spec: The model's input, targets and layers. With folds, that of the first.
        parameters: How many weights that model has.
        histories: The rounds of the one study, or of each fold.
        timelines: How epsilon grew in the costliest fold.
    """

    folder: Path
    config: Config
    metrics: Metrics
    privacy: Statement
    spec: ModelSpec
    parameters: int
    histories: tuple[tuple[Row, ...], ...]
    timelines: tuple[Timeline, ...] = ()

    @classmethod
    def of(
        cls, folder: Path, config: Config, outcomes: Sequence[Outcome], guarantee: Guarantee
    ) -> Self:
        """Scores and prices the outcome of one study, or of each fold."""
        model = outcomes[0].model
        costliest = max(outcomes, key=lambda o: largest(o.provenance.subjects.values(), guarantee))
        return cls(
            folder=folder,
            config=config,
            metrics=_metrics(config, outcomes),
            privacy=_statement(config, outcomes, guarantee),
            spec=model.spec,
            parameters=sum(weight.numel() for weight in model.parameters()),
            histories=tuple(outcome.history for outcome in outcomes),
            timelines=timelines(costliest, guarantee),
        )


def _metrics(config: Config, outcomes: Sequence[Outcome]) -> Metrics:
    origin, first, alone = config.origin, outcomes[0], len(outcomes) == 1
    targets = {t.name: t for o in outcomes for t in o.model.spec.contract.targets}.values()
    private = config.settings.privacy.epsilon is not None
    test, linear = join(o.test for o in outcomes), join(o.linear for o in outcomes)
    return Metrics(
        data=origin.data,
        synthetic=origin.synthetic,
        seconds=sum(outcome.seconds for outcome in outcomes),
        folds=None if alone else len(outcomes),
        pooled=first.pooled or None,
        tasks=score(targets, test, linear, private=private),
        validation=score(targets, first.validation, first.validation, private=private)
        if alone and origin.splits[0].validation
        else None,
    )


def _statement(config: Config, outcomes: Sequence[Outcome], guarantee: Guarantee) -> Statement:
    settings, sources = config.settings, [outcome.provenance for outcome in outcomes]
    statement = Statement(
        synthetic=config.origin.synthetic,
        secure_sum=settings.federation.secure_sum,
        asked=max((own.asked for own in sources if own.asked is not None), default=None),
        declarations=tuple(dict.fromkeys(d for own in sources for d in own.declarations)),
        public_sources=sources[0].public_sources,
    )
    if settings.privacy.epsilon is None:
        return statement
    spends = [o.provenance.subjects | pooling_events(o.pooled) for o in outcomes]
    budgeted = statement.replace(
        budget=settings.privacy.epsilon, colluders=settings.privacy.colluders
    )
    return budgeted.priced(spends, guarantee)
