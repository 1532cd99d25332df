"""A target's scores as tables: overall, by subject and by class."""

from collections.abc import Collection, Iterator
from itertools import chain, zip_longest

from fedwear_server.reports import findings
from fedwear_server.reports.tables import Table, TableRow
from fedwear_server.reports.wording import error, share, span
from fedwear_server.results.classification import ClassificationScores, SubjectClassification
from fedwear_server.results.regression import SubjectRegression
from fedwear_server.results.run_folder import Config
from fedwear_server.results.scores import TargetScores, headline


def _in_order(scored: Collection[str], config: Config) -> list[str]:
    """Subjects were dealt to the folds in turn, so taking them in turn restores their order."""
    dealt = zip_longest(*(split.test + split.validation for split in config.origin.splits))
    return [name for name in dict.fromkeys(chain(*dealt)) if name in scored]


def pairs(scores: TargetScores) -> list[tuple[float, float]]:
    """Returns each subject's headline figure and their baseline's."""
    return [headline(own) for own in scores.per_subject.values()]


def _cells(name: str, own: SubjectClassification | SubjectRegression) -> TableRow:
    if isinstance(own, SubjectClassification):
        return name, *map(share, (*headline(own), own.accuracy)), f"{own.windows:,}"
    calls = (share(a) for a in (own.accuracy, own.baseline_accuracy) if a is not None)
    return name, *map(error, (*headline(own), own.mse)), *calls, f"{own.windows:,}"


def subject_table(scores: TargetScores, config: Config) -> Table:
    figures: TableRow = "Weighted F1", "Baseline F1", "Accuracy"
    if scores.kind == "regression":
        calls = () if scores.cutoff is None else ("Accuracy", "Baseline accuracy")
        figures = "MAE", "Baseline MAE", "MSE", *calls
    names, weakest = _in_order(scores.per_subject, config), findings.weakest_subjects(scores)
    figures_of = [headline(scores.per_subject[name]) for name in names]
    top = max(map(max, figures_of), default=0) or 1
    return Table(
        ("Subject", *figures, "Windows"),
        [_cells(name, scores.per_subject[name]) for name in names],
        _cells("All", scores),
        frozenset(place for place, name in enumerate(names) if name in weakest),
        [(score / top, baseline / top) for score, baseline in figures_of],
    )


def overall_table(scores: ClassificationScores) -> Table:
    rows = {
        "Weighted F1": (scores.f1_weighted, scores.interval),
        "Macro F1": (scores.f1_macro, scores.f1_macro_interval),
        "Accuracy": (scores.accuracy, scores.accuracy_interval),
        "Balanced accuracy": (scores.balanced_accuracy, scores.balanced_accuracy_interval),
        "Area under the ROC curve": (scores.auc, scores.auc_interval),
        "Expected calibration error": (scores.calibration_error, None),
    }
    return Table(
        ("Score", "Value", "95% interval"),
        [(n, share(value), span(ends)) for n, (value, ends) in rows.items() if value is not None],
    )


def class_table(scores: ClassificationScores) -> Table:
    weakest = findings.weakest_classes(scores)
    return Table(
        ("Class", "Precision", "Recall", "F1", "95% interval", "Windows"),
        [
            (
                scores.shown(name),
                *map(share, (own.precision, own.recall, own.f1)),
                span(own.interval),
                f"{own.windows:,}",
            )
            for name, own in scores.per_class.items()
        ],
        marked=frozenset(place for place, name in enumerate(scores.per_class) if name in weakest),
    )


def confusion(scores: ClassificationScores) -> Iterator[tuple[str | None, list[tuple[int, float]]]]:
    """Yields each true class with its counts and their shares. None stands for unknown classes."""
    for name, counts in zip(
        [*map(scores.shown, scores.classes), None], scores.confusion, strict=True
    ):
        total = sum(counts)
        if name is not None or total:
            yield name, [(count, count / max(total, 1)) for count in counts]
