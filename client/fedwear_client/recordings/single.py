"""Recordings prepared one at a time for a model that needs all of its sensors."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from fedwear_client.recordings.assembly import Assembler
from fedwear_client.recordings.columns import ACCELERATION
from fedwear_client.recordings.grouping import Recording
from fedwear_client.recordings.prepared import Prepared, Spans
from fedwear_client.recordings.reading import ZERO_ROWS
from fedwear_client.recordings.subjects import find_cohort, find_owner
from fedwear_common.errors import InputError
from fedwear_common.signals.reading_options import NO_OPTIONS, ReadingOptions
from fedwear_common.signals.sensors import SENSORS, Preparation, channel_count
from fedwear_common.storage import cache_folder


def prepare_recording(
    path: Path, preparation: Preparation, options: ReadingOptions = NO_OPTIONS
) -> Prepared:
    """Prepares a file, or an export folder or zip. No label is read, and no copy is kept."""
    assembler = Assembler(find_owner(path, options), preparation.replace(targets=()))
    if (count := len(assembler.recordings)) != 1:
        raise InputError(f"{path}: it holds {count} recordings. Name one file or export folder.")
    return _prepare(path, assembler, assembler.recordings[0], preparation)


def each_recording(
    path: Path,
    preparation: Preparation,
    options: ReadingOptions = NO_OPTIONS,
    *,
    labelled: bool = False,
) -> Iterator[tuple[str, str, Prepared]]:
    """Yields the subject's name, the recording's name and the signal of each recording in turn.

    Args:
        path: A file, an export folder, or a folder or zip of people.
        labelled: Whether to read the labels of `preparation.targets`.
    """
    preparation = preparation if labelled else preparation.replace(targets=())
    for subject in find_cohort(path, options).subjects.values():
        assembler = Assembler(subject, preparation)
        for recording in assembler.recordings:
            place = recording.files[0] if len(recording.files) == 1 else path / recording.name
            yield subject.name, recording.name, _prepare(place, assembler, recording, preparation)


def _prepare(
    place: object, assembler: Assembler, recording: Recording, preparation: Preparation
) -> Prepared:
    with TemporaryFile(dir=cache_folder()) as file:
        index = assembler.write([recording], file)
        facts, prepared = index.facts, index.attach(file, channel_count(preparation.sensors))
        found = {sensor for own in facts.recordings for sensor in own.sensors}
        slept = ZERO_ROWS in facts.dropped or any(ZERO_ROWS in r.dropped for r in facts.recordings)
        if slept and ACCELERATION not in found:  # That is a gap, and no fault.
            nothing = Spans(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))
            note = "it holds nothing but zeros, from idle sleep."
            return replace(
                prepared,
                signal=prepared.signal[:0],
                stretches=nothing,
                timeline=None,
                notes=(note,),
            )
        if missing := [sensor for sensor in preparation.sensors if sensor not in found]:
            columns = ", ".join(name for sensor in missing for name in SENSORS[sensor].channels)
            raise InputError(
                f"{place}: it has no samples of {' or '.join(missing)}, which the model needs. "
                f"Give a recording with {columns}, or use a model trained without."
            )
        return prepared
