"""Marks by which a later run can tell that it has the same people, whatever it calls them."""

import hashlib
from collections import Counter
from collections.abc import Sequence

import numpy as np

from fedwear_client.recordings.prepared import Prepared
from fedwear_common.learning.spec import Contract
from fedwear_common.signals.sensors import Preparation, channel_count
from fedwear_server.privacy.participants import Marks, mark
from fedwear_simulation.datasets.dataset import Dataset

_STRETCHES, _ROWS = 8, 512  # How much of a subject's signal is hashed.
_TELLING_LENGTHS = 4  # Two people's recordings do not have this many lengths alike by chance.


def recording_marks(
    dataset: Dataset, subjects: Sequence[str], contract: Contract, *, public: bool
) -> Marks:
    """Returns each subject's marks. Public ones depend only on how long the subject recorded."""
    if dataset.synthetic:  # A synthetic subject is generated from their name.
        return {}
    preparation = Preparation(sensors=contract.sensors, rate=contract.rate)
    fingerprint = None if public else dataset.fingerprint(public=False)
    marks: dict[str, list[str]] = {}
    lengths = {}
    for name in subjects:
        prepared = dataset.load(name, preparation)
        lengths[name] = tuple(sorted((prepared.stretches.stop - prepared.stretches.first).tolist()))
        marks[name] = []
        if fingerprint:
            marks[name].append(mark("fingerprint", fingerprint, name))
            marks[name] += _signal_marks(prepared, channel_count(contract.sensors[:1]))
    # Where a protocol fixes the recordings' lengths, they say nothing about who recorded.
    counts = Counter(lengths.values())
    if 2 * len(counts) > len(lengths):
        for name, own in lengths.items():
            if counts[own] == 1:
                telling = len(set(own)) >= _TELLING_LENGTHS
                marks[name].append(mark("lengths", own, "" if telling else name))
    return marks


def _signal_marks(prepared: Prepared, channels: int) -> list[str]:
    """Hashes the start of each of the longest stretches, unless it is flat or missing."""
    first, stop = prepared.stretches.first, prepared.stretches.stop
    longest = np.argsort(first - stop, kind="stable")[:_STRETCHES]
    parts = (prepared.signal[first[i] : stop[i], :channels][:_ROWS] for i in longest)
    return [
        mark("signal", hashlib.sha256(part.tobytes()).hexdigest())
        for part in parts
        if len(np.unique(part[np.isfinite(part)])) > 4 * channels
    ]
