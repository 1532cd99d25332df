"""The minutes that each person spent in each class, by hour or by day."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import tzinfo
from functools import reduce
from itertools import groupby
from math import ceil, floor
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np

from fedwear.analysis.bouts import MISSING, REASONS, Bouts
from fedwear.analysis.prediction import open_model, usable_recordings
from fedwear.analysis.sources import Data, NamedRecording, Source, Units, reading_options
from fedwear.analysis.tables import Table, to_frame, window_times
from fedwear.analysis.times import QUARTER_HOUR, local_clock
from fedwear_client.edge.answers import Baselines, answer_recording
from fedwear_client.edge.predictions import named_target
from fedwear_client.edge.predictor import Predictor
from fedwear_common.arrays import Floats
from fedwear_common.errors import InputError
from fedwear_common.learning.spec import Contract
from fedwear_common.targets.kinds import Classification

if TYPE_CHECKING:
    import pandas as pd

Period = Literal["hour", "day"]
_SECONDS = {"hour": 3600, "day": 86_400}
_LONGEST_DAYS = 3660


def summarize(
    model: str | Path,
    data: Data,
    *,
    by: Period = "day",
    target: str | None = None,
    page: str | Path | None = None,
    int8: bool = False,
    timezone: str | None = None,
    units: Units = None,
    device: str | None = None,
) -> "pd.DataFrame":
    """Returns `subject`, `period`, the class and its `minutes`, which add up to each period.

    Beside the classes come `not_worn`, `unfamiliar`, `faulty` and `missing`.

    Args:
        model: A run folder or a bundle.
        data: A file, a folder or zip of recordings, or a data frame.
        by: "day" or "hour".
        target: The classification to count. The default is the model's first.
        page: Where to write an HTML page that draws the days.
        int8: Uses a bundle's int8 models.
        timezone: The zone of the periods, and of local times that state none.
        units: Those that the data do not state, such as `{"acc": "m/s2"}`.
        device: Which device to read, where the data hold several.
    """
    source = Source(data, reading_options(timezone, units, device))
    return to_frame(summary_tables(open_model(model, int8=int8), source, by, target, page))


def summary_tables(
    model: Predictor, source: Source, by: Period, name: str | None, page: str | Path | None
) -> list[Table]:
    """Returns the rows of `fedwear summarize`, a subject at a time, and writes the page."""
    if by not in get_args(Period):
        raise InputError(f"--by {by}: choose hour or day.")
    target = _counted_target(model.contract, name)
    # Windows that overlap would double the work, and say little more after smoothing.
    target = target.replace(hop=target.window)
    recordings = usable_recordings(model, source, target.window)
    people = groupby(recordings, lambda found: found[0].subject)
    diaries = [_diary(model, target, source, subject, own) for subject, own in people]
    if page:
        from fedwear.analysis.summary_page import write_page

        write_page(Path(page), diaries, synthetic=model.synthetic)
    return [diary.table(by) for diary in diaries]


@dataclass(frozen=True)
class Diary:
    """One subject's bouts.

    Attributes:
        dated: Whether times are seconds since 1970, or else from the start of the first recording.
        zone: As `Times.zone`.
    """

    subject: str
    target: Classification
    bouts: Bouts
    dated: bool
    zone: tzinfo | None

    @property
    def states(self) -> tuple[str, ...]:
        return (*self.target.classes, *(reason.name for reason in REASONS), MISSING)

    def periods(self, by: Period) -> tuple[list[str], Floats]:
        """Returns the name of each period from the first bout to the last, and their edges."""
        # A sample's last microseconds must not open another period.
        start, end = self.bouts.start[0] + 1e-3, self.bouts.end[-1] - 1e-3
        if not self.dated:
            count = ceil(end / _SECONDS[by])
            return [f"{by} {n + 1}" for n in range(count)], np.arange(count + 1.0) * _SECONDS[by]
        margin = 2 * _SECONDS[by] // QUARTER_HOUR
        quarters = range(floor(start / QUARTER_HOUR) - margin, ceil(end / QUARTER_HOUR) + margin)
        begins: dict[str, int] = {}
        for unix in (quarter * QUARTER_HOUR for quarter in quarters):
            clock = local_clock(unix, self.zone)
            name = clock.date() if by == "day" else clock.replace(minute=0)
            begins.setdefault(name.isoformat(), unix)
        edges = np.array(list(begins.values()), float)
        first, stop = np.searchsorted(edges, start, "right") - 1, np.searchsorted(edges, end)
        return list(begins)[first:stop], edges[first : stop + 1]

    def minutes(self, edges: Floats) -> Floats:
        """Returns (periods, states), in hundredths of a minute that add up to each period."""
        seconds = self.bouts.seconds_between(edges, len(self.states) - 1)
        running = np.column_stack([seconds.cumsum(1), np.diff(edges)])
        return np.asarray(np.diff(np.rint(running / 0.6), prepend=0) / 100)

    def table(self, by: Period) -> Table:
        (names, edges), states = self.periods(by), self.states
        return {
            "subject": np.full(len(names) * len(states), self.subject, object),
            "period": np.repeat(np.array(names, object), len(states)),
            self.target.name: np.tile(np.array(states, object), len(names)),
            "minutes": self.minutes(edges).ravel(),
        }


def _counted_target(contract: Contract, name: str | None) -> Classification:
    for target in [named_target(contract, name)] if name else contract.targets:
        if isinstance(target, Classification):
            return target
    raise InputError(
        f"{name or contract.tasks[0]}: it is a number, and a summary counts minutes in classes. "
        "Use `fedwear predict`."
    )


def _diary(
    model: Predictor,
    target: Classification,
    source: Source,
    subject: str,
    recordings: Iterable[tuple[NamedRecording, Baselines]],
) -> Diary:
    """Recordings without dates are laid end to end."""
    rate, parts, clocks = model.contract.rate, list[Bouts](), []
    for recording, baselines in recordings:
        answers = answer_recording(model, target, recording.prepared, baselines).smoothed(rate)
        times = window_times(answers.windows, rate, source.options.timezone)
        elapsed = parts[-1].end[-1] if parts else 0
        starts = times.unix if times else elapsed + answers.windows.seconds(rate)
        parts.append(Bouts.of(answers, starts, rate))
        clocks.append((times is not None, times.zone if times else None))
    place, (dated, zone) = f"{source} ({subject})", clocks[0]
    if len({(own, offset is None) for own, offset in clocks}) > 1:
        raise InputError(
            f"{place}: its recordings are on different clocks, since some lack dates or a zone. "
            "Give --timezone, or summarize them apart."
        )
    bouts = reduce(Bouts.filled_from, parts, parts[0])
    if (days := (bouts.end[-1] - bouts.start[0]) / _SECONDS["day"]) > _LONGEST_DAYS:
        raise InputError(
            f"{place}: its times span {days:,.0f} days, and a summary covers at most "
            f"{_LONGEST_DAYS:,}. Check the device's clock."
        )
    if not dated:
        print(f"{place}: it has no dates, so periods count from its start.", file=sys.stderr)
    elif zone and not source.options.timezone:
        print(f"{place}: periods are in {zone}. --timezone names another zone.", file=sys.stderr)
    return Diary(subject, target, bouts, dated, zone)
