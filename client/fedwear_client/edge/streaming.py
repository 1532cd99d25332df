"""Predicts as samples arrive.

Stretches and rows come from the code that prepares a file, applied to the latest samples. A window
is answered once no later sample can change it, so chunk sizes decide nothing but the delay.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedwear_client.edge.answers import answer_windows, baseline_share, no_answers, sensor_status
from fedwear_client.edge.predictions import Prediction, answer_columns, leading_target
from fedwear_client.edge.predictor import Array, Predictor
from fedwear_client.edge.rate import RateEstimate
from fedwear_client.edge.ring import Recent, Ring
from fedwear_client.edge.status import Status, accelerometer
from fedwear_client.edge.stillness import StillnessMonitor
from fedwear_client.recordings import alignment
from fedwear_client.recordings.alignment import RAGGED_SECONDS, Stretch
from fedwear_client.recordings.bursts import even_out, longest_silence
from fedwear_client.recordings.clock import SECOND
from fedwear_client.recordings.columns import G
from fedwear_client.recordings.reading import LARGEST_VALUE
from fedwear_client.recordings.resampling import denoise, reach, resample
from fedwear_client.recordings.stream import LONGEST_OPENING, Values, opening_end
from fedwear_client.recordings.units import require_gravity
from fedwear_common.arrays import Floats
from fedwear_common.errors import InputError
from fedwear_common.signals.sensors import SensorName, channel_count, columns
from fedwear_common.targets.kinds import Target

USUAL_LATENESS, MAX_LATENESS = 0.25, 10.0  # Seconds.
MAX_ROWS_A_SECOND = 2000
_NAME = "the stream"
_SLICE = 256
_PATIENCE = 0.1 * SECOND  # Between looks at a window that waits for a slow sensor.


@dataclass
class _StretchProgress:
    """How far the answers have come in one stretch.

    Attributes:
        answered: The number of rows given, of which the last ends at row `stop`.
        latest: For each target, the row at which its latest answered window starts, and its values.
    """

    first: int
    stillness: StillnessMonitor
    answered: int = 0
    stop: int = 0
    latest: dict[str, tuple[int, Array]] = field(default_factory=dict)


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
        self._preparation = contract.preparation()
        self._ring = Ring(channel_count(contract.sensors))
        self._row = SECOND / contract.rate
        self._leading = leading_target(contract)
        self._length, self._hop = self._leading.window, self._leading.hop
        self._reach = reach(contract.rate, contract.sensors) + 1
        self._rates: dict[SensorName, RateEstimate] = {}
        longest = self._memory(LONGEST_OPENING) + self._lateness
        self._most_rows = MAX_ROWS_A_SECOND * longest / SECOND
        self._baselines: dict[str, Array] = {}
        self._origin: float | None = None
        self._progress: _StretchProgress | None = None
        self._latest = self._due = self._done = -np.inf

    @property
    def latest(self) -> float:
        """The time of the newest sample so far, in seconds on the sender's clock."""
        return float(self._latest / SECOND)

    def push(self, times: ArrayLike, values: ArrayLike) -> list[Prediction]:
        """Returns the predictions that these samples complete.

        Args:
            times: (rows,) seconds, on any clock.
            values: (rows, channels) in the contract's order and units. A row holds NaN for each
                sensor that has no sample at its time.

        Raises:
            InputError: The stream cannot be used.
        """
        return [row for rows in self.push_slowly(times, values) for row in rows]

    def push_slowly(self, times: ArrayLike, values: ArrayLike) -> Iterator[list[Prediction]]:
        """Works as `push` does, but yields after each bounded piece of work."""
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
        """Ends the stream, and returns the predictions that were waiting for later samples."""
        rows, seen = list(self._advance(np.inf)), np.isfinite(self._latest)
        self._latest = np.inf
        missing = [sensor for sensor in self._contract.sensors if sensor not in self._rates]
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
        """Returns the microseconds to keep: the longest window, and all that can affect it."""
        longest = max(target.window for target in self._contract.targets)
        rows = longest + max(self._length, self._hop) + 2 * self._reach
        return rows * self._row + 2 * (RAGGED_SECONDS * SECOND + gap)

    def _advance(self, final: float) -> Iterator[Prediction]:
        """Yields the predictions that are settled, now that all samples before `final` are here.

        `known` is the time up to which no later sample can change a resampled row.
        """
        times, values = self._ring.ordered(final)
        series, known = {}, final
        for sensor, place in columns(self._contract.sensors).items():
            usable = (np.abs(values[:, place]) <= LARGEST_VALUE).all(1)
            own = even_out(stamped := times[usable]), values[usable, place]
            silence = 0.0 if own[0] is stamped else longest_silence(np.diff(stamped))
            if sensor not in self._rates:
                known = min(known, self._check_opening(sensor, *own, final))
            if (estimate := self._rates.get(sensor)) and usable.any():
                estimate.follow(own[0])
                self._require_rate(sensor, SECOND / estimate.step)
                recent = series[sensor] = Recent(*own, estimate.step)
                if final - recent.times[-1] <= max(recent.gap, silence):
                    known = min(known, recent.times[-1])
        starts = [first for recent in series.values() for first in recent.coverage.first[:1]]
        if self._origin is None and min(starts, default=np.inf) < known:
            self._origin = float(min(starts))
        self._due = final + _PATIENCE
        if self._origin is not None:
            yield from self._answer(series, self._origin, (known - self._origin) / self._row)
        gap = max((recent.gap for recent in series.values()), default=0)
        self._ring.forget(known - self._memory(gap))

    def _check_opening(
        self, sensor: SensorName, times: Floats, values: Values, final: float
    ) -> float:
        """Checks a sensor's rate and unit once its first seconds are complete.

        Returns `final` if they are, and else the time at which they begin.
        """
        if not len(times):
            return final
        end = min(opening_end(times), times[0] + LONGEST_OPENING)
        if final <= end:
            return float(times[0])
        chosen = times <= end
        opening = Recent(times[chosen], values[chosen])
        if np.isnan(opening.rate):  # A lone sample is no run.
            return self._check_opening(sensor, times[~chosen], values[~chosen], final)
        self._require_rate(sensor, opening.rate)
        if accelerometer([sensor]):
            require_gravity(_NAME, opening, G)
        self._rates[sensor] = RateEstimate(opening)
        return final

    def _require_rate(self, sensor: SensorName, rate: float) -> None:
        if rate > MAX_ROWS_A_SECOND:
            raise self._too_fast()
        needed = self._preparation.lowest_rate(sensor)
        alignment.require_sufficient(_NAME, sensor, rate, self._contract.rate, needed)

    def _answer(
        self, series: dict[SensorName, Recent], origin: float, known: float
    ) -> Iterator[Prediction]:
        """Answers each new window that ends before the row `known`."""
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
                progress = _StretchProgress(found.first, StillnessMonitor(contract.rate))
            stretch = replace(found, first=progress.first)
            while (first := stretch.first + progress.answered * self._hop) + length <= stretch.stop:
                # Whether a stretch lasts long enough to count must be known too.
                if max(first + length, stretch.first + ragged) + self._reach > known:
                    break
                self._progress = progress
                yield self._predict(partial(self._window, series, origin, stretch), progress, first)
            if stretch.stop + self._reach + ragged > known:
                upcoming = min(upcoming, first + length)
        self._done = known - self._reach - ragged - 1
        self._due = max(self._due, origin + upcoming * self._row)

    def _predict(
        self, cut: Callable[[int, int], Array], progress: _StretchProgress, first: int
    ) -> Prediction:
        """Answers the window that starts at row `first`. `cut` gives the rows in a range."""
        contract, stop = self._contract, first + self._length
        window, rules = cut(first, stop), (False, False)
        if axes := accelerometer(contract.sensors):
            fresh = window[0, max(progress.stop - first, 0) :, axes]
            rules = progress.stillness.add(fresh)
        progress.answered, progress.stop = progress.answered + 1, stop
        published, short = np.array(rules)[:, None]
        status = sensor_status(contract, window, published, short)
        status, leading = self._ask(self._leading, window, status)
        values = {self._leading.name: leading}
        for target in (t for t in contract.targets if t.name != self._leading.name):
            start = stop - target.window - (stop - target.window - progress.first) % target.hop
            known, own = progress.latest.get(target.name, (-1, no_answers(target, 1)))
            if start >= progress.first and start > known:
                rows = cut(start, start + target.window)
                checked = sensor_status(contract, rows, published, short)
                own = self._ask(target, rows, checked)[1]
                progress.latest[target.name] = start, own
            values[target.name] = own
        seconds = progress.first / contract.rate + (first - progress.first) / contract.rate
        row = answer_columns(contract, np.array([seconds]), values, status)
        return Prediction({name: column.item() for name, column in row.items()})

    def _ask(
        self, target: Target, rows: Array, status: NDArray[np.int8]
    ) -> tuple[NDArray[np.int8], Array]:
        """A stream knows its wearer's baseline only from the windows so far, this one included."""
        if self._model.baseline_size(target.name):
            share = baseline_share(self._model, target, rows[status == Status.ok])
            self._baselines[target.name] = self._baselines.get(target.name, 0) + share
        return answer_windows(self._model, target, rows, status, self._baselines.get(target.name))

    def _window(
        self,
        series: dict[SensorName, Recent],
        origin: float,
        stretch: Stretch,
        first: int,
        stop: int,
    ) -> Array:
        """Returns (1, rows, channels), resampled and filtered as a file's are."""
        contract = self._contract
        wide = stretch.around(origin, contract.rate, first, stop, self._reach)
        window = np.full((1, stop - first, channel_count(contract.sensors)), np.nan, np.float32)
        for sensor in stretch.sensors:
            signal = denoise(sensor, resample(series[sensor], wide), contract.rate)[:, 0]
            rows = signal[:, first - wide.first : stop - wide.first]
            window[0, :, columns(contract.sensors)[sensor]] = rows.T
        return window
