"""One recording's files, read into a stream for each sensor and target."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedwear_client.recordings.bursts import BurstSmoother
from fedwear_client.recordings.columns import ACCELERATION, Quantity, sensor_of
from fedwear_client.recordings.file_names import sensor_word
from fedwear_client.recordings.formats import open_source
from fedwear_client.recordings.grouping import Recording
from fedwear_client.recordings.paced import PacedStream
from fedwear_client.recordings.problems import ProblemList
from fedwear_client.recordings.source import Candidate, Query, SampleBlock, SensorFile
from fedwear_client.recordings.stream import MAX_AT_ONE_TIME, SortedStream, Spooled, Values
from fedwear_client.recordings.targets import LabelCoder
from fedwear_client.recordings.units import gravity_free, includes
from fedwear_client.recordings.zones import Localiser
from fedwear_common.arrays import Floats
from fedwear_common.errors import InputError
from fedwear_common.signals.reading_options import ReadingOptions
from fedwear_common.signals.sensors import SENSORS, SensorName
from fedwear_common.signals.units import PhysicalUnit

# Beyond any sensor's range, and small enough that no filter overflows.
LARGEST_VALUE = 1e9
ZERO_ROWS = "rows of zeros, as a sleeping device writes them"


@dataclass(frozen=True)
class Term:
    """A stream as its file has it. A sensor is one term, or linear acceleration plus gravity."""

    source: SensorFile
    stream: Spooled
    unit: PhysicalUnit | None
    localiser: Localiser


@dataclass
class Reading:
    """`labels` has a stream for each target with a column, in the values of its `LabelCoder`."""

    recording: Recording
    sensors: dict[SensorName, list[Term]] = field(default_factory=dict)
    labels: dict[str, SortedStream] = field(default_factory=dict)
    dropped: Counter[str] = field(default_factory=Counter)


@contextmanager
def read_recording(
    recording: Recording,
    sensors: Collection[SensorName],
    options: ReadingOptions,
    coders: Sequence[LabelCoder] = (),
    *,
    sealed: bool = False,
    glance: bool = False,
    forgiven: ProblemList | None = None,
) -> Iterator[Reading]:
    """Reads the named sensors, and the label columns of the targets that have `coders`.

    Args:
        sealed: Whether it will be cut into segments. Rows then keep the times that the file gives
            them, and a missing value stays as NaN, so that times depend on the time column alone.
        glance: Whether to read only the start of each file.
        forgiven: Where to note a bad cell or row, which is then missing. None refuses them.
    """
    reading, problems = Reading(recording), ProblemList()
    sources = _choose_sources(reading, sensors, options, problems)
    if "linear" in sources and not sources.keys() & {ACCELERATION, "gravity"} and not glance:
        problems.add(gravity_free(sources["linear"].file))
    if ACCELERATION in sources and ("linear" in sources or sealed):
        sources.pop("gravity", None)
    if ACCELERATION in sources or "linear" not in sources:
        sources.pop("linear", None)
    if not sources.keys() & {ACCELERATION, "linear"}:
        sources.pop("gravity", None)
    terms: dict[Quantity, Term] = {}
    with ExitStack() as stack:
        for source in {id(source): source for source in sources.values()}.values():
            own = [quantity for quantity in sources if sources[quantity] is source]
            unread = [coder for coder in coders if coder.name not in reading.labels]
            query = Query(own, unread, glance, reading.dropped, forgiven)
            with problems.collecting():
                terms |= _Loader(source, query, options, stack, sealed).load(reading)
        problems.raise_any()
        terms = {q: term for q, term in terms.items() if term.stream.step > 0}
        if {ACCELERATION, "gravity"} <= terms.keys() and not includes(
            terms[ACCELERATION].stream, terms["gravity"].stream
        ):
            terms["linear"] = terms.pop(ACCELERATION)
        for sensor in sensors:
            parts = (
                ("linear", "gravity")
                if sensor == ACCELERATION and sensor not in terms
                else (sensor,)
            )
            if all(q in terms for q in parts) or (glance and parts[0] in terms):
                reading.sensors[sensor] = [terms[q] for q in parts if q in terms]
        yield reading


def _choose_sources(
    reading: Reading,
    sensors: Collection[SensorName],
    options: ReadingOptions,
    problems: ProblemList,
) -> dict[Quantity, SensorFile]:
    """Returns the first file that holds each wanted quantity. Files named for others stay
    closed."""
    wanted = {*sensors, *(("linear", "gravity") if ACCELERATION in sensors else ())}
    files, sources = reading.recording.sensor_files, dict[Quantity, SensorFile]()
    for file in files:
        if len(files) > 1 and sensor_word(file.stem)[0] not in (*wanted, None):
            continue
        candidate = Candidate(file, reading.recording.files, wanted, options)
        with problems.collecting():
            if len(files) > 1 and file.is_table and candidate.is_empty:
                reading.dropped["files of a sensor that was switched off"] += 1
                continue
            source = open_source(candidate)
            sources = {q: source for q in source.units if q in wanted} | sources
    return sources


class _Loader:
    """Reads one file into streams that live as long as `stack`."""

    def __init__(
        self,
        source: SensorFile,
        query: Query,
        options: ReadingOptions,
        stack: ExitStack,
        sealed: bool,
    ) -> None:
        self._source, self._query, self._options = source, query, options
        self._stack, self._sealed = stack, sealed
        self._localiser = Localiser(source.timebase, options.timezone)
        self._streams: dict[Quantity, Spooled] = {}
        self._labels: dict[str, SortedStream] = {}
        self._smoothers: dict[tuple[Quantity, ...], BurstSmoother] = {}

    def load(self, reading: Reading) -> dict[Quantity, Term]:
        source, dropped = self._source, self._query.dropped
        for samples in source.read(self._query):
            self._add(samples)
        if any(isinstance(s, SortedStream) and s.stands_still() for s in self._streams.values()):
            raise InputError(
                f"{source.file}: over {MAX_AT_ONE_TIME:,} of its rows have the same time, "
                "as when a spreadsheet has rounded it. Export it again with precise times."
            )
        moved = max((smoother.moved for smoother in self._smoothers.values()), default=0)
        dropped["times stamped in bursts, spaced evenly"] += moved
        reading.labels |= {name: own for name, own in self._labels.items() if own.step > 0}
        return {
            q: Term(
                source, own, source.units[q] or self._options.unit(sensor_of(q)), self._localiser
            )
            for q, own in self._streams.items()
        }

    def _add(self, samples: SampleBlock) -> None:
        wanted = {q: v for q, v in samples.values.items() if q in self._query.quantities}
        if not wanted or not len(samples.times):
            return
        times, dropped = self._localiser.convert(samples.times), self._query.dropped
        if samples.timed_rows is not None:
            for quantity, values in wanted.items():
                if quantity not in self._streams:
                    self._streams[quantity] = self._stack.enter_context(
                        closing(PacedStream(values.shape[1]))
                    )
                paced = self._streams[quantity]
                assert isinstance(paced, PacedStream)
                paced.add_paced(samples.timed_rows, times, values.astype(np.float32, copy=False))
            return
        timed = _mask(np.isfinite(times))
        dropped["rows without a time"] += len(times) - len(times := times[timed])
        columns = {q: self._cleaned(q, values[timed]) for q, values in wanted.items()}
        if not self._sealed:
            times = self._evened(times, columns)
        for quantity, values in columns.items():
            if quantity not in self._streams:
                self._streams[quantity] = self._new_stream(values.shape[1])
            stream = self._streams[quantity]
            assert isinstance(stream, SortedStream)
            kept = slice(None) if self._sealed else _mask(~np.isnan(values[:, 0]))
            stream.add(times[kept], values[kept])
        for name, labels in samples.labels.items():
            if name not in self._labels:
                self._labels[name] = self._new_stream(1)
            known = np.where(np.abs(labels) <= LARGEST_VALUE, labels, np.nan)
            self._labels[name].add(times, known[timed].astype(np.float32)[:, None])

    def _new_stream(self, width: int) -> SortedStream:
        return self._stack.enter_context(closing(SortedStream(width, as_stamped=self._sealed)))

    def _cleaned(self, quantity: Quantity, raw: NDArray[np.floating[Any]]) -> Values:
        """NaN across any row that lacks a value."""
        values, dropped = raw.astype(np.float32, copy=False), self._query.dropped
        if not len(values):
            return values
        if not -LARGEST_VALUE <= values.min() <= values.max() <= LARGEST_VALUE:
            missing = np.logical_not((np.abs(values) <= LARGEST_VALUE).all(axis=1))
            values = np.where(missing.reshape(-1, 1), np.float32("nan"), values)
            dropped[f"rows without a value of {quantity}"] += int(missing.sum())
        if quantity in SENSORS and SENSORS[quantity].zero_is_missing:
            zeros = np.flatnonzero(values[:, 0] == 0)
            if len(zeros := zeros[~values[zeros].any(axis=1)]):
                values = values.copy()
                values[zeros] = np.nan
                dropped[ZERO_ROWS if quantity == ACCELERATION else f"zeros of {quantity}"] += len(
                    zeros
                )
        return values

    def _evened(self, times: Floats, columns: dict[Quantity, Values]) -> Floats:
        """Rows that were merely written twice stay together, to be averaged."""
        smoother = self._smoothers.setdefault(tuple(columns), BurstSmoother())
        if (tied := times[1:] == times[:-1]).any():
            values = np.nan_to_num(np.hstack(list(columns.values())))
            same = (values[1:] == values[:-1]).all(axis=1)
            if same[tied].mean() > 0.9 and not tied.all() and same[~tied].mean() < 0.9:
                fresh = np.r_[True, ~(tied & same)]
                return np.asarray(smoother.smooth(times[fresh])[fresh.cumsum() - 1])
        return smoother.smooth(times)


def _mask(kept: NDArray[np.bool_]) -> NDArray[np.bool_] | slice:
    """A slice copies nothing."""
    return slice(None) if kept.all() else kept
