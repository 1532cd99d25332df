"""The recordings in whatever a user names: a path, a built-in data set or a data frame."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np
from pydantic import ValidationError

from fedwear_client.recordings.people import match_key
from fedwear_client.recordings.prepared import Prepared
from fedwear_client.recordings.single import each_recording
from fedwear_client.recordings.subjects import find_cohort
from fedwear_client.recordings.survey import lowest_rates
from fedwear_common.errors import InputError
from fedwear_common.signals.reading_options import NO_OPTIONS, ReadingOptions
from fedwear_common.signals.sensors import Preparation, SensorName
from fedwear_common.storage import cache_folder
from fedwear_common.stored import cause

if TYPE_CHECKING:
    import pandas as pd

    from fedwear_simulation.datasets.dataset import Dataset

Data: TypeAlias = "str | os.PathLike[str] | pd.DataFrame"
Units: TypeAlias = str | Mapping[str, str] | None
NAMING = "subject", "recording"
_FRAME, _FRAME_FILE = "the data frame", "frame"
T = TypeVar("T")


@dataclass(frozen=True)
class NamedRecording:
    """One prepared recording. It is `listed` if it is one entry of a folder or a data set."""

    subject: str
    name: str
    prepared: Prepared
    listed: bool


def reading_options(timezone: str | None, units: Units, device: str | None) -> ReadingOptions:
    try:
        return ReadingOptions.model_validate(
            {"timezone": timezone, "units": units or {}, "device": device}
        )
    except ValidationError as error:
        raise InputError(f"--{cause(error).replace('Value error, ', '')}.") from None


@dataclass(frozen=True)
class Source:
    data: Data
    options: ReadingOptions = NO_OPTIONS

    def __str__(self) -> str:
        return str(self.data) if isinstance(self.data, str | os.PathLike) else _FRAME

    def recordings(
        self, preparation: Preparation, *, labelled: bool = False
    ) -> Iterator[NamedRecording]:
        """Prepares each recording in turn, subject by subject, and prints its notes on stderr."""
        for found in self._recordings(preparation, labelled):
            for note in found.prepared.notes:
                print(f"{self.place(found)}: {note}", file=sys.stderr)
            yield found

    def place(self, recording: NamedRecording) -> str:
        """Names a recording in a message."""
        return f"{self} ({recording.subject}, {recording.name})" if recording.listed else str(self)

    def rates(self) -> dict[SensorName, float]:
        """Returns the sensors that the recordings have, with the lowest rate of each."""
        if dataset := self._built_in():
            return dataset.layout(dataset.subjects).rates
        rates: dict[SensorName, float] = {}
        for _, found in self._each_path(lambda path: iter([self._rates_at(path)])):
            rates |= {name: min(rate, rates.get(name, rate)) for name, rate in found.items()}
        return rates

    def _rates_at(self, path: Path) -> dict[SensorName, float]:
        return lowest_rates(*find_cohort(path, self.options).subjects.values())

    def _recordings(self, preparation: Preparation, labelled: bool) -> Iterator[NamedRecording]:
        if dataset := self._built_in():
            for subject in dataset.subjects:
                for name, prepared in _split(dataset.load(subject, preparation)):
                    yield NamedRecording(subject, name, prepared, listed=True)
            return
        given = Path(self.data).expanduser() if isinstance(self.data, str | os.PathLike) else None
        own_name = match_key(given.resolve().name if given else _FRAME_FILE)
        for names, (subject, name, prepared) in self._each_path(
            lambda path: each_recording(path, preparation, self.options, labelled=labelled)
        ):
            export = name == "."  # The subject's folder is itself an app's export.
            in_folder = given is not None and given.is_dir() and not export
            listed = bool(names) or in_folder or match_key(subject) != own_name
            subject = names.get("subject", subject)
            name = names.get("recording", subject if export else name)
            yield NamedRecording(subject, name, prepared, listed)

    def _built_in(self) -> "Dataset | None":
        """Returns the data set, unless the data are a user's own recordings."""
        if not isinstance(self.data, str | os.PathLike):
            return None
        path = Path(self.data).expanduser()
        if path.is_file() and path.suffix.lower() != ".zip":
            return None
        from fedwear_simulation.datasets.catalogue import open_dataset
        from fedwear_simulation.datasets.folder import Folder

        dataset = open_dataset(os.fspath(self.data), self.options)
        return None if isinstance(dataset, Folder) else dataset

    def _each_path(self, read: Callable[[Path], Iterator[T]]) -> Iterator[tuple[dict[str, str], T]]:
        """Applies `read` to the path, or to each recording of a frame, with the frame's names."""
        if isinstance(self.data, str | os.PathLike):
            yield from (({}, found) for found in read(Path(self.data).expanduser()))
            return
        for names, frame in _groups(self.data):
            with _as_files([frame]) as folder:
                yield from ((names, found) for found in read(next(folder.iterdir())))

    @contextmanager
    def one_person(self) -> Iterator[Path]:
        """Yields a path that holds all the data, which must be one person's."""
        if isinstance(self.data, str | os.PathLike):
            yield Path(self.data).expanduser()
            return
        groups = list(_groups(self.data))
        if len({names.get("subject") for names, _ in groups}) > 1:
            raise InputError(f"{_FRAME}: it has several subjects. Give the rows of one.")
        with _as_files([frame for _, frame in groups]) as folder:
            yield folder


def _groups(frame: "pd.DataFrame") -> Iterator[tuple[dict[str, str], "pd.DataFrame"]]:
    """Splits a frame by its `subject` and `recording` columns."""
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise InputError(
            f"The data is a {type(frame).__name__}. Give a path or a pandas DataFrame."
        )
    if frame.empty:
        raise InputError(f"{_FRAME}: it is empty. Give it a time column and sensor columns.")
    if frame.index.name is None and frame.index.dtype.kind in "Mmf":
        frame = frame.rename_axis("time")
    if all(name is not None and name not in frame for name in frame.index.names):
        frame = frame.reset_index()
    if not (keys := [name for name in NAMING if name in frame]):
        yield {}, frame
        return
    people = frame.groupby(keys[0], sort=False, dropna=False, observed=True)
    for _, own in people:
        for names, rows in own.groupby(keys, sort=False, dropna=False, observed=True):
            yield dict(zip(keys, map(str, names), strict=True)), rows.drop(columns=keys)


@contextmanager
def _as_files(frames: Sequence["pd.DataFrame"]) -> Iterator[Path]:
    """Yields a private folder of Parquet files, so that frames are read exactly as files are."""
    import pyarrow

    with TemporaryDirectory(dir=cache_folder()) as folder:
        for index, frame in enumerate(frames):
            durations = frame.select_dtypes("timedelta")
            seconds = {f"{name} (s)": durations[name].dt.total_seconds() for name in durations}
            plain = frame.drop(columns=list(durations)).assign(**seconds).rename(columns=str)
            try:
                plain.to_parquet(Path(folder, f"{_FRAME_FILE}{index or ''}.parquet"), index=False)
            except (pyarrow.ArrowException, ValueError) as error:
                raise InputError(
                    f"{_FRAME}: it is no plain table ({cause(error)}). "
                    "Give each column one name and one type."
                ) from None
        try:
            yield Path(folder)
        except InputError as error:
            place = re.escape(folder) + rf"(/{_FRAME_FILE}\d*(\.parquet)?)?"
            raise InputError(re.sub(place, _FRAME, str(error))) from None


def _split(prepared: Prepared) -> Iterator[tuple[str, Prepared]]:
    """Yields the recordings of one subject of a built-in set. They share its signal and labels."""
    timeline = prepared.timeline
    restarts = np.diff(prepared.stretches.value, prepend=-np.inf) <= 0
    recording = timeline.recording if timeline else restarts.cumsum()
    for index in np.unique(recording).tolist():
        own = recording == index
        stretches, times = _select(prepared.stretches, own), timeline and _select(timeline, own)
        name = timeline.names[index] if timeline else str(index + 1)
        yield name, replace(prepared, stretches=stretches, timeline=times)


def _select(record: Any, chosen: np.ndarray) -> Any:
    """Returns a copy of a dataclass with only the `chosen` entries of each of its arrays."""
    values = {field.name: getattr(record, field.name) for field in fields(record)}
    return replace(record, **{k: v[chosen] for k, v in values.items() if isinstance(v, np.ndarray)})
