"""`fedwear data check`: what was read, inferred and dropped, per subject."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from pydantic import Field, SerializerFunctionWrapHandler, model_serializer
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from fedwear_client.recordings.cells import tidy
from fedwear_client.recordings.facts import Facts
from fedwear_client.recordings.prepared import Labels, Prepared
from fedwear_client.recordings.problems import ProblemList
from fedwear_common.errors import InputError
from fedwear_common.names import natural
from fedwear_common.record import Record
from fedwear_common.signals.sensors import SENSORS, Preparation, SensorName, lowest_motion_rates
from fedwear_common.signals.units import plain
from fedwear_common.targets.presets import ACTIVITY, FATIGUE
from fedwear_simulation.datasets.dataset import Dataset
from fedwear_simulation.datasets.folder import Folder

_RATE = 50.0
_NAMES_SHOWN = 5


class ScoreCheck(Record):
    """How long a regression target is labelled, and the range of its labels."""

    seconds: float
    lowest: float
    highest: float


class SubjectCheck(Record):
    """What was read of one subject.

    Attributes:
        rates: Each sensor's lowest.
        units: Each sensor's, as the files have them.
        labels: By target, the seconds of each class, or the range of its scores.
        notes: Sentences on clipping, stuck axes and sleeping devices.
    """

    recordings: int = 0
    seconds: float = 0.0
    sensors: list[SensorName] = Field(default_factory=list)
    rates: dict[SensorName, float] = Field(default_factory=dict)
    units: dict[SensorName, list[str]] = Field(default_factory=dict)
    formats: list[str] = Field(default_factory=list)
    gaps: int = 0
    labels: dict[str, ScoreCheck | dict[str, float]] = Field(default_factory=dict)
    inferred: list[str] = Field(default_factory=list)
    dropped: dict[str, int] = Field(default_factory=dict)
    notes: list[str] = Field(default_factory=list)

    @model_serializer(mode="wrap")
    def _with_presets(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Lists the presets' labels under their own names too."""
        fields: dict[str, Any] = dump(self)
        labels = fields["labels"]
        return fields | {ACTIVITY: labels.get(ACTIVITY, {}), FATIGUE: labels.get(FATIGUE)}


class DataCheck(Record):
    """`problems` would each stop a study. The files that have one are left out of the figures."""

    data: str
    synthetic: bool
    subjects: dict[str, SubjectCheck]
    ignored_files: list[str]
    unread_files: list[str]
    labelled_without_recordings: list[str]
    lookalike_activities: list[list[str]]
    problems: list[str]


def check(dataset: Dataset, targets: Sequence[str] = ()) -> DataCheck:
    """Reads every subject in full, and goes on past a bad file so that one pass shows them all.

    Args:
        targets: The targets to look for. By default, those that a study finds by itself.
    """
    subjects, problems, strangers = {}, ProblemList(), []
    folder = dataset if isinstance(dataset, Folder) else None
    with problems.collecting():
        strangers = folder.strangers if folder else []
    for subject in dataset.subjects:
        subjects[subject] = SubjectCheck()
        with problems.collecting():
            subjects[subject] = _check_subject(dataset, subject, targets, problems)
    spellings: dict[tuple[str, str], set[str]] = {}
    for target, labels in (each for found in subjects.values() for each in found.labels.items()):
        for name in labels if isinstance(labels, dict) else ():
            spellings.setdefault((target, plain(name)), set()).add(name)
    return DataCheck(
        data=dataset.name,
        synthetic=dataset.synthetic,
        subjects=subjects,
        ignored_files=folder.ignored if folder else [],
        unread_files=folder.unread if folder else [],
        labelled_without_recordings=strangers,
        lookalike_activities=[sorted(names) for names in spellings.values() if len(names) > 1],
        problems=problems.messages,
    )


def render(report: DataCheck) -> RenderableType:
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
        labels = []
        for target, found in subject.labels.items():
            if isinstance(found, ScoreCheck):
                labels.append(f"{target} {found.lowest:g} to {found.highest:g}")
            else:
                prefix = "" if target == ACTIVITY else f"{target}: "
                labels += [f"{prefix}{label} {seconds:,.0f} s" for label, seconds in found.items()]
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
        "Signal to look at": [
            note if note.startswith(f"{name}:") else f"{name}/{note}"
            for name, own in report.subjects.items()
            for note in own.notes
        ],
        "Not read": report.unread_files,
        "Files of no subject": filter(None, [_some(report.ignored_files)]),
        "Labelled, but without recordings": filter(
            None, [_some(report.labelled_without_recordings)]
        ),
        "Labels that are spelled nearly alike": [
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


def _check_subject(
    dataset: Dataset, subject: str, targets: Sequence[str], problems: ProblemList
) -> SubjectCheck:
    # A study's rate follows slow motion sensors, so they are no problem in themselves.
    preparation = Preparation(
        sensors=tuple(SENSORS),
        rate=_RATE,
        targets=tuple((name, None) for name in targets) or None,
        lowest_rates=lowest_motion_rates(SENSORS, 0),
    )
    if isinstance(dataset, Folder):
        prepared, facts = dataset.examine(subject, preparation)
        for problem in facts.problems:
            problems.add(InputError(problem))
        return _from_signal(prepared).replace(**_from_facts(facts))
    rates = dataset.layout([subject]).rates
    prepared = dataset.load(subject, preparation.replace(sensors=tuple(rates)))
    units = {sensor: [SENSORS[sensor].unit] for sensor in rates}
    return _from_signal(prepared).replace(sensors=list(rates), rates=rates, units=units)


def _from_signal(prepared: Prepared) -> SubjectCheck:
    starts = prepared.stretches.value
    gaps = int(np.count_nonzero(np.diff(starts) > 0))
    return SubjectCheck(
        recordings=len(starts) - gaps,
        seconds=round(len(prepared.signal) / _RATE, 2),
        gaps=gaps,
        labels={name: _summary(own) for name, own in prepared.labels.items() if len(own.value)},
    )


def _summary(labels: Labels) -> ScoreCheck | dict[str, float]:
    seconds, values = (labels.stop - labels.first) / _RATE, labels.value
    if labels.classes is None:
        return ScoreCheck(seconds=seconds.sum().round(2), lowest=values.min(), highest=values.max())
    totals = np.bincount(values.astype(int), seconds, len(labels.classes)).round(2).tolist()
    found = dict(zip(labels.classes, totals, strict=True))
    return {name: found[name] for name in sorted(found, key=natural) if found[name]}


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
        "notes": [f"{each.name}: {note}" for each in recordings for note in each.notes],
        "inferred": sorted({*facts.inferred}.union(*(each.inferred for each in recordings))),
        "dropped": dict(sum((Counter(r.dropped) for r in recordings), Counter(facts.dropped))),
    }


def _some(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def _text(lines: Iterable[str], indent: str = "") -> Text:
    """Rich reads no markup in a `Text`, and `tidy` removes terminal codes."""
    return Text("\n".join(indent + tidy(line) for line in lines))
