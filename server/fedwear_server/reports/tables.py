"""Tables as plain text, which the terminal and the report each draw in their own way."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain, zip_longest

from fedwear_server.reports import wording
from fedwear_server.results.run_folder import Config
from fedwear_server.results.scores import Activity, Fatigue, SubjectActivity, SubjectFatigue

Cells = tuple[str, ...]


@dataclass(frozen=True)
class Table:
    """The first column names the row, and the others hold figures."""

    headings: Cells
    rows: list[Cells]
    total: Cells | None = None


def _in_order(scores: Mapping[str, object], config: Config) -> list[str]:
    """Subjects were dealt to the folds in turn, so taking them in turn restores their order."""
    dealt = zip_longest(*(split.test + split.validation for split in config.origin.splits))
    return [name for name in dict.fromkeys(chain(*dealt)) if name in scores]


def activity_table(activity: Activity, config: Config) -> Table:
    def cells(name: str, own: SubjectActivity) -> Cells:
        scores = own.f1_weighted, own.baseline_f1_weighted, own.accuracy
        return name, *(f"{score:.3f}" for score in scores), f"{own.windows:,}"

    each = activity.per_subject
    return Table(
        ("Subject", "Weighted F1", "Baseline F1", "Accuracy", "Windows"),
        [cells(name, each[name]) for name in _in_order(each, config)],
        cells("All", activity),
    )


def fatigue_table(fatigue: Fatigue, config: Config) -> Table:
    def cells(name: str, own: SubjectFatigue) -> Cells:
        errors = map(wording.error, (own.mae, own.baseline_mae, own.mse))
        calls = (f"{a:.3f}" for a in (own.accuracy, own.baseline_accuracy) if a is not None)
        return name, *errors, *calls, f"{own.windows:,}"

    each = fatigue.per_subject
    calls = () if fatigue.cutoff is None else ("Accuracy", "Baseline accuracy")
    return Table(
        ("Subject", "MAE", "Baseline MAE", "MSE", *calls, "Windows"),
        [cells(name, each[name]) for name in _in_order(each, config)],
        cells("All", fatigue),
    )


def pairs(scores: Activity | Fatigue) -> dict[str, tuple[float, float]]:
    """Each subject's headline figure, and their baseline's."""
    if isinstance(scores, Fatigue):
        return {name: (own.mae, own.baseline_mae) for name, own in scores.per_subject.items()}
    return {n: (own.f1_weighted, own.baseline_f1_weighted) for n, own in scores.per_subject.items()}


def gauges(figures: Mapping[str, tuple[float, float]]) -> dict[str, tuple[float, float]]:
    """As shares of the largest."""
    top = max(map(max, figures.values())) or 1
    return {name: (score / top, baseline / top) for name, (score, baseline) in figures.items()}
