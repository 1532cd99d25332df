"""What a finished run shows: its scores, its privacy statement and its curves."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Self

from fedwear_common.privacy.accounting import Guarantee
from fedwear_common.storage import write_atomically
from fedwear_server.checkpoint import Row
from fedwear_server.run_folder import Config, Metrics, write_history
from fedwear_server.scores import score
from fedwear_server.statement import PRIVACY_FILE, Statement
from fedwear_server.study import Outcome


@dataclass(frozen=True)
class Results:
    """`histories` has one entry, or one for each fold."""

    folder: Path
    config: Config
    metrics: Metrics
    privacy: Statement
    histories: tuple[tuple[Row, ...], ...]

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
            tasks=score(test, linear, cutoff),
            validation=score(validation, validation, cutoff)
            if alone and origin.splits[0].validation
            else None,
        )
        privacy = Statement(synthetic=origin.synthetic, secure_sum=settings.federation.secure_sum)
        if settings.privacy.epsilon:
            privacy = privacy.but(
                budget=settings.privacy.epsilon, colluders=settings.privacy.colluders
            ).priced([outcome.provenance.subjects for outcome in outcomes], guarantee)
        return cls(folder, config, metrics, privacy, tuple(o.history for o in outcomes))

    def write(self) -> None:
        write_atomically(self.folder / PRIVACY_FILE, self.privacy.model_dump_json(indent=2))
        write_history(self.folder, self.histories, synthetic=self.metrics.synthetic)
        self.metrics.write(self.folder)
