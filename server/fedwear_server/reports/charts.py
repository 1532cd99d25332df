"""The geometry of line charts, in percent of the plot, so that text keeps its size at any width."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import ceil, floor, log10

from fedwear_server.reports.wording import stage_name
from fedwear_server.study.history import Row

_MOST_POINTS = 400
_MEASURES = {"loss": "loss", "spread": "spread of embeddings", "validation": "validation score"}


@dataclass(frozen=True)
class Line:
    label: str
    points: Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    step: float

    @classmethod
    def over(cls, values: Sequence[float], *, whole: bool = False) -> "Axis":
        """Fits an axis to values. One of `whole` numbers ends with them, any other on a tick."""
        low, high = min(values), max(values)
        if high - low <= 1e-4 * max(1, abs(high)):
            high = low + (1 if whole else 0.1 * max(1, abs(high)))
        rough = max((high - low) / 5, 1 if whole else 0)
        step = next(s for m in (1, 2, 5, 10) if (s := m * 10 ** floor(log10(rough))) >= rough)
        if whole:
            return cls(low, high, step)
        return cls(floor(low / step) * step, ceil(high / step - 1e-9) * step, step)

    def place(self, value: float) -> float:
        return round(100 * (value - self.low) / (self.high - self.low), 2)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        first, last = ceil(self.low / self.step - 1e-9), floor(self.high / self.step + 1e-9)
        values = (n * self.step for n in range(first, last + 1))
        return [(self.place(value), f"{value:,.6g}") for value in values]


class LogAxis(Axis):
    """An axis of positive numbers on which equal ratios are equally far apart."""

    @classmethod
    def over(cls, values: Sequence[float], *, whole: bool = False) -> "LogAxis":
        return cls(min(values) / 1.15, max(values) * 1.15, step=0)

    def place(self, value: float) -> float:
        return round(100 * log10(value / self.low) / log10(self.high / self.low), 2)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        ratio = self.high / self.low
        leads = (1, 2, 5) if ratio < 50 else (1, 3) if ratio < 500 else (1,)
        values = (lead * 10**power for power in range(ceil(log10(self.high))) for lead in leads)
        return [
            (self.place(value), f"{value:,}") for value in values if self.low <= value <= self.high
        ]


@dataclass(frozen=True)
class Chart:
    """A line chart. `limit` is a level to mark, with its label, and `dots` marks each point."""

    title: str
    across: str
    lines: Sequence[Line]
    x: Axis
    y: Axis
    limit: tuple[str, float] | None = None
    dots: bool = False

    @classmethod
    def of(
        cls, title: str, across: str, lines: Sequence[Line], limit: tuple[str, float] | None = None
    ) -> "Chart":
        xs, ys = zip(*(point for line in lines for point in line.points), strict=True)
        heights = ys if limit is None else (*ys, 0, limit[1])
        return cls(title, across, lines, Axis.over(xs, whole=True), Axis.over(heights), limit)

    def path(self, line: Line) -> str:
        """Returns SVG points. The last is there twice, so that a single point shows as a dot."""
        points = [*line.points[:: ceil(len(line.points) / _MOST_POINTS)], line.points[-1]]
        return " ".join(f"{self.x.place(x):g},{100 - self.y.place(y):g}" for x, y in points)


def curves(histories: Sequence[Sequence[Row]]) -> Iterator[Chart]:
    """Yields a chart for each measure of each stage, with a line for each fold."""
    for stage in dict.fromkeys(row.stage for history in histories for row in history):
        for measure, name in _MEASURES.items():
            lines = []
            for fold, history in enumerate(histories, 1):
                values = (getattr(row, measure) for row in history if row.stage == stage)
                if points := list(enumerate((v for v in values if v is not None), 1)):
                    lines.append(Line(f"Fold {fold}" if len(histories) > 1 else "", points))
            if lines:
                yield Chart.of(f"{stage_name(stage)}: {name}", "Round", lines)


def ranked(title: str, pairs: Sequence[tuple[float, float]]) -> Chart:
    """Charts many subjects' scores, and their baselines, each from the lowest to the highest."""
    columns = zip(("Model", "Baseline"), zip(*pairs, strict=True), strict=True)
    lines = [Line(label, list(enumerate(sorted(values), 1))) for label, values in columns]
    return Chart.of(title, "Subjects, from the lowest to the highest", lines)
