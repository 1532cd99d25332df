"""Draws each person's days on one HTML page, which needs no network and runs no script."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from fedwear.analysis.summary import Diary
from fedwear.analysis.times import local_clock
from fedwear_common.errors import InputError
from fedwear_common.storage import write_atomically

_SLOT = 120  # Seconds. A slot is drawn in the state that fills most of it.
# Okabe and Ito's colours, which people with colour blindness can tell apart.
_COLOURS = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442"
_REASONS = {
    "not worn": "#8b949e",
    "unfamiliar": "#5b3a8c",
    "faulty": "#4a1010",
    "missing": "transparent",
}


@dataclass(frozen=True)
class _Day:
    """`runs` holds the start and width, as percentages of the day, and the state of each run."""

    name: str
    hours: float
    runs: list[tuple[float, float, int]]
    ticks: list[tuple[float, int]]
    minutes: list[float]


def write_page(path: Path, diaries: Sequence[Diary], *, synthetic: bool) -> None:
    target = diaries[0].target
    extra = (f"hsl({n * 137 % 360} 55% {35 + n % 3 * 15}%)" for n in range(target.outputs))
    colours = [*_COLOURS, *extra][: target.outputs]
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("summary.html.jinja").render(
        target=target.name,
        names=[*target.display_names.values(), *_REASONS],
        colours=[*colours, *_REASONS.values()],
        people=[(diary, list(_days(diary))) for diary in diaries],
        synthetic=synthetic,
    )
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: it is not a file. Name a file to write.")
    try:
        write_atomically(path, page)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Name another file to write.") from None


def _days(diary: Diary) -> Iterator[_Day]:
    names, edges = diary.periods("day")
    missing = len(diary.states) - 1
    for name, start, end, minutes in zip(
        names, edges, edges[1:], diary.minutes(edges), strict=False
    ):
        slots = np.arange(start, end + 1, _SLOT)
        seconds = diary.bouts.seconds_between(slots, missing)
        state = np.where(seconds.sum(1) > 1, seconds.argmax(1), missing)
        first = np.flatnonzero(np.r_[True, np.diff(state) != 0])
        places, widths = (100 * x / len(state) for x in (first, np.diff(first, append=len(state))))
        runs = zip(places.round(2), widths.round(2), state[first].tolist(), strict=True)
        # On a day on which the clocks change, an hour is not at its usual place.
        clock = ((t, local_clock(t, diary.zone).hour) for t in np.arange(start, end, 3600))
        ticks = [(round(100 * (t - start) / (end - start), 2), h) for t, h in clock if h % 6 == 0]
        drawn = [run for run in runs if run[2] != missing]
        yield _Day(name, (end - start) / 3600, drawn, ticks, minutes.tolist())
