"""`report.html`: a run's scores, curves, privacy, settings and methods."""

from collections import Counter
from pathlib import Path

from fedwear_common.storage import write_atomically
from fedwear_server.privacy.statement import PRIVACY_FILE
from fedwear_server.reports import charts, findings, score_tables, wording
from fedwear_server.reports.board import Outline
from fedwear_server.reports.charts import Chart, Line
from fedwear_server.reports.methods import methods
from fedwear_server.reports.pages import page
from fedwear_server.results.results import Results
from fedwear_server.results.run_folder import REPORT_FILE, Config, fold_folder, write_history
from fedwear_server.results.shown_settings import shown_settings


def publish(results: Results) -> None:
    """Writes a run's results to its folder. `metrics.json` is last, and marks it as finished."""
    folder = results.folder
    write_atomically(folder / PRIVACY_FILE, results.privacy.model_dump_json(indent=2))
    write_history(folder, results.histories, synthetic=results.metrics.synthetic)
    write_atomically(folder / REPORT_FILE, report(results))
    results.metrics.write(folder)


def report(results: Results) -> str:
    """Returns the report as HTML."""
    config, metrics = results.config, results.metrics
    rows = [row for history in results.histories for row in history]
    return page(
        "report",
        results=results,
        study=Outline.of(config),
        config=config,
        settings=config.settings,
        metrics=metrics,
        privacy=results.privacy,
        findings=findings,
        tables=score_tables,
        folds=[fold_folder(Path(), index).name for index in range(metrics.folds or 0)],
        curves=list(charts.curves(results.histories)),
        rounds=len(rows),
        lost=Counter(wording.stage_name(row.stage) for row in rows if not row.subjects),
        growth=_growth(results),
        sections=_sections(config),
        methods=methods(results),
    )


def _growth(results: Results) -> Chart | None:
    lines = [
        Line(f"Subject{'s' * (len(names) > 1)} {wording.some(names, 4)}", points)
        for names, points in ((line.subjects, line.points) for line in results.timelines)
    ]
    budget = "Budget", results.privacy.budget or 0
    return Chart.of("Epsilon by person over the rounds", "Round", lines, budget) if lines else None


def _sections(config: Config) -> dict[str, dict[str, str]]:
    sections: dict[str, dict[str, str]] = {}
    for name, value in shown_settings(config).items():
        section = name.partition(".")[0] if "." in name else "general"
        sections.setdefault(section, {})[name.removeprefix(f"{section}.")] = value
    return sections
