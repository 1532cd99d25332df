"""A forecast, for the terminal and as a page."""

from collections.abc import Iterator

from rich.console import Group, RenderableType

from fedwear_server.reports import wording
from fedwear_server.reports.charts import Axis, Chart, Line, LogAxis
from fedwear_server.reports.console import drawn, line
from fedwear_server.reports.pages import page
from fedwear_server.reports.tables import Table
from fedwear_server.reports.wording import MEASURES, counted
from fedwear_server.results.forecast import MARGIN, Forecast, TargetForecast


def _title(name: str, target: TargetForecast) -> str:
    return f"{wording.title(name)}: {MEASURES[target.measure].name} to expect"


def _terms(forecast: Forecast) -> str:
    return (
        f"From {wording.people(forecast.pilot_subjects)} of {forecast.data}, each tested once in "
        f"{forecast.folds} folds. Epsilon is for each {forecast.unit}, at delta "
        f"{forecast.delta:g}, with {forecast.trust} trust."
    )


def _table(forecast: Forecast, target: TargetForecast) -> Table:
    write = MEASURES[target.measure].write
    cells = {(own.subjects, own.epsilon): write(own.score) for own in target.expected}
    return Table(
        ("Training subjects", *(f"Epsilon {epsilon:g}" for epsilon in forecast.epsilons)),
        [(f"{n:,}", *(cells[n, e] for e in forecast.epsilons)) for n in forecast.subjects],
    )


def _chart(forecast: Forecast, name: str, target: TargetForecast) -> Chart:
    lines = [
        Line(
            f"Epsilon {epsilon:g}",
            [(own.subjects, own.score) for own in target.expected if own.epsilon == epsilon],
        )
        for epsilon in forecast.epsilons
    ]
    x = LogAxis.over([own.subjects for own in target.expected])
    y = Axis.over([target.without_dp, *(own.score for own in target.expected)])
    limit = "Without DP", target.without_dp
    return Chart(_title(name, target), "Training subjects", lines, x, y, limit, dots=True)


def _conclusions(target: TargetForecast) -> Iterator[str]:
    write = MEASURES[target.measure].write
    plain = wording.with_interval(target.without_dp, target.without_dp_interval, write)
    yield f"Without DP the pilot scores {plain}, and the baseline {write(target.baseline)}."
    if not target.learnable:
        yield "So even without DP, this pilot does not show that the target can be learned."
        return
    margin = write(MARGIN * target.baseline) if target.measure == "mae" else f"{MARGIN:g}"
    for own in target.enough:
        if own.subjects is None:
            found = f"even {own.too_few:,} subjects do not come within {margin} of that"
        else:
            short = f", and {own.too_few:,} do not" if own.too_few else ""
            found = f"about {counted(own.subjects, 'subject')} come within {margin} of that{short}"
        yield f"At epsilon {own.epsilon:g}, {found}."


def _cautions(forecast: Forecast) -> Iterator[str]:
    yield (
        "Resampled people flatter a forecast. Its subjects are copies of the pilot's, so they "
        "agree with each other more than real people do, and none drops out. Copies also add no "
        "variety, so it does not show what more people would teach a model without DP."
    )
    if not forecast.trains_encoder:
        yield "Like the private studies, that without DP trains no encoder. Training one may help."
    if forecast.public_sources:
        yield (
            f"The starting encoder was trained on {wording.listed(forecast.public_sources)}. If "
            "the pilot is among those, its scores are too high."
        )
    yield "A forecast reads the pilot without any privacy guarantee."
    if forecast.synthetic:
        yield "The pilot is synthetic. Its scores say nothing about real people."


def render(forecast: Forecast) -> RenderableType:
    parts: list[RenderableType] = [line(_terms(forecast)), line("")]
    for name, target in forecast.targets.items():
        table = drawn(_table(forecast, target), "the output of --json")
        conclusions = map(line, _conclusions(target))
        parts += [line(_title(name, target), "bold"), table, *conclusions, line("")]
    return Group(*parts, *(line(text, "yellow") for text in _cautions(forecast)))


def forecast_page(forecast: Forecast) -> str:
    sections = [
        (wording.title(name), _conclusions(own), _chart(forecast, name, own), _table(forecast, own))
        for name, own in forecast.targets.items()
    ]
    return page(
        "forecast",
        data=forecast.data,
        terms=_terms(forecast),
        sections=sections,
        cautions=list(_cautions(forecast)),
    )
