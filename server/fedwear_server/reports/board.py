"""A page for an ethics board: a study's privacy, with no subject's name and no score."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from importlib.metadata import version
from typing import Literal, Self

from fedwear_server.privacy.statement import Statement
from fedwear_server.reports.pages import page
from fedwear_server.reports.wording import deployed, target_name
from fedwear_server.results.run_folder import Config


@dataclass(frozen=True)
class Outline:
    """All that a privacy statement says of its study.

    Attributes:
        run, started: The run's id and first day. A plan has neither, nor has a run of 0.1.0.
        trained: How many people were set to train the model. With folds, the first fold's.
        earlier: Whether the run that it started from is counted, or was declared public.
        partly_real: Real people may have had a part, although some data is synthetic.
    """

    title: str
    kind: Literal["plan", "simulation", "deployment"]
    run: str
    started: str
    people: int
    trained: int
    folds: int
    sensors: tuple[str, ...]
    targets: tuple[str, ...]
    earlier: Literal["counted", "public"] | None
    partly_real: bool

    @classmethod
    def of(cls, config: Config) -> Self:
        settings, origin = config.settings, config.origin
        first, initial = origin.splits[0], settings.initial
        return cls(
            title=origin.data,
            kind="deployment" if deployed(config) else "simulation",
            run=origin.id,
            started=origin.started.partition("T")[0],
            people=len(first.train + first.validation + first.test),
            trained=len(first.train),
            folds=len(origin.splits) if len(origin.splits) > 1 else 0,
            sensors=settings.data.sensors or (),
            targets=tuple(map(target_name, settings.data.tasks or ())),
            earlier=("public" if initial.public else "counted") if initial.run else None,
            # The first release, whose runs have no id, did not record it.
            partly_real=origin.partly_real
            or (not origin.id and (deployed(config) or bool(initial.run))),
        )


def board_page(privacy: Statement, study: Outline, notes: Sequence[str] = ()) -> str:
    """Returns the page as HTML. Each of `notes` is a warning at its top."""
    return page(
        "board",
        privacy=privacy,
        study=study,
        notes=notes,
        today=date.today().isoformat(),
        version=version("fedwear"),
    )
