"""What a finished run shows: its scores, its privacy statement and its curves."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Self

from fedwear_common.privacy.accounting import Guarantee
from fedwear_common.storage import write_atomically
from fedwear_server.privacy.statement import PRIVACY_FILE, Statement, largest
from fedwear_server.privacy.timeline import Timeline, timelines
from fedwear_server.reports.report import report
from fedwear_server.results.run_folder import REPORT_FILE, Config, Metrics, write_history
from fedwear_server.results.scores import score
from fedwear_server.study.history import Row
from fedwear_server.study.stages.pooling import pooling_events
from fedwear_server.study.study import Outcome


@dataclass(frozen=True)
class Results:
    """`histories` has one entry, or one for each fold. `timelines` are of the costliest fold."""

    folder: Path
    config: Config
    metrics: Metrics
    privacy: Statement
    histories: tuple[tuple[Row, ...], ...]
    timelines: tuple[Timeline, ...] = ()

    @classmethod
    def of(
        cls, folder: Path, config: Config, outcomes: Sequence[Outcome], guarantee: Guarantee
    ) -> Self:
        settings, origin, cutoff = config.settings, config.origin, config.settings.fatigue.cutoff
        test, linear = (reduce(or_, (getattr(o, n) for o in outcomes)) for n in ("test", "linear"))
        validation = outcomes[0].validation
        alone = len(outcomes) == 1
        metrics = Metrics(
            data=origin.data,
            synthetic=origin.synthetic,
            seconds=sum(outcome.seconds for outcome in outcomes),
            folds=None if alone else len(outcomes),
            pooled=outcomes[0].pooled or None,
            tasks=score(test, linear, cutoff),
            validation=score(validation, validation, cutoff)
            if alone and origin.splits[0].validation
            else None,
        )
        privacy = Statement(synthetic=origin.synthetic, secure_sum=settings.federation.secure_sum)
        if settings.privacy.epsilon:
            privacy = privacy.replace(
                budget=settings.privacy.epsilon, colluders=settings.privacy.colluders
            ).priced(
                [o.provenance.subjects | pooling_events(o.pooled) for o in outcomes], guarantee
            )
        costliest = max(outcomes, key=lambda o: largest(o.provenance.subjects.values(), guarantee))
        histories = tuple(outcome.history for outcome in outcomes)
        return cls(folder, config, metrics, privacy, histories, timelines(costliest, guarantee))

    def write(self) -> None:
        write_atomically(self.folder / PRIVACY_FILE, self.privacy.model_dump_json(indent=2))
        write_history(self.folder, self.histories, synthetic=self.metrics.synthetic)
        write_atomically(self.folder / REPORT_FILE, report(self))
        self.metrics.write(self.folder)
