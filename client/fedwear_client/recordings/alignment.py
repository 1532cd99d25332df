"""One recording's sensors on one clock: its stretches, and their rows chunk by chunk."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise

import numpy as np

from fedwear_client.recordings.cells import Floats
from fedwear_client.recordings.clock import SECOND
from fedwear_client.recordings.columns import SECONDS, Unit
from fedwear_client.recordings.facts import RecordingFacts, SensorFacts
from fedwear_client.recordings.files import File
from fedwear_client.recordings.reading import Reading, Term
from fedwear_client.recordings.resampling import Pieces, denoise, oversampling, reach, resample
from fedwear_client.recordings.stream import Series, Values
from fedwear_client.recordings.units import convert_each, infer_unit, require_gravity
from fedwear_common.errors import InputError
from fedwear_common.signals.sensors import SENSORS, Preparation, SensorName, channel_count, columns

MAX_RATE = 10_000
# Sensors start and stop a moment apart. Less than this with only some of them is left out.
RAGGED_SECONDS = 2
_CHUNK_SAMPLES = 1 << 16


@dataclass(frozen=True)
class Stretch:
    """Rows `[first, stop)` of a recording's clock, throughout which these sensors run."""

    first: int
    stop: int
    sensors: tuple[SensorName, ...]

    def around(self, origin: float, rate: float, first: int, stop: int, margin: int) -> Pieces:
        """Rows `[first, stop)` of it, with those that their filters see."""
        low, high = max(first - margin, self.first), min(stop + margin, self.stop)
        return Pieces(origin, rate, low, 1, high - low, False)


class Alignment:
    """Under `Preparation.segment`, values decide nothing here but their own segment's rows."""

    def __init__(self, reading: Reading, preparation: Preparation) -> None:
        self._reading, self._preparation = reading, preparation
        self._terms = {
            sensor: _checked(sensor, terms, preparation)
            for sensor, terms in reading.sensors.items()
        }
        self._streams = [term.stream for terms in self._terms.values() for term in terms]
        runs = [stream.coverage for stream in self._streams if len(stream.coverage.first)]
        self.origin = float(min((run.first[0] for run in runs), default=0))
        self.end = float(max((run.last[-1] for run in runs), default=0))
        parts = {sensor: [term.stream for term in terms] for sensor, terms in self._terms.items()}
        self.stretches = find_stretches(parts, self.origin, preparation.rate)

    @property
    def clock_unit(self) -> Unit:
        sheet = next(iter(self._terms.values()))[0].sheet
        return (sheet.clock.unit if sheet.rate is None else None) or SECONDS

    def chunks(self, stretch: Stretch) -> Iterator[tuple[Pieces, Values]]:
        """The rows of a stretch, or of each whole segment in it, a bounded number at a time."""
        rate, segment = self._preparation.rate, self._preparation.segment
        size = _CHUNK_SAMPLES // max(oversampling(stream, rate) for stream in self._streams)
        if segment:
            count, batch = (stretch.stop - stretch.first) // segment, max(size // segment, 1)
            for done in range(0, count, batch):
                first = stretch.first + done * segment
                pieces = Pieces(self.origin, rate, first, min(batch, count - done), segment, True)
                yield pieces, self._rows(stretch, pieces)
            return
        size = max(size, 4 * reach(rate))
        for first in range(stretch.first, stretch.stop, size):
            stop = min(first + size, stretch.stop)
            wide = stretch.around(self.origin, rate, first, stop, reach(rate))
            rows = self._rows(stretch, wide)[first - wide.first : stop - wide.first]
            yield replace(wide, first=first, length=stop - first), rows

    def facts(self, name: str) -> RecordingFacts:
        inferred, sensors, dropped = [], {}, Counter(self._reading.dropped)
        for sensor, terms in self._terms.items():
            term, sheet = terms[-1], terms[-1].sheet
            unit = term.unit.name if term.unit else "judged per segment"
            sensors[sensor] = SensorFacts(rate=rounded(term.stream.rate), unit=unit)
            if self._reading.sensors[sensor][-1].unit is None and SENSORS[sensor].guesses:
                inferred.append(f"{sensor} unit: {unit}")
            if len(terms) > 1:
                inferred.append("gravity added back to acc")
            if sensor == "acc" and sheet.android is not False:
                sign = "turned from Android's to iOS's" if sheet.android else "left as recorded"
                inferred.append(f"acc sign {sign}")
            if sheet.time is None:
                inferred.append(f"{sensor} time: rows at {sheet.rate:g} Hz")
            elif sheet.clock.numeric and sheet.clock.unit:
                inferred.append(f"time: {sheet.clock.unit.name}")
        dropped["repeated timestamps, averaged"] = max(s.coverage.repeats for s in self._streams)
        dropped["steps back in time, sorted"] = max(s.unordered for s in self._streams)
        return RecordingFacts(
            name=name,
            format=sheet.format,
            sensors=sensors,
            gaps=sum(before.stop < after.first for before, after in pairwise(self.stretches)),
            inferred=tuple(dict.fromkeys(inferred)),
            dropped=dict(+dropped),
        )

    def _rows(self, stretch: Stretch, pieces: Pieces) -> Values:
        named = self._preparation.sensors
        rows = np.full((pieces.count * pieces.length, channel_count(named)), np.nan, np.float32)
        for sensor in stretch.sensors:
            terms = self._terms[sensor]
            signal = _converted(terms[0], pieces)
            for term in terms[1:]:
                signal += _converted(term, pieces)
            if terms[-1].unit is None:
                signal = convert_each(sensor, signal)
            if sensor == "acc" and terms[0].sheet.android:
                signal = -signal
            signal = denoise(sensor, signal, pieces.rate)
            rows[:, columns(named)[sensor]] = signal.reshape(len(signal), -1).T
        return rows


def find_stretches(
    parts: Mapping[SensorName, Sequence[Series]], origin: float, rate: float
) -> list[Stretch]:
    """A sensor runs while all its parts do. One without parts never runs."""
    covered = {}
    for stream in chain(*parts.values()):
        runs, per_microsecond = stream.coverage, rate / SECOND
        first = np.ceil((runs.first - origin) * per_microsecond - 1e-4)
        stop = np.rint((runs.last + stream.step - origin) * per_microsecond)
        covered[stream] = np.stack([first, stop], axis=1)[first < stop].ravel().astype(int)
    edges = np.unique(np.concatenate([np.empty(0, int), *covered.values()]))
    # A row lies inside a run if an odd number of that stream's edges come before it.
    running = {s: np.searchsorted(own, edges, side="right") % 2 for s, own in covered.items()}
    stretches = []
    for i, (first, stop) in enumerate(pairwise(edges.tolist())):
        sensors = tuple(
            sensor for sensor, own in parts.items() if own and all(running[s][i] for s in own)
        )
        if len(sensors) == len(parts) or (sensors and stop - first >= RAGGED_SECONDS * rate):
            stretches.append(Stretch(first, stop, sensors))
    return stretches


def rounded(rate: float) -> float:
    return float(f"{rate:.3g}")


def lowest_rate(sensor: SensorName, study_rate: float) -> float:
    return min(study_rate / 2, SENSORS[sensor].sufficient_rate)


def require_rate(sensor: SensorName, term: Term, study_rate: float | None) -> None:
    """Without a study, only rates that could serve none are refused."""
    file, rate = term.sheet.table.file, term.stream.rate
    if rate > MAX_RATE:
        raise InputError(
            f"{file}: its times give {sensor} a rate of {rate:.0f} Hz, so their unit was misread. "
            "Name it in the header, as in 'time (s)'."
        )
    if sensor == "acc" and rate < 1.5:
        raise InputError(
            f"{file}: acc has a rate of only {rate:.3g} Hz, so it holds epoch counts or summaries, "
            "or its times have lost their fractions. Export raw samples with precise times."
        )
    require_sufficient(file, sensor, rate, study_rate or 0)


def require_sufficient(
    file: File | str, sensor: SensorName, rate: float, study_rate: float
) -> None:
    if rate < 0.95 * (needed := lowest_rate(sensor, study_rate)):
        raise InputError(
            f"{file}: {sensor} is sampled at {rate:.3g} Hz, too low a rate to stand in for "
            f"{study_rate:g} Hz. Record it at {needed:g} Hz or more."
        )


def _checked(sensor: SensorName, terms: list[Term], preparation: Preparation) -> list[Term]:
    """The terms with their units settled, unless each segment has to settle its own."""
    for term in terms:
        require_rate(sensor, term, preparation.rate)
        if term.stream.doubles_back(allow_copies=not preparation.segment):
            raise InputError(
                f"{term.sheet.table.file}: its clock jumps back and covers the same time again. "
                "Save each trial as a file of its own, and give local times their UTC offset."
            )
    # Of linear acceleration and gravity, the last shows the unit.
    telling = terms[-1]
    unit = next((term.unit for term in reversed(terms) if term.unit), None)
    if not preparation.segment:
        stated, unit = unit is not None, unit or infer_unit(sensor, telling.stream)
        if sensor == "acc":
            require_gravity(telling.sheet.table.file, telling.stream, unit, stated=stated)
    return [replace(term, unit=term.unit or unit) for term in terms]


def _converted(term: Term, pieces: Pieces) -> Floats:
    signal = resample(term.stream, pieces)
    if term.unit and term.unit.power < 0:
        signal = 1 / signal.clip(min=1e-3)
    if term.unit and (term.unit.scale, term.unit.shift) != (1, 0):
        return signal * term.unit.scale + term.unit.shift
    return signal
