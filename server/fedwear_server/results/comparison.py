"""Finished runs side by side, with paired intervals where they tested the same people."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np

from fedwear_common.errors import InputError
from fedwear_common.record import Record
from fedwear_common.settings.schema import Unit
from fedwear_common.stored import MIB, reading
from fedwear_server.privacy.statement import PRIVACY_FILE, Statement
from fedwear_server.results.intervals import Interval, mean_interval
from fedwear_server.results.run_folder import CONFIG_FILE, METRICS_FILE, Config, Metrics
from fedwear_server.results.scores import TargetScores, headline
from fedwear_server.results.shown_settings import shown_settings

MOST_RUNS = 100
_SHOWN_APART = "data.source", "privacy.epsilon", "privacy.unit"
_SCORES = {
    "classification": ("f1_macro", "accuracy", "balanced_accuracy", "auc", "calibration_error"),
    "regression": ("mse", "accuracy", "f1"),
}


class Paired(Record):
    """A run against the reference, on the subjects whom both tested. Each subject counts once.

    Attributes:
        difference: The mean over subjects of this run's score less the reference's.
        interval: Student's 95% interval of that mean, with three or more subjects.
        better, worse: For how many subjects this run is better, and worse.
    """

    reference: str
    subjects: int
    difference: float
    interval: Interval | None
    better: int
    worse: int


class ComparedScore(Record):
    """One run's scores on one target. `score` is pooled over windows, as in `metrics.json`."""

    run: str
    target: str
    measure: Literal["f1_weighted", "mae"]
    score: float
    interval: Interval | None
    baseline: float
    subjects: int
    windows: int
    others: dict[str, float]
    paired: Paired | None


class ComparedRun(Record):
    """What sets a run apart. `settings` holds only those on which the runs differ."""

    name: str
    data: str
    synthetic: bool
    seconds: float
    epsilon: float | None
    unit: Unit | None
    settings: dict[str, str]


class Comparison(Record):
    """Runs side by side. It names no subject. `notes` says where they are not comparable."""

    runs: tuple[ComparedRun, ...]
    scores: tuple[ComparedScore, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class _Finished:
    name: str
    config: Config
    metrics: Metrics
    privacy: Statement

    @classmethod
    def read(cls, folder: Path, name: str) -> Self:
        if not (folder / CONFIG_FILE).is_file():
            cause = "it is not a run's folder" if folder.exists() else "it does not exist"
            raise InputError(f"{folder}: {cause}. Name the folders of finished runs.")
        if not (path := folder / METRICS_FILE).exists():
            raise InputError(f"{folder}: this run has not finished. Continue it with --resume.")
        with reading(path, 512 * MIB, "Restore it from a copy, or leave this run out."):
            metrics = Metrics.model_validate_json(path.read_bytes())
        return cls(name, Config.read(folder), metrics, Statement.read(folder / PRIVACY_FILE))

    def shares_data(self, other: "_Finished") -> bool:
        """Tells whether a subject's name means the same person in both runs."""
        a, b = self.config.origin, other.config.origin
        return a.fingerprint == b.fingerprint or a.data == b.data


def compare(folders: Sequence[Path]) -> Comparison:
    """Compares each run with the first before it that scored the same target on the same people.

    Raises:
        InputError: A folder holds no finished run, or is named twice.
    """
    if not 2 <= len(folders) <= MOST_RUNS:
        raise InputError(f"Name from 2 to {MOST_RUNS} runs to compare, not {len(folders)}.")
    runs = [_Finished.read(*pair) for pair in zip(folders, _names(folders), strict=True)]
    settings = [shown_settings(run.config) for run in runs]
    every = dict.fromkeys(name for own in settings for name in own if name not in _SHOWN_APART)
    # A setting that a run lacks did not apply to it.
    differing = [n for n in every if len({own[n] for own in settings if n in own}) > 1]
    scores: list[ComparedScore] = []
    notes: list[str] = []
    for target in dict.fromkeys(name for run in runs for name in run.metrics.tasks):
        scored = [run for run in runs if target in run.metrics.tasks]
        for place, run in enumerate(scored):
            reference = next((r for r in scored[:place] if _pairs_with(run, r, target)), None)
            scores.append(_score(run, reference, target))
            if place:
                notes += _cautions(run, reference, target)
    notes += [f"{run.name} has no test scores." for run in runs if not run.metrics.tasks]
    return Comparison(
        runs=tuple(
            ComparedRun(
                name=run.name,
                data=run.metrics.data,
                synthetic=run.metrics.synthetic,
                seconds=run.metrics.seconds,
                epsilon=run.privacy.epsilon,
                unit=run.privacy.unit,
                settings={name: own[name] for name in differing if name in own},
            )
            for run, own in zip(runs, settings, strict=True)
        ),
        scores=tuple(scores),
        notes=tuple(dict.fromkeys(notes)),
    )


def _names(folders: Sequence[Path]) -> list[str]:
    """Names each run by as little of its path as tells them all apart."""
    paths = [Path(os.path.abspath(folder)) for folder in folders]  # noqa: PTH100  Keeps links.
    for folder, path in zip(folders, paths, strict=True):
        if paths.count(path) > 1:
            raise InputError(f"{folder}: it is named twice. Name each run once.")
    depth = 1
    while len({path.parts[-depth:] for path in paths}) < len(paths):
        depth += 1
    return [Path(*path.parts[-depth:]).as_posix() for path in paths]


def _scale(scores: TargetScores) -> object:
    return scores.kind, scores.kind == "regression" and scores.cutoff is None


def _pairs_with(run: _Finished, reference: _Finished, target: str) -> bool:
    a, b = run.metrics.tasks[target], reference.metrics.tasks[target]
    shared = a.per_subject.keys() & b.per_subject.keys()
    return bool(shared) and _scale(a) == _scale(b) and run.shares_data(reference)


def _paired(own: TargetScores, other: TargetScores, reference: str) -> Paired:
    shared = [subject for subject in own.per_subject if subject in other.per_subject]
    differences = np.array(
        [headline(own.per_subject[s])[0] - headline(other.per_subject[s])[0] for s in shared]
    )
    gains = -differences if own.kind == "regression" else differences
    return Paired(
        reference=reference,
        subjects=len(shared),
        difference=differences.mean(),
        interval=mean_interval(differences, np.ones(len(shared))),
        better=int((gains > 0).sum()),
        worse=int((gains < 0).sum()),
    )


def _score(run: _Finished, reference: _Finished | None, target: str) -> ComparedScore:
    own = run.metrics.tasks[target]
    others = {name: getattr(own, name) for name in _SCORES[own.kind]}
    return ComparedScore(
        run=run.name,
        target=target,
        measure="mae" if own.kind == "regression" else "f1_weighted",
        score=headline(own)[0],
        interval=own.mae_interval if own.kind == "regression" else own.interval,
        baseline=headline(own)[1],
        subjects=len(own.per_subject),
        windows=own.windows,
        others={name: value for name, value in others.items() if value is not None},
        paired=_paired(own, reference.metrics.tasks[target], reference.name) if reference else None,
    )


def _cautions(run: _Finished, reference: _Finished | None, target: str) -> Iterator[str]:
    if reference is None:
        yield (
            f"{run.name} is not paired on {target}: no run before it scored the same subjects of "
            "the same data on the same scale."
        )
        return
    both = f"{run.name} and {reference.name}"
    a, b = run.metrics.tasks[target], reference.metrics.tasks[target]
    # A private run's fingerprint covers less, so it is comparable only with another such.
    comparable = (run.privacy.epsilon is None) == (reference.privacy.epsilon is None)
    if comparable and run.config.origin.fingerprint != reference.config.origin.fingerprint:
        yield f"{both} used different data of one name. Subjects were paired by their names."
    if a.kind == "classification" == b.kind and set(a.classes) != set(b.classes):
        yield f"{both} know different classes of {target}, so their scores measure unlike things."
    elif a.kind == "regression" == b.kind and a.cutoff != b.cutoff:
        yield f"{both} cut {target} at different scores, so their errors measure unlike things."
    elif any(b.per_subject.get(s, own).windows != own.windows for s, own in a.per_subject.items()):
        yield f"{both} were tested on different windows of {target}."
