"""One recording's sensors on one clock: its stretches, and their rows chunk by chunk."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise

import numpy as np

from fedwear_client.recordings.calibration import stated_unit
from fedwear_client.recordings.clock import SECOND, is_date
from fedwear_client.recordings.columns import ACCELERATION
from fedwear_client.recordings.facts import RecordingFacts, SensorFacts
from fedwear_client.recordings.files import File
from fedwear_client.recordings.problems import ProblemList, fault
from fedwear_client.recordings.reading import ZERO_ROWS, Reading, Term
from fedwear_client.recordings.resampling import (
    Pieces,
    Signal,
    denoise,
    oversampling,
    reach,
    resample,
)
from fedwear_client.recordings.stream import Series, Values
from fedwear_client.recordings.units import candidate_ranges, convert_each
from fedwear_common.errors import InputError
from fedwear_common.signals.sensors import SENSORS, Preparation, SensorName, channel_count, columns

MAX_RATE = 10_000
RATE_TOLERANCE = 0.95  # Sensors run a little under their nominal rates.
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
    """Under `Preparation.segment`, values decide nothing here but their own segment's rows.

    Attributes:
        terms: By sensor. Where one has no unit, each segment guesses its own.
        origin: The time of row 0, in microseconds.
        repeated: The seconds that were taken out, because an earlier recording has them.
    """

    def __init__(
        self, reading: Reading, preparation: Preparation, forgiven: ProblemList | None
    ) -> None:
        self._reading, self._preparation, self.rate = reading, preparation, preparation.rate
        problems = ProblemList()
        for sensor, terms in reading.sensors.items():
            with problems.collecting():
                _require_sound_clock(sensor, terms, preparation, forgiven)
        problems.raise_any()
        self.terms = {
            sensor: [replace(term, unit=term.unit or stated_unit(terms)) for term in terms]
            for sensor, terms in reading.sensors.items()
        }
        self.repeated = 0.0
        self.localiser = next(iter(self.terms.values()))[0].localiser
        self._streams = [term.stream for terms in self.terms.values() for term in terms]
        runs = [stream.coverage for stream in self._streams if len(stream.coverage.first)]
        self.origin = float(min((run.first[0] for run in runs), default=0))
        self.end = float(max((run.last[-1] for run in runs), default=0))
        parts = {sensor: [term.stream for term in terms] for sensor, terms in self.terms.items()}
        self.stretches = find_stretches(parts, self.origin, preparation.rate)

    def chunks(self, stretch: Stretch) -> Iterator[tuple[Pieces, Values]]:
        """Yields the rows of a stretch, or of each whole segment in it, a bounded number at
        a time."""
        rate, segment = self._preparation.rate, self._preparation.segment
        size = _CHUNK_SAMPLES // max(oversampling(stream, rate) for stream in self._streams)
        if segment:
            count, batch = (stretch.stop - stretch.first) // segment, max(size // segment, 1)
            for done in range(0, count, batch):
                first = stretch.first + done * segment
                pieces = Pieces(self.origin, rate, first, min(batch, count - done), segment, True)
                yield pieces, self._rows(stretch, pieces)
            return
        second = max(round(rate), 2)  # `Stillness` counts on whole seconds.
        size = -(-max(size, 4 * reach(rate)) // second) * second
        for first in range(stretch.first, stretch.stop, size):
            stop = min(first + size, stretch.stop)
            wide = stretch.around(self.origin, rate, first, stop, reach(rate))
            rows = self._rows(stretch, wide)[first - wide.first : stop - wide.first]
            yield replace(wide, first=first, length=stop - first), rows

    def facts(self, name: str, notes: Sequence[str]) -> RecordingFacts:
        inferred, sensors, dropped = [], {}, Counter(self._reading.dropped)
        for sensor, terms in self.terms.items():
            term, source = terms[-1], terms[-1].source
            guessed = stated_unit(self._reading.sensors[sensor]) is None and SENSORS[sensor].guesses
            unit = (
                term.unit.name
                if term.unit
                else "judged per segment"
                if guessed
                else SENSORS[sensor].unit
            )
            sensors[sensor] = SensorFacts(rate=rounded(term.stream.rate), unit=unit)
            if guessed:
                inferred.append(f"{sensor} unit: {unit}")
            if len(terms) > 1:
                inferred.append(f"gravity added back to {sensor}")
            if sensor == ACCELERATION and source.android is not False:
                sign = "turned from Android's to iOS's" if source.android else "left as recorded"
                inferred.append(f"{sensor} sign {sign}")
            if source.timebase.unit:
                inferred.append(f"time: {source.timebase.unit.name}")
            elif not source.timebase.local and not is_date(self.origin):
                inferred.append(f"{sensor} time: rows at {sensors[sensor].rate:g} Hz")
            if sensor == ACCELERATION and (asleep := dropped[ZERO_ROWS] / term.stream.rate) >= 1:
                notes = [*notes, f"{asleep:,.0f} s of zeros, from idle sleep, are left as a gap."]
        if self.repeated >= 1:
            notes = [*notes, f"{self.repeated:,.0f} s that an earlier recording has are left out."]
        dropped["repeated timestamps, averaged"] = max(s.coverage.repeats for s in self._streams)
        dropped["steps back in time, sorted"] = max(s.unordered for s in self._streams)
        return RecordingFacts(
            name=name,
            format=source.format,
            sensors=sensors,
            gaps=sum(before.stop < after.first for before, after in pairwise(self.stretches)),
            inferred=tuple(dict.fromkeys(inferred)),
            dropped=dict(+dropped),
            notes=tuple(notes),
        )

    def _rows(self, stretch: Stretch, pieces: Pieces) -> Values:
        named = self._preparation.sensors
        rows = np.full((pieces.count * pieces.length, channel_count(named)), np.nan, np.float32)
        for sensor in stretch.sensors:
            terms = self.terms[sensor]
            signal = _converted(terms[0], pieces)
            for term in terms[1:]:
                signal += _converted(term, pieces)
            if terms[-1].unit is None and SENSORS[sensor].guesses:
                ranges = candidate_ranges(sensor, terms[-1].source.candidates.get(sensor))
                signal = convert_each(sensor, signal.astype(float), ranges)
            if sensor == ACCELERATION and terms[0].source.android:
                signal = -signal
            signal = denoise(sensor, signal, pieces.rate)
            for column, channel in enumerate(signal, columns(named)[sensor].start):
                rows[:, column] = channel.ravel()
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


def require_rate(sensor: SensorName, term: Term) -> None:
    """Refuses the rates that could serve no study."""
    file, rate = term.source.file, term.stream.rate
    if rate > MAX_RATE:
        raise InputError(
            f"{file}: its times give {sensor} a rate of {rate:.0f} Hz, so their unit was misread. "
            "Name it in the header, as in 'time (s)'."
        )
    if sensor == ACCELERATION and rate < 1.5:
        raise InputError(
            f"{file}: {sensor} has a rate of only {rate:.3g} Hz, so it holds epoch counts or "
            "summaries, or its times have lost their fractions. Export raw samples with precise "
            "times."
        )


def require_sufficient(
    file: File | str,
    sensor: SensorName,
    rate: float,
    study_rate: float,
    needed: float,
) -> None:
    """Refuses a rate under `needed`."""
    if rate < RATE_TOLERANCE * needed:
        raise InputError(
            f"{file}: {sensor} is sampled at {rate:.3g} Hz, too low a rate to stand in for "
            f"{study_rate:g} Hz. Record it at {needed:.3g} Hz or more."
        )


def _require_sound_clock(
    sensor: SensorName, terms: list[Term], preparation: Preparation, forgiven: ProblemList | None
) -> None:
    for term in terms:
        file = term.source.file
        if term.stream.doubles_back(allow_copies=not preparation.segment):
            jump = InputError(
                f"{file}: its clock jumps back and covers the same time again. Save each trial as "
                "a file of its own. If daylight saving ended, name the zone with --timezone "
                "(in a study, --set data.timezone=Europe/London)."
            )
            # Outside segments, values tell a mere copy from a restart.
            fault(jump, None if preparation.segment else forgiven)
        require_rate(sensor, term)
        lowest = preparation.lowest_rate(sensor)
        require_sufficient(file, sensor, term.stream.rate, preparation.rate, lowest)


def _converted(term: Term, pieces: Pieces) -> Signal:
    signal = resample(term.stream, pieces)
    if term.unit and term.unit.power < 0:
        signal = 1 / signal.clip(min=1e-3)
    if term.unit and (term.unit.scale, term.unit.shift) != (1, 0):
        return signal * term.unit.scale + term.unit.shift
    return signal
