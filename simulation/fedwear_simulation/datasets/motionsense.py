"""MotionSense (Malekzadeh, Clegg, Cavallaro and Haddadi, IoTDI 2019), parts A and B."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import Self

import numpy as np

from fedwear_client.recordings.cache import prepare_subject
from fedwear_client.recordings.files import File, list_content
from fedwear_client.recordings.prepared import Labels, Prepared, Spans
from fedwear_client.recordings.subjects import Subject
from fedwear_client.recordings.survey import lowest_rates
from fedwear_common.errors import InputError
from fedwear_common.names import natural
from fedwear_common.settings.schema import TargetSettings
from fedwear_common.signals.sensors import Preparation
from fedwear_common.targets.presets import ACTIVITY
from fedwear_simulation.datasets.dataset import Layout, Protocols, wanted_labels
from fedwear_simulation.datasets.download import Download

ARCHIVE = Download(
    url="https://github.com/mmalekzadeh/motion-sense/raw/"
    "261cb0d60611a049ab38127738e42cc510ed50f4/data/A_DeviceMotion_data.zip",
    blob_id="78f9957d9f4d0a4b6457461009e1f2e0453a872d",
    largest_bytes=128 << 20,
)
CLASSES = ("dws", "jog", "sit", "std", "ups", "wlk")
_DISPLAY = ("Downstairs", "Jogging", "Sitting", "Standing", "Upstairs", "Walking")
TEST_SUBJECTS = ("1", "6", "14", "19", "23")  # Those of Tang et al. 2020, arXiv 2011.11542.
NAME, SUBJECTS = "MotionSense", tuple(map(str, range(1, 25)))
PROTOCOLS = Protocols(
    ("acc",),
    {ACTIVITY: TargetSettings(classes=CLASSES, display=_DISPLAY)},
    window_seconds=8.0,
    test_subjects=TEST_SUBJECTS,
    citation="Malekzadeh, Clegg, Cavallaro and Haddadi. Mobile Sensor Data Anonymization. "
    "IoTDI 2019. MIT licence. https://github.com/mmalekzadeh/motion-sense",
)

_TRIAL = re.compile(rf"(?:{'|'.join(CLASSES)})_\d+/sub_([1-9]\d*)\.csv")
_PART_A, _PART_B, _PART_C = "A_DeviceMotion_data", "B_Accelerometer_data", "C_Gyroscope_data"


@dataclass(frozen=True)
class MotionSense:
    """A `Dataset`. Each file's `parts` are its trial, such as `wlk_7`, and its name."""

    location: str
    name: str
    trials: dict[str, tuple[File, ...]]
    synthetic = False

    @classmethod
    def find(cls, path: Path) -> Self | None:
        """Returns None if `path` is laid out otherwise. No content is read."""
        path = path.resolve()
        copies: dict[Path, dict[str, list[File]]] = {}
        others = []
        for file in sorted(list_content(path), key=lambda file: natural("/".join(file.parts))):
            if match := _TRIAL.fullmatch("/".join(file.parts[-2:])):
                copy = copies.setdefault(path.joinpath(*file.parts[:-2]), {})
                copy.setdefault(match[1], []).append(replace(file, parts=file.parts[-2:]))
            elif file.members:
                others.append(file)
        if not copies:
            return None
        # A trial with a damaged name would pass for a missing one. Opening it checks the name.
        for file in others:
            with file.open():
                pass
        folder = _choose(path, list(copies))
        trials = {name: tuple(copies[folder][name]) for name in sorted(copies[folder], key=int)}
        part = " part B" if folder.stem == _PART_B else ""
        return cls(str(path), NAME + part, trials)

    @property
    def subjects(self) -> tuple[str, ...]:
        return tuple(self.trials)

    @property
    def protocols(self) -> Protocols:
        tested = tuple(name for name in TEST_SUBJECTS if name in self.trials)
        return replace(PROTOCOLS, test_subjects=tested or None)

    def fingerprint(self, *, public: bool) -> str:
        """A trial's name is its label, so the public one only counts them."""
        described = [
            (subject, len(files) if public else [(f.parts, f.size, f.checksum()) for f in files])
            for subject, files in self.trials.items()
        ]
        return sha256(ascii((self.name, described)).encode()).hexdigest()

    def layout(self, subjects: Sequence[str]) -> Layout:
        # One phone made every trial, so each subject's first speaks for the rest.
        firsts = (Subject(self.location, s, frozenset(), self._files(s)[:1]) for s in subjects)
        return Layout(lowest_rates(*firsts))

    def load(self, subject: str, preparation: Preparation) -> Prepared:
        # The labels are in folder names. Preparing each activity apart tells whose rows are whose.
        pieces = {}
        for index, activity in enumerate(CLASSES):
            if files := tuple(f for f in self._files(subject) if f.parts[0].startswith(activity)):
                trials = Subject(self.location, f"{subject}/{activity}", frozenset(), files)
                pieces[index] = prepare_subject(trials, preparation.replace(targets=()))[0]
        return _labelled(pieces, preparation)

    def _files(self, subject: str) -> tuple[File, ...]:
        if subject not in self.trials:
            raise InputError(
                f"{self.location}: it has no subject {subject!r}. "
                f"Name one of {', '.join(self.subjects)}."
            )
        return self.trials[subject]


def _choose(path: Path, folders: Sequence[Path]) -> Path:
    """The authors' repository holds three parts, with the same file names, side by side."""
    usable = [folder for folder in folders if folder.stem != _PART_C]
    if not usable:
        raise InputError(
            f"{path}: it is MotionSense part C, which has no acceleration. "
            f"Name {_PART_A}, which has the gyroscope too, or {_PART_B}."
        )
    usable = [folder for folder in usable if folder.stem == _PART_A] or usable
    if len(usable) > 1:
        raise InputError(
            f"{path}: it holds several copies of MotionSense, in {usable[0]} and {usable[1]}. "
            "Name one of them, unpacked."
        )
    return usable[0]


def _labelled(pieces: dict[int, Prepared], preparation: Preparation) -> Prepared:
    """End to end, each labelled throughout with its key."""
    spans = [piece.stretches for piece in pieces.values()]
    counts = [len(own.first) for own in spans]
    offsets = np.cumsum([0, *(len(piece.signal) for piece in pieces.values())])[:-1].repeat(counts)
    first = np.concatenate([own.first for own in spans]) + offsets
    stop = np.concatenate([own.stop for own in spans]) + offsets
    labels = Labels(first, stop, np.array(list(pieces), float).repeat(counts), CLASSES)
    return Prepared(
        signal=np.concatenate([piece.signal for piece in pieces.values()]),
        stretches=Spans(first, stop, np.concatenate([own.value for own in spans])),
        labels=wanted_labels({ACTIVITY: labels}, preparation),
    )
