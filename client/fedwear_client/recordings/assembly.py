"""A subject's recordings and labels, read one after another into one signal."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import IO

from fedwear_client.recordings.alignment import Alignment
from fedwear_client.recordings.calibration import UnitFinder
from fedwear_client.recordings.cells import tidy
from fedwear_client.recordings.clock import is_date
from fedwear_client.recordings.facts import Facts, RecordingFacts
from fedwear_client.recordings.grouping import Recording
from fedwear_client.recordings.index import SignalIndex, SignalWriter
from fedwear_client.recordings.labels import read_labels
from fedwear_client.recordings.overlap import Recorded, keep_new_time
from fedwear_client.recordings.placing import Matching
from fedwear_client.recordings.problems import ProblemList
from fedwear_client.recordings.reading import ZERO_ROWS, Reading, read_recording
from fedwear_client.recordings.subjects import Subject
from fedwear_client.recordings.targets import LabelCoder, TextAmongLabels, resolve_targets
from fedwear_common.signals.sensors import Preparation


def assemble(subject: Subject, preparation: Preparation, out: IO[bytes]) -> SignalIndex:
    """Writes all of a subject's recordings to `out` as float32 rows."""
    assembler = Assembler(subject, preparation)
    return assembler.write(assembler.recordings, out)


class Assembler:
    """Remembers from one recording to the next each device's units, and the time already covered.

    If the preparation is `forgiving`, no value or label may decide whether a device answers. What
    only they show to be wrong is then not raised, but left in `Facts.problems`, on the device.

    Args:
        thorough: Whether to go on past every fault, and leave them all in `Facts.problems`.
    """

    def __init__(
        self, subject: Subject, preparation: Preparation, *, thorough: bool = False
    ) -> None:
        self._subject, self._preparation, self._thorough = subject, preparation, thorough
        self._sealed = preparation.segment is not None
        self.recordings = subject.recordings()
        self._units = UnitFinder(self.recordings, subject.options, padded=preparation.private)
        self._stated = resolve_targets(preparation.targets, subject.label_tables)
        self._coders = [LabelCoder(name, kind) for name, kind in self._stated.items()]
        self._earlier: list[Recorded] = []
        self._dated: list[bool] = []  # Of the labelled recordings, which come first.

    def write(self, recordings: Sequence[Recording], out: IO[bytes]) -> SignalIndex:
        """Writes some of `recordings`. Each call must have later ones than the last."""
        before = len(self._earlier), len(self._dated)
        while True:
            with suppress(TextAmongLabels):
                writer = SignalWriter(out, self._preparation)
                return writer.index(self._coders, self._stated, self._write(recordings, writer))
            del self._earlier[before[0] :], self._dated[before[1] :]
            out.seek(0)
            out.truncate()

    def _write(self, recordings: Sequence[Recording], writer: SignalWriter) -> Facts:
        self._faults, self._doubts = ProblemList(), ProblemList()
        self._dropped, facts = Counter[str](), list[RecordingFacts]()
        forgiving = self._preparation.forgiving
        labels = read_labels(self._subject, self._coders, self._by_value, forgiving=forgiving)
        matching = Matching(labels, self.recordings, self._by_value)
        for recording in recordings:
            self._stop_at_a_fault()
            coders = self._coders if recording.labelled else ()
            sensors, options = self._preparation.sensors, self._subject.options
            with (
                self._faults.collecting(),
                read_recording(
                    recording,
                    sensors,
                    options,
                    coders,
                    sealed=self._sealed,
                    forgiven=self._forgiven,
                ) as reading,
            ):
                if alignment := self._align(reading):
                    tables = matching.intervals(recording, alignment)
                    self._stop_at_a_fault()
                    notes = writer.add(len(facts), alignment, reading.labels, tables)
                    facts.append(alignment.facts(tidy(recording.name), notes))
        if len(facts) == len(self.recordings):
            with self._by_value.collecting():
                matching.require_a_match()
            self._dropped["labels outside every recording"] = len(labels) - len(matching.used)
        self._stop_at_a_fault()
        self._dropped["files of no known sensor (such as an E4's IBI, tags and info)"] = (
            self._others()
        )
        return Facts(
            recordings=tuple(facts),
            inferred=("local times are taken as UTC, the only zone in which the labels fit",)
            * matching.assumes_a_zone,
            dropped=dict(+self._dropped),
            problems=(*self._faults.messages, *self._doubts.messages),
        )

    @property
    def _by_value(self) -> ProblemList:
        """Where the faults go that only values or labels can show."""
        return self._forgiven or self._faults

    @property
    def _forgiven(self) -> ProblemList | None:
        return self._doubts if self._preparation.forgiving else None

    def _stop_at_a_fault(self) -> None:
        if not self._thorough:
            self._faults.raise_any()

    def _align(self, reading: Reading) -> Alignment | None:
        """Settles a recording's units and stretches. None if nothing of it is to be written."""
        if not reading.sensors:
            self._dropped["recordings without samples of these sensors"] += 1
            self._dropped[ZERO_ROWS] += reading.dropped[ZERO_ROWS]
            return None
        alignment, recording = (
            Alignment(reading, self._preparation, self._forgiven),
            reading.recording,
        )
        unfit = ProblemList()
        for sensor in reading.sensors:
            if self._sealed:
                with self._doubts.collecting():
                    self._units.doubt_segments(sensor, reading)
            else:
                with (self._forgiven or unfit).collecting():
                    alignment.terms[sensor] = self._units.settle(sensor, reading)
        unfit.raise_any()
        dated = is_date(alignment.origin)
        if recording.labelled:
            self._dated.append(dated)
        elif self._sealed and self._dated and not (all(self._dated) and dated):
            # It may repeat a labelled one, and that time would then count as two segments.
            self._dropped["unlabelled recordings that no date tells from the labelled"] += 1
            return None
        if dated and (
            fault := keep_new_time(recording, alignment, self._earlier, sealed=self._sealed)
        ):
            self._by_value.add(fault)
        return alignment

    def _others(self) -> int:
        """Returns how many of the subject's files hold neither samples nor labels."""
        subject = self._subject
        listed = {file for recording in self.recordings for file in recording.files}
        loose = {*subject.files, *subject.unlabelled} - {*subject.label_tables} - listed
        read = sum(len(recording.sensor_files) for recording in self.recordings)
        return len(listed) - read + sum(not file.has_suffix(".zip") for file in loose)
