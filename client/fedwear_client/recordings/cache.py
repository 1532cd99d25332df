"""Prepared signals on disk, so that a subject's files are parsed once and then memory-mapped.

An entry is one file: the signal, then the index, then the index's size and the key. It is renamed
into place whole, so processes need no lock, and a reader keeps the version that it opened.
"""

import hashlib
import os
import struct
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO

from fedwear_client.recordings.alignment import RATE_TOLERANCE
from fedwear_client.recordings.assembly import assemble
from fedwear_client.recordings.facts import Facts
from fedwear_client.recordings.index import SignalIndex
from fedwear_client.recordings.prepared import Prepared
from fedwear_client.recordings.subjects import Subject
from fedwear_client.recordings.targets import resolve_targets
from fedwear_common.signals.sensors import Preparation, channel_count
from fedwear_common.storage import cache_folder

# Raise this whenever the same files would be prepared or stored differently.
FORMAT = 8
_TRAILER = struct.Struct("<Q32s")


def prepare_subject(subject: Subject, preparation: Preparation) -> tuple[Prepared, Facts]:
    files = (*subject.files, *subject.unlabelled, *subject.label_tables)
    key = _digest(
        FORMAT,
        sorted(subject.names),
        subject.options.pack(),
        [(file.identity(), file.person) for file in files],
    )
    folder = cache_folder() / "prepared"
    folder.mkdir(mode=0o700, exist_ok=True)
    # The name leaves the key out, so that a changed file replaces its stale entry. It leaves out
    # what changes no sample too, so that a survey's entry serves the study that follows.
    signal = preparation.replace(targets=None, lowest_rates=(), private=False).pack()
    path = folder / _digest(subject.location, subject.name, signal).hex()
    channels = channel_count(preparation.sensors)
    try:
        with path.open("rb") as entry:
            index = _narrowed(_read_index(entry, key, channels), subject, preparation)
            sound = preparation.forgiving or not index.facts.problems
            if sound and _fast_enough(index.facts, preparation):
                return index.attach(entry, channels), index.facts
    except (OSError, ValueError, struct.error):
        pass
    with NamedTemporaryFile(dir=folder, suffix=".part", delete=False) as draft:
        try:
            index = assemble(subject, preparation, draft)
            packed = index.pack()
            draft.write(packed + _TRAILER.pack(len(packed), key))
            draft.flush()
            os.fsync(draft.fileno())
            Path(draft.name).replace(path)
        finally:
            Path(draft.name).unlink(missing_ok=True)
        return _narrowed(index, subject, preparation).attach(draft, channels), index.facts


def _fast_enough(facts: Facts, preparation: Preparation) -> bool:
    """If not, reading the files again gives the message that names the slow one."""
    found = (item for recording in facts.recordings for item in recording.sensors.items())
    return all(own.rate >= RATE_TOLERANCE * preparation.lowest_rate(name) for name, own in found)


def _narrowed(index: SignalIndex, subject: Subject, preparation: Preparation) -> SignalIndex:
    """Keeps the labels that are wanted. Raises ValueError if some were not read in that way."""
    labels = {}
    for name, kind in resolve_targets(preparation.targets, subject.label_tables).items():
        if (stored := index.labels.get(name)) is None:
            raise ValueError("without this target")
        if kind not in (
            stored.stated,
            "regression" if stored.classes is None else "classification",
        ):
            raise ValueError("read as another kind")
        if stored.spans or preparation.targets is not None:
            labels[name] = stored
    return index.replace(labels=labels)


def _read_index(entry: IO[bytes], key: bytes, channels: int) -> SignalIndex:
    end = entry.seek(-_TRAILER.size, os.SEEK_END)
    size, stored = _TRAILER.unpack(entry.read())
    if stored != key:
        raise ValueError("stale")
    entry.seek(end - size)
    index = SignalIndex.unpack(entry.read(size))
    if 4 * channels * index.rows != end - size:
        raise ValueError("damaged")
    return index


def _digest(*parts: object) -> bytes:
    return hashlib.sha256(ascii(parts).encode()).digest()
