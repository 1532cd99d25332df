"""A comparison of runs, for the terminal and as a page."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from rich.console import Group, RenderableType

from fedwear_server.reports import wording
from fedwear_server.reports.charts import Axis
from fedwear_server.reports.console import drawn, line
from fedwear_server.reports.pages import page
from fedwear_server.reports.tables import Table
from fedwear_server.reports.wording import MEASURES, counted, span
from fedwear_server.results.comparison import ComparedScore, Comparison
from fedwear_server.results.intervals import Interval

_OTHERS = {
    "f1_macro": "Macro F1",
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "auc": "AUC",
    "calibration_error": "Calibration error",
    "mse": "MSE",
    "f1": "F1",
}
PAIRING = (
    "Scores are pooled over windows. A paired difference is a mean over the subjects whom both "
    "runs tested, so it need not equal the gap between the scores. Intervals cover the choice of "
    "subjects, and not the randomness of training."
)


@dataclass(frozen=True)
class Panel:
    """The runs that scored one target by one measure."""

    target: str
    measure: str
    scores: Sequence[ComparedScore]

    @property
    def title(self) -> str:
        return f"{wording.title(self.target)}: {MEASURES[self.measure].name}"

    @property
    def _write(self) -> Callable[[float], str]:
        return MEASURES[self.measure].write

    def table(self, *, wide: bool) -> Table:
        """Returns the headline scores, and if it may be `wide`, the others too."""
        others = [name for name in _OTHERS if wide and any(name in s.others for s in self.scores)]
        rows = [
            (
                own.run,
                self._write(own.score),
                span(own.interval, self._write),
                self._write(own.baseline),
                *(wording.share(own.others.get(name)) for name in others),
                f"{own.subjects:,}",
            )
            for own in self.scores
        ]
        measure = wording.sentence_case(MEASURES[self.measure].name)
        headings = measure, "95% interval", "Baseline", *(_OTHERS[name] for name in others)
        return Table(("Run", *headings, "Subjects"), rows)

    def verdicts(self) -> Iterator[str]:
        """Says of each paired run whether it differs from its reference."""
        for own in self.scores:
            if not (paired := own.paired):
                continue
            if paired.interval is None:
                verdict = "shares too few subjects to be told from"
            elif paired.interval[0] <= 0 <= paired.interval[1]:
                verdict = "is not shown to differ from"
            else:
                better = (paired.difference < 0) == (self.measure == "mae")
                verdict = f"is {'better' if better else 'worse'} than"
            difference = wording.with_interval(paired.difference, paired.interval, self._signed)
            yield (
                f"{own.run} {verdict} {paired.reference}: the paired difference is {difference}. "
                f"Of {counted(paired.subjects, 'subject')}, it is better for {paired.better:,} "
                f"and worse for {paired.worse:,}."
            )

    def _signed(self, value: float) -> str:
        return "+" * (value > 0) + self._write(value)

    def dots(self) -> tuple[Axis, list[tuple[str, float, Interval]]]:
        """Returns an axis, and each run's score and interval to be drawn on it."""
        rows = [(own.run, own.score, own.interval or (own.score, own.score)) for own in self.scores]
        return Axis.over([end for *_, ends in rows for end in ends]), rows


def panels(comparison: Comparison) -> list[Panel]:
    groups: dict[tuple[str, str], list[ComparedScore]] = {}
    for own in comparison.scores:
        groups.setdefault((own.target, own.measure), []).append(own)
    return [Panel(*key, scores) for key, scores in groups.items()]


def runs_table(comparison: Comparison) -> Table:
    return Table(
        ("Run", "Data", "Privacy", "Time"),
        [
            (
                run.name,
                run.data,
                f"Epsilon {wording.spent(run.epsilon)} by {run.unit}"
                if run.unit
                else "No guarantee",
                wording.duration(run.seconds),
            )
            for run in comparison.runs
        ],
    )


def settings_table(comparison: Comparison) -> Table:
    runs = comparison.runs
    names = dict.fromkeys(name for run in runs for name in run.settings)
    return Table(
        ("Setting that differs", *(run.name for run in runs)),
        [(name, *(run.settings.get(name, "-") for run in runs)) for name in names],
    )


def warnings(comparison: Comparison) -> list[str]:
    synthetic = [run.name for run in comparison.runs if run.synthetic]
    said = f"Synthetic data, which says nothing about real people: {wording.some(synthetic, 10)}."
    return [*comparison.notes, *[said] * bool(synthetic)]


def render(comparison: Comparison) -> RenderableType:
    rest = "the output of --json"
    parts: list[RenderableType] = [drawn(runs_table(comparison), rest)]
    if (differences := settings_table(comparison)).rows and len(comparison.runs) <= 6:
        parts += [line(""), drawn(differences, rest)]
    for panel in panels(comparison):
        parts += [line(""), line(panel.title, "bold"), drawn(panel.table(wide=False), rest)]
        parts += map(line, panel.verdicts())
    notes = (line(text, "yellow") for text in warnings(comparison))
    return Group(*parts, line(""), line(PAIRING), *notes)


def comparison_page(comparison: Comparison) -> str:
    return page(
        "comparison",
        runs=runs_table(comparison),
        differences=settings_table(comparison),
        panels=panels(comparison),
        warnings=warnings(comparison),
        pairing=PAIRING,
    )
