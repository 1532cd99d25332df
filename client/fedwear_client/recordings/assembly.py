"""A subject's recordings and labels, written end to end as one signal."""

from collections import Counter
from dataclasses import dataclass, field, replace
from math import ceil, floor
from typing import IO

import numpy as np

from fedwear_client.recordings.alignment import Alignment
from fedwear_client.recordings.cells import Floats, tidy
from fedwear_client.recordings.clock import SECOND, is_date
from fedwear_client.recordings.facts import Facts, RecordingFacts
from fedwear_client.recordings.labels import read_labels
from fedwear_client.recordings.placing import Intervals, Matching
from fedwear_client.recordings.prepared import Prepared, Spans
from fedwear_client.recordings.reading import LABELS, Reading, read_recording
from fedwear_client.recordings.resampling import Pieces, hold
from fedwear_client.recordings.subjects import Subject
from fedwear_common.names import natural
from fedwear_common.record import Record
from fedwear_common.signals.sensors import Preparation

_SPAN = np.dtype([("first", "<i8"), ("stop", "<i8"), ("value", "<f8")])


class Index(Record):
    """All of a `Prepared` but its signal. Spans are packed arrays."""

    rows: int
    stretches: bytes
    activity: bytes
    fatigue: bytes
    classes: tuple[str, ...]
    facts: Facts

    def attach(self, file: IO[bytes], channels: int) -> Prepared:
        """Maps the signal at the start of `file`. Writes to it stay in this process."""
        shape = (self.rows, channels)
        signal = (
            np.memmap(file, np.float32, "c", shape=shape) if self.rows else np.empty(shape, "f")
        )
        stretches, activity, fatigue = (
            Spans(
                *(np.frombuffer(packed, _SPAN)[name].copy() for name in ("first", "stop", "value"))
            )
            for packed in (self.stretches, self.activity, self.fatigue)
        )
        return Prepared(signal, stretches, activity, self.classes, fatigue)


def assemble(
    subject: Subject, preparation: Preparation, out: IO[bytes], *, labelled: bool = True
) -> Index:
    """Writes the signal to `out` as float32 rows."""
    classes: dict[str, int] = {}
    recordings = subject.recordings()
    labels = read_labels(subject, classes) if labelled else []
    matching = Matching(labels, recordings)
    writer = _Writer(out)
    facts: list[RecordingFacts] = []
    dropped: Counter[str] = Counter()
    covered: list[tuple[float, float]] = []
    dated: list[bool] = []  # Of the labelled recordings, which come first.
    for recording in recordings:
        with read_recording(
            recording,
            preparation.sensors,
            classes if labelled and recording.labelled else None,
            keep_missing=preparation.segment is not None,
        ) as reading:
            if not reading.sensors:
                dropped["recordings without samples of these sensors"] += 1
                continue
            alignment = Alignment(reading, preparation)
            if recording.labelled:
                dated.append(is_date(alignment.origin))
            elif preparation.segment and dated and not (all(dated) and is_date(alignment.origin)):
                # It may repeat a labelled one, and that time would then count as two segments.
                dropped["unlabelled recordings that no date tells from the labelled"] += 1
                continue
            if preparation.segment and is_date(alignment.origin):
                _keep_new_time(alignment, preparation.rate, covered)
            writer.add(reading, alignment, matching.intervals(recording, alignment))
            facts.append(alignment.facts(tidy(recording.name)))
    if len(facts) == len(recordings) and not preparation.segment:
        matching.require_a_match()
    dropped["labels outside every recording"] = len(labels) - len(matching.used)
    read = sum(len(recording.sensor_files) for recording in recordings)
    listed = sum(len(recording.files) for recording in recordings)
    loose = {*subject.files, *subject.unlabelled} - {*subject.label_tables}
    loose -= {file for recording in recordings for file in recording.files}
    others = listed - read + sum(not file.has_suffix(".zip") for file in loose)
    dropped["files of no known sensor (such as an E4's HR, IBI, tags and info)"] = others
    return writer.index(list(classes), Facts(recordings=tuple(facts), dropped=dict(+dropped)))


def _keep_new_time(alignment: Alignment, rate: float, covered: list[tuple[float, float]]) -> None:
    """Leaves out the time that earlier recordings have `covered`, so that segments are disjoint."""
    origin, row, kept = alignment.origin, SECOND / rate, alignment.stretches
    for start, end in covered:
        if start < alignment.end + row and origin < end:
            low, high = floor((start - origin) / row + 1e-3), ceil((end - origin) / row - 1e-3)
            before = [replace(s, stop=min(s.stop, low)) for s in kept if s.first < low]
            kept = before + [replace(s, first=max(s.first, high)) for s in kept if s.stop > high]
    alignment.stretches = kept
    covered += [(origin + s.first * row, origin + s.stop * row) for s in kept]


@dataclass
class _Writer:
    out: IO[bytes]
    rows: int = 0
    spans: dict[str, list[tuple[int, int, float]]] = field(
        default_factory=lambda: {"stretches": [], "activity": [], "fatigue": []}
    )

    def add(self, reading: Reading, alignment: Alignment, tables: dict[str, Intervals]) -> None:
        stretches = self.spans["stretches"]
        for stretch in alignment.stretches:
            for pieces, rows in alignment.chunks(stretch):
                self.out.write(rows.data)
                continues = not pieces.sealed and pieces.first > stretch.first
                if continues:
                    stretches[-1] = (stretches[-1][0], self.rows + len(rows), stretches[-1][2])
                else:
                    for first in range(0, len(rows), pieces.length):
                        row, seconds = self.rows + first, (pieces.first + first) / pieces.rate
                        stretches.append((row, row + pieces.length, seconds))
                for kind in LABELS:
                    if kind in tables or kind in reading.labels:
                        values = np.full((pieces.count, pieces.length), np.nan)
                        if kind in reading.labels:
                            values = hold(reading.labels[kind], pieces)
                        if kind in tables:
                            stated = tables[kind].at(pieces.origin + np.rint(pieces.times()))
                            values = np.where(np.isnan(stated), values, stated)
                        self._add_labels(self.spans[kind], values, pieces, continues)
                self.rows += len(rows)

    def _add_labels(
        self, spans: list[tuple[int, int, float]], values: Floats, pieces: Pieces, continues: bool
    ) -> None:
        flat = np.where(np.isnan(values), np.inf, values).ravel()
        changes = np.r_[True, flat[1:] != flat[:-1]]
        changes[:: pieces.length] = True
        edges = np.r_[np.flatnonzero(changes), len(flat)]
        known = np.flatnonzero(np.isfinite(flat[edges[:-1]]))
        first, stop = self.rows + edges[known], self.rows + edges[known + 1]
        new = list(zip(first.tolist(), stop.tolist(), flat[edges[known]].tolist(), strict=True))
        if continues and new and spans and spans[-1][1:] == (new[0][0], new[0][2]):
            new[0] = (spans.pop()[0], *new[0][1:])
        spans += new

    def index(self, names: list[str], facts: Facts) -> Index:
        self.out.flush()
        spans = {kind: np.array(found, _SPAN) for kind, found in self.spans.items()}
        # Only the classes that label some row, in an order that the files' order does not affect.
        found = [names[int(index)] for index in spans["activity"]["value"]]
        classes = {name: i for i, name in enumerate(sorted(set(found), key=natural))}
        spans["activity"]["value"] = [classes[name] for name in found]
        return Index(
            rows=self.rows,
            stretches=spans["stretches"].tobytes(),
            activity=spans["activity"].tobytes(),
            fatigue=spans["fatigue"].tobytes(),
            classes=tuple(classes),
            facts=facts,
        )
