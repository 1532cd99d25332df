"""`report.html`: a run's scores, curves, privacy and settings."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fedwear_common.settings.names import dotted
from fedwear_server.reports import charts, wording
from fedwear_server.reports.board import Outline
from fedwear_server.reports.charts import Chart, Line
from fedwear_server.reports.pages import page
from fedwear_server.results.run_folder import Config, fold_folder
from fedwear_server.results.scores import Activity

if TYPE_CHECKING:
    from fedwear_server.results.results import Results


def report(results: "Results") -> str:
    config, metrics = results.config, results.metrics
    rows = [row for history in results.histories for row in history]
    lost = Counter(wording.stage_name(row.stage) for row in rows if not row.subjects)
    return page(
        "report",
        study=Outline.of(config),
        config=config,
        settings=config.settings,
        metrics=metrics,
        privacy=results.privacy,
        folds=[fold_folder(Path(), index).name for index in range(metrics.folds or 0)],
        confusion=list(_confusion(metrics.tasks.activity)) if metrics.tasks.activity else [],
        curves=list(charts.curves(results.histories)),
        rounds=len(rows),
        lost=lost,
        growth=_growth(results),
        sections=_sections(config),
    )


def _confusion(activity: Activity) -> Iterator[tuple[str | None, list[tuple[int, float]]]]:
    """Each count with its share of the row. The row named None is of unknown activities."""
    for name, counts in zip([*activity.classes, None], activity.confusion, strict=True):
        total = sum(counts)
        if name is not None or total:
            yield name, [(count, count / max(total, 1)) for count in counts]


def _growth(results: "Results") -> Chart | None:
    lines = [
        Line(f"Subject{'s' * (len(names) > 1)} {wording.some(names, 4)}", points)
        for names, points in ((line.subjects, line.points) for line in results.timelines)
    ]
    budget = results.privacy.budget
    return Chart.of("Epsilon by person over the rounds", "Round", lines, budget) if lines else None


def _sections(config: Config) -> dict[str, dict[str, str]]:
    """Reports get passed on, so they name no folder of the machine that made them."""
    settings = config.settings
    values = dotted(settings.model_dump(exclude_none=True)) | {"data.source": config.origin.data}
    if settings.initial.run:
        values["initial.run"] = Path(settings.initial.run).name
    sections: dict[str, dict[str, str]] = {}
    for name, value in values.items():
        section = name.partition(".")[0] if "." in name else "general"
        if section != "privacy" or settings.privacy.epsilon:
            sections.setdefault(section, {})[name.removeprefix(f"{section}.")] = _shown(value)
    return sections


def _shown(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, Sequence) and not isinstance(value, str):
        return wording.some([_shown(item) for item in value], 200) or "none"
    return f"{value:g}" if isinstance(value, float) else str(value)
