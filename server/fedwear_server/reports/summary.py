"""What the terminal shows when a run has finished."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from fedwear_server.reports import wording
from fedwear_server.reports.console import drawn, line, printable
from fedwear_server.reports.tables import activity_table, fatigue_table
from fedwear_server.results.results import Results
from fedwear_server.results.run_folder import METRICS_FILE, REPORT_FILE


def summary(results: Results) -> RenderableType:
    """Its last line is the run folder. Print it with `crop=False`, which keeps a long one whole."""
    folder = Text(printable(str(results.folder.absolute())), no_wrap=True, overflow="ignore")
    closing = f"Finished in {wording.duration(results.metrics.seconds)}. Open {REPORT_FILE} in:"
    return Group(*_scores(results), *_standing(results), line(closing), folder)


def _scores(results: Results) -> Iterator[RenderableType]:
    metrics, config = results.metrics, results.config
    activity, fatigue = metrics.tasks.activity, metrics.tasks.fatigue
    if activity:
        scope = wording.scope(metrics, len(activity.per_subject))
        yield line(f"Activity on {metrics.data}: {scope}", "bold")
        yield drawn(activity_table(activity, config), METRICS_FILE)
        yield line("The baseline always answers the most common activity.")
        if linear := wording.linear_score(activity, config):
            yield line(linear)
        yield from (line(text, "yellow") for text in wording.cautions(activity, config))
        yield line("")
    if fatigue:
        scope = wording.scope(metrics, len(fatigue.per_subject))
        yield line(f"Fatigue on {metrics.data}: {scope}", "bold")
        yield drawn(fatigue_table(fatigue, config), METRICS_FILE)
        yield line(wording.fatigue_verdict(fatigue, config))
        yield from (line(text, "yellow") for text in wording.cautions(fatigue, config))
        yield line("")
    if not (activity or fatigue):
        yield line(wording.no_scores(config))


def _standing(results: Results) -> Iterator[RenderableType]:
    validation = results.metrics.validation
    if validation and validation.activity:
        yield line(f"Validation subjects: weighted F1 {validation.activity.f1_weighted:.3f}.")
    if validation and validation.fatigue:
        yield line(f"Validation subjects: fatigue MAE {wording.error(validation.fatigue.mae)}.")
    yield line(wording.privacy_line(results.privacy))
    tasks = results.metrics.tasks
    if results.privacy.guarantee and (tasks.activity or tasks.fatigue):
        yield line("The scores above have no noise, and are outside that guarantee.")
    yield from map(line, wording.pooled_scores(results.metrics))
    if results.metrics.synthetic:
        yield line(wording.SYNTHETIC, "yellow")
