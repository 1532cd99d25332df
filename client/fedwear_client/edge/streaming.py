"""Predictions as samples arrive.

Stretches and rows come from the code that prepares a file, applied to the latest samples. A window
is answered once no later sample can change it, so chunk sizes decide nothing but the delay.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from fedwear_client.edge.answers import Array, Prediction, Predictor
from fedwear_client.edge.pace import Pace
from fedwear_client.edge.ring import Recent, Ring
from fedwear_client.recordings import alignment
from fedwear_client.recordings.alignment import RAGGED_SECONDS, Stretch
from fedwear_client.recordings.cells import Floats
from fedwear_client.recordings.clock import SECOND
from fedwear_client.recordings.columns import G
from fedwear_client.recordings.reading import LARGEST_VALUE
from fedwear_client.recordings.resampling import denoise, reach, resample
from fedwear_client.recordings.stream import LONGEST_OPENING, Values, opening_end
from fedwear_client.recordings.units import require_gravity
from fedwear_common.errors import InputError
from fedwear_common.settings.schema import TaskName
from fedwear_common.signals.sensors import SensorName, channel_count, columns

USUAL_LATENESS, MAX_LATENESS = 0.25, 10.0  # Seconds.
MAX_ROWS_A_SECOND = 2000
_NAME = "the stream"
_SLICE = 256
_PATIENCE = 0.1 * SECOND  # Between looks at a window that waits for a slow sensor.


@dataclass
class _Progress:
    """In one stretch: the windows answered, where they stop, and the latest long window."""

    first: int
    answered: int = 0
    stop: int = 0
    long: int = -1
    fatigue: float = np.nan


class StreamingPredictor:
    """Gives the rows of `fedwear predict`, from a ring buffer of the latest samples.

    Args:
        lateness: The seconds by which a sample may be older than one pushed before it.
            Each answer waits that long.
    """

    def __init__(self, model: Predictor, lateness: float = USUAL_LATENESS) -> None:
        if not 0 <= lateness <= MAX_LATENESS:
            raise InputError(f"{_NAME}: its lateness must be from 0 to {MAX_LATENESS:g} s.")
        self._model, self._contract, self._lateness = model, model.contract, lateness * SECOND
        contract = model.contract
        self._ring = Ring(channel_count(contract.sensors))
        self._row = SECOND / contract.rate
        self._length, self._hop = contract.framing(contract.tasks[0])
        self._reach = reach(contract.rate, contract.sensors) + 1
        self._paces: dict[SensorName, Pace] = {}
        longest = self._memory(LONGEST_OPENING) + self._lateness
        self._most_rows = MAX_ROWS_A_SECOND * longest / SECOND
        self._origin: float | None = None
        self._progress: _Progress | None = None
        self._latest = self._due = self._done = -np.inf

    def push(self, times: ArrayLike, values: ArrayLike) -> list[Prediction]:
        """The predictions that these samples complete.

        Args:
            times: (rows,) seconds, on any clock.
            values: (rows, channels) in the contract's order and units. A row holds NaN for each
                sensor that has no sample at its time.

        Raises:
            InputError: The stream cannot be used.
        """
        return [row for rows in self.push_slowly(times, values) for row in rows]

    def push_slowly(self, times: ArrayLike, values: ArrayLike) -> Iterator[list[Prediction]]:
        """As `push`, a bounded amount of work at a time."""
        ticks, samples = self._checked(times, values)
        for first in range(0, len(ticks), _SLICE):
            part = slice(first, first + _SLICE)
            self._ring.add(ticks[part], samples[part])
            self._latest = max(self._latest, ticks[part].max())
            final = self._latest - self._lateness
            if len(self._ring) > self._most_rows:
                raise self._too_fast()
            if final >= self._due:
                yield from ([row] for row in self._advance(final))
            yield []

    def close(self) -> list[Prediction]:
        """The predictions that were waiting for later samples."""
        rows, seen = list(self._advance(np.inf)), np.isfinite(self._latest)
        self._latest = np.inf
        missing = [sensor for sensor in self._contract.sensors if sensor not in self._paces]
        if seen and missing:
            raise InputError(
                f"{_NAME}: it had no run of samples of {' or '.join(missing)}, which the model "
                "needs. Send them, or use a model trained without."
            )
        return rows

    def _checked(self, times: ArrayLike, values: ArrayLike) -> tuple[Floats, Values]:
        with np.errstate(over="ignore"):
            ticks = np.rint(np.asarray(times, float) * SECOND)
            samples = np.asarray(values, np.float32)
        width = channel_count(self._contract.sensors)
        if ticks.ndim != 1 or (samples.shape != (len(ticks), width) and ticks.size + samples.size):
            raise InputError(f"{_NAME}: each time needs a row of {width} values. Send whole rows.")
        if not (np.abs(ticks) <= 2.0**53).all():
            raise InputError(f"{_NAME}: a time is missing or too large. Give times in seconds.")
        late = np.maximum.accumulate(np.append(self._latest, ticks))[1:] - ticks
        if (late > self._lateness).any():
            raise InputError(
                f"{_NAME}: a sample is {late.max() / SECOND:.3g} s older than an earlier one. "
                "Raise the lateness, or open a new stream when the clock restarts."
            )
        return ticks, samples

    def _too_fast(self) -> InputError:
        return InputError(
            f"{_NAME}: it has over {MAX_ROWS_A_SECOND} rows a second. "
            "Give times in seconds, or sample more slowly."
        )

    def _memory(self, gap: float) -> float:
        """Microseconds: the longest window, and all that can affect it or hold it up."""
        longest = max(self._contract.framing(task)[0] for task in self._contract.tasks)
        rows = longest + self._length + 2 * self._reach
        return rows * self._row + 2 * (RAGGED_SECONDS * SECOND + gap)

    def _advance(self, final: float) -> Iterator[Prediction]:
        """Every sample before `final` has arrived. What is before `known` follows from them."""
        times, values = self._ring.ordered(final)
        series, known = {}, final
        for sensor, place in columns(self._contract.sensors).items():
            usable = (np.abs(values[:, place]) <= LARGEST_VALUE).all(1)
            own = times[usable], values[usable, place]
            if sensor not in self._paces:
                known = min(known, self._judge(sensor, *own, final))
            if (pace := self._paces.get(sensor)) and usable.any():
                pace.follow(own[0])
                self._require_rate(sensor, SECOND / pace.step)
                recent = series[sensor] = Recent(*own, pace.step)
                if final - recent.times[-1] <= recent.gap:
                    known = min(known, recent.times[-1])
        starts = [first for recent in series.values() for first in recent.coverage.first[:1]]
        if self._origin is None and min(starts, default=np.inf) < known:
            self._origin = float(min(starts))
        self._due = final + _PATIENCE
        if self._origin is not None:
            yield from self._answer(series, self._origin, (known - self._origin) / self._row)
        gap = max((recent.gap for recent in series.values()), default=0)
        self._ring.forget(known - self._memory(gap))

    def _judge(self, sensor: SensorName, times: Floats, values: Values, final: float) -> float:
        """Judges a sensor by its opening. Until then, returns when that begins."""
        if not len(times):
            return final
        end = min(opening_end(times), times[0] + LONGEST_OPENING)
        if final <= end:
            return float(times[0])
        chosen = times <= end
        opening = Recent(times[chosen], values[chosen])
        if np.isnan(opening.rate):  # A lone sample is no run.
            return self._judge(sensor, times[~chosen], values[~chosen], final)
        self._require_rate(sensor, opening.rate)
        if sensor == "acc":
            require_gravity(_NAME, opening, G, stated=True)
        self._paces[sensor] = Pace(opening)
        return final

    def _require_rate(self, sensor: SensorName, rate: float) -> None:
        if rate > MAX_ROWS_A_SECOND:
            raise self._too_fast()
        alignment.require_sufficient(_NAME, sensor, rate, self._contract.rate)

    def _answer(
        self, series: dict[SensorName, Recent], origin: float, known: float
    ) -> Iterator[Prediction]:
        """`known` counts rows."""
        contract, length = self._contract, self._length
        ragged = RAGGED_SECONDS * contract.rate
        parts = {s: [series[s]] if s in series else [] for s in contract.sensors}
        upcoming = known + length
        for found in alignment.find_stretches(parts, origin, contract.rate):
            progress = self._progress
            if found.stop < self._done or (progress and found.stop < progress.stop):
                continue
            # The buffer may have lost the start of the stretch that is under way.
            if not progress or found.first >= progress.stop:
                progress = _Progress(found.first)
            stretch = replace(found, first=progress.first)
            while (first := stretch.first + progress.answered * self._hop) + length <= stretch.stop:
                # Whether a stretch lasts long enough to count must be known too.
                if max(first + length, stretch.first + ragged) + self._reach > known:
                    break
                progress.answered, progress.stop = progress.answered + 1, first + length
                self._progress = progress
                if len(contract.tasks) > 1:
                    size = contract.framing("fatigue")[0]
                    if (long := (first + length - stretch.first) // size - 1) > progress.long:
                        row = stretch.first + long * size
                        score = self._ask("fatigue", series, origin, stretch, row)
                        progress.long, progress.fatigue = long, float(score)
                answer = self._ask(contract.tasks[0], series, origin, stretch, first)
                start = stretch.first / contract.rate + (first - stretch.first) / contract.rate
                yield Prediction.of(contract, start, answer, progress.fatigue)
            if stretch.stop + self._reach + ragged > known:
                upcoming = min(upcoming, first + length)
        self._done = known - self._reach - ragged - 1
        self._due = max(self._due, origin + upcoming * self._row)

    def _ask(
        self,
        task: TaskName,
        series: dict[SensorName, Recent],
        origin: float,
        stretch: Stretch,
        first: int,
    ) -> Array:
        contract, stop = self._contract, first + self._contract.framing(task)[0]
        wide = stretch.around(origin, contract.rate, first, stop, self._reach)
        window = np.full((1, stop - first, channel_count(contract.sensors)), np.nan, np.float32)
        for sensor in stretch.sensors:
            signal = denoise(sensor, resample(series[sensor], wide), contract.rate)[:, 0]
            rows = signal[:, first - wide.first : stop - wide.first]
            window[0, :, columns(contract.sensors)[sensor]] = rows.T
        return np.asarray(self._model.answer(task, window)[0])
