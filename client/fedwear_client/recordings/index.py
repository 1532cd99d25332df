"""A subject's signal as it is written to a file, and the index that makes it a `Prepared`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np

from fedwear_client.recordings.alignment import Alignment, Stretch
from fedwear_client.recordings.clock import SECOND, is_date
from fedwear_client.recordings.facts import Facts
from fedwear_client.recordings.flags import Stillness, clipped_times
from fedwear_client.recordings.placing import Intervals
from fedwear_client.recordings.prepared import Flag, Labels, Prepared, Spans, StretchTimes
from fedwear_client.recordings.resampling import Pieces, hold
from fedwear_client.recordings.stream import Series
from fedwear_client.recordings.targets import LabelCoder
from fedwear_common.arrays import Floats
from fedwear_common.names import natural
from fedwear_common.record import Record
from fedwear_common.signals.sensors import SENSORS, Preparation, columns
from fedwear_common.targets.kinds import Kind

_SPAN = np.dtype([("first", "<i8"), ("stop", "<i8"), ("value", "<f8")])
_MOMENT = np.dtype(
    [("recording", "<i8"), ("unix", "<f8"), ("utc_offset", "<f8"), ("wall_clock", "?")]
)

SpanList = list[tuple[int, int, float]]


class StoredLabels(Record):
    """A target's packed spans. `stated` is the kind that was asked for."""

    spans: bytes
    classes: tuple[str, ...] | None
    stated: Kind | None


class SignalIndex(Record):
    """All of a `Prepared` but its signal. Spans and the timeline are packed arrays."""

    rows: int
    stretches: bytes
    timeline: bytes
    labels: dict[str, StoredLabels]
    flags: dict[Flag, bytes]
    facts: Facts

    def attach(self, file: IO[bytes], channels: int) -> Prepared:
        """Maps the signal at the start of `file`. Writes to it stay in this process."""
        shape, recordings = (self.rows, channels), self.facts.recordings
        return Prepared(
            np.memmap(file, np.float32, "c", shape=shape) if self.rows else np.empty(shape, "f"),
            Spans(**_fields(self.stretches, _SPAN)),
            {
                name: Labels(**_fields(stored.spans, _SPAN), classes=stored.classes)
                for name, stored in self.labels.items()
            },
            StretchTimes(
                tuple(each.name for each in recordings), **_fields(self.timeline, _MOMENT)
            ),
            {flag: Spans(**_fields(spans, _SPAN)) for flag, spans in self.flags.items()},
            tuple(note for each in recordings for note in each.notes),
        )


def _fields(packed: bytes, kind: np.dtype[np.void]) -> dict[str, Any]:
    return {name: np.frombuffer(packed, kind)[name].copy() for name in kind.names or ()}


@dataclass
class SignalWriter:
    """Writes recordings end to end to `out` as float32 rows, and notes where things are."""

    out: IO[bytes]
    preparation: Preparation
    rows: int = 0
    stretches: SpanList = field(default_factory=list)
    timeline: list[tuple[int, float, float, bool]] = field(default_factory=list)
    labels: dict[str, SpanList] = field(default_factory=dict)
    flags: dict[Flag, SpanList] = field(default_factory=dict)

    def add(
        self,
        number: int,
        alignment: Alignment,
        labelled: Mapping[str, Series],
        tables: Mapping[str, Intervals],
    ) -> list[str]:
        """Writes one recording, and returns what its user should be told of the sensors.

        Args:
            number: Its place among the recordings.
            labelled: By target, the labels from its own columns.
            tables: By target, the labels from tables, which take precedence.
        """
        rate, sealed = self.preparation.rate, self.preparation.segment is not None
        places, starts, flagged = columns(self.preparation.sensors), [], Counter[tuple[Flag, str]]()
        for stretch in alignment.stretches:
            starts.append(self.rows)
            watched = {
                s: Stillness(s, rate)
                for s in stretch.sensors
                if SENSORS[s].is_motion and not sealed
            }
            for pieces, rows in alignment.chunks(stretch):
                self.out.write(rows.data)
                continues = not sealed and pieces.first > stretch.first
                if continues:
                    first, _, seconds = self.stretches[-1]
                    self.stretches[-1] = (first, self.rows + len(rows), seconds)
                else:
                    self._begin(number, alignment, pieces)
                for name in {*tables, *labelled}:
                    values = np.full((pieces.count, pieces.length), np.nan)
                    if name in labelled:
                        values = hold(labelled[name], pieces)
                    if name in tables:
                        stated = tables[name].at(pieces.origin + np.rint(pieces.times()))
                        values = np.where(np.isnan(stated), values, stated)
                    self._add_labels(self.labels.setdefault(name, []), values, pieces, continues)
                for sensor, stillness in watched.items():
                    stillness.add(rows[:, places[sensor]])
                self.rows += len(rows)
            for flag, channel, first, stop in (s for w in watched.values() for s in w.spans()):
                self.flags.setdefault(flag, []).append((starts[-1] + first, starts[-1] + stop, 0))
                flagged[flag, channel] += stop - first
        notes = [
            f"{channel} is stuck for {count / rate:,.0f} s, while the other axes move."
            if flag == "stuck"
            else f"acceleration repeats one value for {count / rate:,.0f} s, as in idle sleep."
            for (flag, channel), count in flagged.items()
        ]
        return notes if sealed else notes + self._flag_clipping(alignment, starts)

    def _begin(self, number: int, alignment: Alignment, pieces: Pieces) -> None:
        localiser, dated = alignment.localiser, is_date(pieces.origin)
        for first in range(0, pieces.count * pieces.length, pieces.length):
            row, seconds = self.rows + first, (pieces.first + first) / pieces.rate
            self.stretches.append((row, row + pieces.length, seconds))
            time = pieces.origin + seconds * SECOND if dated else np.nan
            offset = localiser.offset_at(time) if dated else None
            ahead = np.nan if offset is None else offset / SECOND
            self.timeline.append((number, time / SECOND, ahead, dated and localiser.wall_clock))

    def _flag_clipping(self, alignment: Alignment, starts: Sequence[int]) -> list[str]:
        notes = []
        for sensor, (term, *others) in alignment.terms.items():
            if others or not (SENSORS[sensor].is_motion and term.unit and starts):
                continue
            limit, times = clipped_times(sensor, term.stream, term.unit.scale)
            if len(times):
                ticks = np.rint((times - alignment.origin) * alignment.rate / SECOND).astype(int)
                rows = _written_rows(np.unique(ticks), alignment.stretches, starts)
                self.flags.setdefault("clipped", []).extend((row, row + 1, 0) for row in rows)
                notes.append(
                    f"{sensor} is clipped at ±{limit:.3g} {SENSORS[sensor].unit} in {len(times):,} "
                    f"samples ({len(times) / term.stream.rows:.1%}). Record with a wider range."
                )
        return notes

    def _add_labels(self, spans: SpanList, values: Floats, pieces: Pieces, continues: bool) -> None:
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
        self, coders: Sequence[LabelCoder], stated: Mapping[str, Kind | None], facts: Facts
    ) -> SignalIndex:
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
        return SignalIndex(
            rows=self.rows,
            stretches=np.array(self.stretches, _SPAN).tobytes(),
            timeline=np.array(self.timeline, _MOMENT).tobytes(),
            labels=labels,
            flags={flag: _merged(spans) for flag, spans in self.flags.items() if spans},
            facts=facts,
        )


def _written_rows(
    ticks: np.typing.NDArray[np.int64], stretches: Sequence[Stretch], starts: Sequence[int]
) -> list[int]:
    """Returns where rows of a recording's clock were written, for those that lie in a stretch."""
    first, stop = np.array([(stretch.first, stretch.stop) for stretch in stretches]).T
    own = (np.searchsorted(first, ticks, "right") - 1).clip(min=0)
    inside = (ticks >= first[own]) & (ticks < stop[own])
    rows: list[int] = (ticks - first[own] + np.array(starts)[own])[inside].tolist()
    return rows


def _merged(spans: SpanList) -> bytes:
    """Packs spans, sorted, with those that overlap or touch joined."""
    own = np.sort(np.array(spans, _SPAN), order="first")
    stops = np.maximum.accumulate(own["stop"])
    apart = own["first"][1:] > stops[:-1]
    merged = own[np.r_[True, apart]]
    merged["stop"] = stops[np.r_[apart, True]]
    return merged.tobytes()
