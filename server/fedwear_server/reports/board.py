"""A page for an ethics board: a study's privacy, with no subject's name and no score."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Literal, Self

from fedwear_server.privacy.statement import Statement
from fedwear_server.reports.pages import page
from fedwear_server.reports.wording import deployed
from fedwear_server.results.run_folder import Config

_SIGNALS = {
    "acc": "acceleration",
    "gyro": "rotation",
    "ppg": "pulse (PPG)",
    "eda": "skin conductance (EDA)",
    "temp": "skin temperature",
}


@dataclass(frozen=True)
class Outline:
    """All that a privacy statement says of its study. With folds, `trained` is of the first.

    `earlier` is whether the run that it started from is counted, or was declared public.
    """

    title: str
    kind: Literal["plan", "simulation", "deployment"]
    people: int
    trained: int
    folds: int
    sensors: tuple[str, ...]
    tasks: tuple[str, ...]
    earlier: Literal["counted", "public"] | None

    @classmethod
    def of(cls, config: Config) -> Self:
        settings, splits = config.settings, config.origin.splits
        first, initial = splits[0], settings.initial
        return cls(
            title=config.origin.data,
            kind="deployment" if deployed(config) else "simulation",
            people=len(first.train + first.validation + first.test),
            trained=len(first.train),
            folds=len(splits) if len(splits) > 1 else 0,
            sensors=settings.data.sensors or (),
            tasks=settings.data.tasks or (),
            earlier=("public" if initial.public else "counted") if initial.run else None,
        )


def board_page(privacy: Statement, study: Outline, notes: Sequence[str] = ()) -> str:
    return page(
        "board",
        privacy=privacy,
        study=study,
        notes=notes,
        signals=[_SIGNALS.get(sensor, sensor) for sensor in study.sensors],
        version=version("fedwear"),
    )
