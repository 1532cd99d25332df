"""`fedwear data check`: what was read, inferred and dropped, per subject."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
from pydantic import Field
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from fedwear_client.recordings.cells import tidy
from fedwear_client.recordings.columns import plain
from fedwear_client.recordings.facts import Facts
from fedwear_client.recordings.prepared import Prepared, Spans
from fedwear_common.errors import InputError
from fedwear_common.names import natural
from fedwear_common.record import Record
from fedwear_common.signals.sensors import SENSORS, Preparation, SensorName
from fedwear_simulation.datasets.dataset import Dataset
from fedwear_simulation.datasets.folder import Folder

_RATE = 50.0
_NAMES_SHOWN = 5


class FatigueCheck(Record):
    seconds: float
    lowest: float
    highest: float


class SubjectCheck(Record):
    """`rates` are each sensor's lowest, `units` the files' own, `activity` seconds per class."""

    recordings: int = 0
    seconds: float = 0.0
    sensors: list[SensorName] = Field(default_factory=list)
    rates: dict[SensorName, float] = Field(default_factory=dict)
    units: dict[SensorName, list[str]] = Field(default_factory=dict)
    formats: list[str] = Field(default_factory=list)
    gaps: int = 0
    activity: dict[str, float] = Field(default_factory=dict)
    fatigue: FatigueCheck | None = None
    inferred: list[str] = Field(default_factory=list)
    dropped: dict[str, int] = Field(default_factory=dict)


class Check(Record):
    """`problems` would each stop a study; a subject who has one is listed with nothing read."""

    data: str
    synthetic: bool
    subjects: dict[str, SubjectCheck]
    ignored_files: list[str]
    labelled_without_recordings: list[str]
    lookalike_activities: list[list[str]]
    problems: list[str]


def check(dataset: Dataset) -> Check:
    """Reads every subject in full, and goes on past a bad file so that one pass shows them all."""
    subjects, problems = {}, []
    folder = dataset if isinstance(dataset, Folder) else None
    strangers = folder.strangers if folder else []
    for subject in dataset.subjects:
        try:
            subjects[subject] = _check_subject(dataset, subject)
        except InputError as error:
            subjects[subject] = SubjectCheck()
            problems.append(str(error))
    spellings: dict[str, set[str]] = {}
    for name in (name for found in subjects.values() for name in found.activity):
        spellings.setdefault(plain(name), set()).add(name)
    return Check(
        data=dataset.name,
        synthetic=dataset.synthetic,
        subjects=subjects,
        ignored_files=folder.ignored if folder else [],
        labelled_without_recordings=strangers,
        lookalike_activities=[sorted(names) for names in spellings.values() if len(names) > 1],
        problems=list(dict.fromkeys(problems)),
    )


def render(report: Check) -> RenderableType:
    table = Table(box=None, pad_edge=False)
    for heading in ("Subject", "Recordings", "Seconds", "Gaps", "Sensors", "Labels"):
        counts = heading in ("Recordings", "Seconds", "Gaps")
        table.add_column(heading, justify="right" if counts else "left", overflow="fold")
    inferred: dict[str, list[str]] = {}
    dropped: Counter[str] = Counter()
    for name, subject in report.subjects.items():
        sensors = [
            f"{s} {subject.rates[s]:g} Hz, {' or '.join(subject.units[s])}" for s in subject.sensors
        ]
        labels = [f"{activity} {seconds:,.0f} s" for activity, seconds in subject.activity.items()]
        if fatigue := subject.fatigue:
            labels.append(f"fatigue {fatigue.lowest:g} to {fatigue.highest:g}")
        counted = (f"{subject.recordings}", f"{subject.seconds:,.1f}", f"{subject.gaps}")
        table.add_row(_text([name]), *counted, _text(sensors), _text(labels or ["none"]))
        dropped.update(subject.dropped)
        for note in subject.inferred:
            inferred.setdefault(note, []).append(name)
    everyone = len(report.subjects)
    sections = {
        "Inferred": [
            f"{note} ({'all subjects' if len(names) == everyone else _some(names)})"
            for note, names in inferred.items()
        ],
        "Dropped or mended": [f"{what}: {count:,}" for what, count in dropped.items()],
        "Files of no subject": filter(None, [_some(report.ignored_files)]),
        "Labelled, but without recordings": filter(
            None, [_some(report.labelled_without_recordings)]
        ),
        "Spelled differently, so counted as different activities": [
            ", ".join(names) for names in report.lookalike_activities
        ],
        "Problems": report.problems,
    }
    kind = " (synthetic)" if report.synthetic else ""
    parts: list[RenderableType] = [_text([f"{report.data}{kind}: {everyone} subjects"]), table]
    for title, lines in sections.items():
        if text := _text(lines, indent="  "):
            parts += [Text(f"\n{title}", style="bold"), text]
    return Group(*parts)


def _check_subject(dataset: Dataset, subject: str) -> SubjectCheck:
    rates = dataset.layout([subject]).rates
    # A study can be set to a rate that suits slow sensors, so they are no problem in themselves.
    rate = min([_RATE, *(float(round(2 * r)) for s, r in rates.items() if SENSORS[s].is_vector)])
    if isinstance(dataset, Folder):
        prepared, facts = dataset.examine(subject, Preparation(sensors=tuple(SENSORS), rate=rate))
        return _from_signal(prepared, rate).replace(**_from_facts(facts))
    prepared = dataset.load(subject, Preparation(sensors=tuple(rates), rate=rate))
    units = {sensor: [SENSORS[sensor].unit] for sensor in rates}
    return _from_signal(prepared, rate).replace(sensors=list(rates), rates=rates, units=units)


def _from_signal(prepared: Prepared, rate: float) -> SubjectCheck:
    def seconds(spans: Spans) -> float:
        return round(float(np.sum(spans.stop - spans.first)) / rate, 2)

    starts, scores = prepared.stretches.value, prepared.fatigue.value
    gaps = int(np.count_nonzero(np.diff(starts) > 0))
    fatigue = None
    if len(scores):
        fatigue = FatigueCheck(
            seconds=seconds(prepared.fatigue), lowest=scores.min(), highest=scores.max()
        )
    spans, classes = prepared.activity, prepared.classes
    rows = np.bincount(spans.value.astype(int), spans.stop - spans.first, len(classes))
    activity = {name: round(n / rate, 2) for name, n in zip(classes, rows.tolist(), strict=True)}
    return SubjectCheck(
        recordings=len(starts) - gaps,
        seconds=seconds(prepared.stretches),
        gaps=gaps,
        activity={name: activity[name] for name in sorted(activity, key=natural) if activity[name]},
        fatigue=fatigue,
    )


def _from_facts(facts: Facts) -> dict[str, object]:
    recordings = facts.recordings
    read = {s: [r.sensors[s] for r in recordings if s in r.sensors] for s in SENSORS}
    read = {sensor: found for sensor, found in read.items() if found}
    return {
        "recordings": len(recordings),
        "sensors": list(read),
        "rates": {sensor: min(f.rate for f in found) for sensor, found in read.items()},
        "units": {sensor: sorted({f.unit for f in found}) for sensor, found in read.items()},
        "formats": sorted({recording.format for recording in recordings}),
        "gaps": sum(recording.gaps for recording in recordings),
        "inferred": sorted({note for recording in recordings for note in recording.inferred}),
        "dropped": dict(sum((Counter(r.dropped) for r in recordings), Counter(facts.dropped))),
    }


def _some(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def _text(lines: Iterable[str], indent: str = "") -> Text:
    """Rich reads no markup in a `Text`, and `tidy` removes terminal codes."""
    return Text("\n".join(indent + tidy(line) for line in lines))
