"""What the terminal shows when a run has finished."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from fedwear_server.reports import findings, privacy, wording
from fedwear_server.reports.console import drawn, line, printable
from fedwear_server.reports.score_tables import subject_table
from fedwear_server.reports.wording import error, share, with_interval
from fedwear_server.results.results import Results
from fedwear_server.results.run_folder import METRICS_FILE, REPORT_FILE
from fedwear_server.results.scores import TargetScores


def summary(results: Results) -> RenderableType:
    """Returns a summary that ends with the run folder. `crop=False` prints a long path whole."""
    folder = Text(printable(str(results.folder.absolute())), no_wrap=True, overflow="ignore")
    closing = f"Finished in {wording.duration(results.metrics.seconds)}. Open {REPORT_FILE} in:"
    targets = (part for name in results.metrics.tasks for part in _target(name, results))
    return Group(*targets, *_closing(results), line(closing), folder)


def _figures(scores: TargetScores) -> str:
    if scores.kind == "regression":
        return f"MAE {with_interval(scores.mae, scores.interval, error)}."
    auc = "" if scores.auc is None else f", AUC {share(scores.auc)}"
    return (
        f"Weighted F1 {with_interval(scores.f1_weighted, scores.interval)}, macro F1 "
        f"{share(scores.f1_macro)}, balanced accuracy {share(scores.balanced_accuracy)}{auc}."
    )


def _target(name: str, results: Results) -> Iterator[RenderableType]:
    metrics, config = results.metrics, results.config
    scores, title = metrics.tasks[name], wording.title(name)
    verdict = findings.verdict(scores, config)
    yield line(f"{title} on {metrics.data}: {findings.scope(metrics, scores)}", "bold")
    yield line(verdict.text, "" if verdict.good else "yellow")
    yield drawn(subject_table(scores, config), METRICS_FILE)
    yield line(_figures(scores))
    yield from map(line, findings.weakest(scores))
    yield line(findings.baseline(scores))
    if linear := findings.linear_score(scores, results):
        yield line(linear)
    yield from (line(text, "yellow") for text in findings.cautions(name, scores, config))
    yield line("")


def _closing(results: Results) -> Iterator[RenderableType]:
    metrics, statement = results.metrics, results.privacy
    yield from map(line, findings.unscored(results))
    for name, scores in (metrics.validation or {}).items():
        yield line(f"Validation subjects, {wording.target_name(name)}: {_figures(scores)}")
    if missed := privacy.not_asked(statement, len(results.config.origin.splits[0].train)):
        yield line(missed, "yellow")
    yield from map(line, privacy.headline(statement))
    if statement.guarantee and metrics.tasks:
        yield line("The scores above have no noise, and are outside that guarantee.")
    style = "yellow" if statement.declarations else ""
    yield from (line(text, style) for text in privacy.caveats(statement))
    yield from map(line, findings.pooled_scores(results))
    if days := findings.calendar_time(results):
        yield line(days)
    if metrics.synthetic:
        yield line(wording.SYNTHETIC, "yellow")
