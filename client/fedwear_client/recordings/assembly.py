"""A subject's recordings and labels, written end to end as one signal."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import ceil, floor
from typing import IO, Any

import numpy as np

from fedwear_client.recordings.alignment import Alignment
from fedwear_client.recordings.cells import Floats, tidy
from fedwear_client.recordings.clock import SECOND, is_date
from fedwear_client.recordings.facts import Facts, RecordingFacts
from fedwear_client.recordings.labels import read_labels
from fedwear_client.recordings.placing import Intervals, Matching
from fedwear_client.recordings.prepared import Labels, Prepared, Spans, Timeline
from fedwear_client.recordings.reading import Reading, read_recording
from fedwear_client.recordings.resampling import Pieces, hold
from fedwear_client.recordings.subjects import Recording, Subject
from fedwear_client.recordings.targets import LabelCoder, TextAmongLabels, resolve_targets
from fedwear_common.names import natural
from fedwear_common.record import Record
from fedwear_common.signals.sensors import Preparation
from fedwear_common.targets.kinds import Kind

_SPAN = np.dtype([("first", "<i8"), ("stop", "<i8"), ("value", "<f8")])
_MOMENT = np.dtype(
    [("recording", "<i8"), ("unix", "<f8"), ("utc_offset", "<f8"), ("wall_clock", "?")]
)


class StoredLabels(Record):
    """A target's packed spans. `stated` is the kind that was asked for."""

    spans: bytes
    classes: tuple[str, ...] | None
    stated: Kind | None


class Index(Record):
    """All of a `Prepared` but its signal. Spans and the timeline are packed arrays."""

    rows: int
    stretches: bytes
    timeline: bytes
    labels: dict[str, StoredLabels]
    facts: Facts

    def attach(self, file: IO[bytes], channels: int) -> Prepared:
        """Maps the signal at the start of `file`. Writes to it stay in this process."""
        shape = (self.rows, channels)
        signal = (
            np.memmap(file, np.float32, "c", shape=shape) if self.rows else np.empty(shape, "f")
        )
        return Prepared(
            signal,
            Spans(**_fields(self.stretches, _SPAN)),
            {
                name: Labels(**_fields(stored.spans, _SPAN), classes=stored.classes)
                for name, stored in self.labels.items()
            },
            Timeline(
                tuple(facts.name for facts in self.facts.recordings),
                **_fields(self.timeline, _MOMENT),
            ),
        )


def _fields(packed: bytes, kind: np.dtype[np.void]) -> dict[str, Any]:
    return {name: np.frombuffer(packed, kind)[name].copy() for name in kind.names or ()}


def assemble(
    subject: Subject, preparation: Preparation, out: IO[bytes], *, only: Recording | None = None
) -> Index:
    """Writes the signal to `out` as float32 rows. With `only`, it writes that recording alone."""
    stated = resolve_targets(preparation.targets, subject.label_tables)
    coders = [LabelCoder(name, kind) for name, kind in stated.items()]
    while True:
        writer = _Writer(out)
        with suppress(TextAmongLabels):
            facts = _write(subject, preparation, coders, writer, only)
            return writer.index(coders, stated, facts)
        out.seek(0)
        out.truncate()


def _write(
    subject: Subject,
    preparation: Preparation,
    coders: list[LabelCoder],
    writer: "_Writer",
    only: Recording | None,
) -> Facts:
    recordings = subject.recordings()
    labels = read_labels(subject, coders)
    matching = Matching(labels, recordings)
    facts: list[RecordingFacts] = []
    dropped: Counter[str] = Counter()
    covered: list[tuple[float, float]] = []
    dated: list[bool] = []  # Of the labelled recordings, which come first.
    for recording in [only] if only else recordings:
        with read_recording(
            recording,
            preparation.sensors,
            coders if recording.labelled else (),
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
    dropped["files of no known sensor (such as an E4's IBI, tags and info)"] = others
    return Facts(recordings=tuple(facts), dropped=dict(+dropped))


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
    recordings: int = 0
    stretches: list[tuple[int, int, float]] = field(default_factory=list)
    timeline: list[tuple[int, float, float, bool]] = field(default_factory=list)
    labels: dict[str, list[tuple[int, int, float]]] = field(default_factory=dict)

    def add(self, reading: Reading, alignment: Alignment, tables: dict[str, Intervals]) -> None:
        stretches = self.stretches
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
                        unix = pieces.origin / SECOND + seconds
                        unix = unix if is_date(pieces.origin) else np.nan
                        self.timeline.append((self.recordings, unix, np.nan, False))
                for name in {*tables, *reading.labels}:
                    values = np.full((pieces.count, pieces.length), np.nan)
                    if name in reading.labels:
                        values = hold(reading.labels[name], pieces)
                    if name in tables:
                        stated = tables[name].at(pieces.origin + np.rint(pieces.times()))
                        values = np.where(np.isnan(stated), values, stated)
                    self._add_labels(self.labels.setdefault(name, []), values, pieces, continues)
                self.rows += len(rows)
        self.recordings += 1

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

    def index(
        self, coders: list[LabelCoder], stated: dict[str, Kind | None], facts: Facts
    ) -> Index:
        self.out.flush()
        labels = {}
        for coder in coders:
            spans, classes = np.array(self.labels.get(coder.name, []), _SPAN), None
            if coder.kind == "classification":
                # Only the classes that label some row, in an order that the files' does not affect.
                used, places = np.unique(spans["value"].astype(int), return_inverse=True)
                found = np.array(list(coder.classes), object)[used].tolist()
                classes = tuple(sorted(found, key=natural))
                ranks = {name: rank for rank, name in enumerate(classes)}
                spans["value"] = np.array([ranks[name] for name in found])[places]
            labels[coder.name] = StoredLabels(
                spans=spans.tobytes(), classes=classes, stated=stated[coder.name]
            )
        return Index(
            rows=self.rows,
            stretches=np.array(self.stretches, _SPAN).tobytes(),
            timeline=np.array(self.timeline, _MOMENT).tobytes(),
            labels=labels,
            facts=facts,
        )
