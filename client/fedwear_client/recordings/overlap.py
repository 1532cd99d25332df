"""Keeps a person's dated recordings from counting the same time twice."""

from dataclasses import dataclass, replace
from math import ceil, floor

import numpy as np

from fedwear_client.recordings.alignment import Alignment
from fedwear_client.recordings.clock import SECOND
from fedwear_client.recordings.file_names import words
from fedwear_client.recordings.grouping import Recording
from fedwear_client.recordings.people import how_to_choose
from fedwear_client.recordings.stream import Values
from fedwear_common.arrays import Floats
from fedwear_common.errors import InputError
from fedwear_common.signals.sensors import SensorName

# One device's next file may start this long before its last one ends.
_HANDOVER = 10 * SECOND
_PROBES = 512


@dataclass(frozen=True)
class Recorded:
    """When an earlier recording ran, with a few of its samples by which to know a copy of it."""

    recording: Recording
    spans: Floats
    probes: dict[SensorName, tuple[Floats, Values]]


def keep_new_time(
    recording: Recording, alignment: Alignment, earlier: list[Recorded], *, sealed: bool
) -> InputError | None:
    """Takes out of `alignment` the time that `earlier` recordings cover, and joins them.

    Unlabelled recordings may repeat labelled ones, unless they are `sealed` into segments.

    Returns:
        The fault, if that time came from another device. Only this depends on a recorded value.
    """
    origin, row, kept = alignment.origin, SECOND / alignment.rate, alignment.stretches
    whole = left = sum(stretch.stop - stretch.first for stretch in kept)
    fault = None
    for other in earlier:
        if not sealed and other.recording.labelled != recording.labelled:
            continue
        near = (other.spans[:, 0] < alignment.end + row) & (origin < other.spans[:, 1])
        for start, end in other.spans[near]:
            low, high = floor((start - origin) / row + 1e-3), ceil((end - origin) / row - 1e-3)
            before = [replace(s, stop=min(s.stop, low)) for s in kept if s.first < low]
            kept = before + [replace(s, first=max(s.first, high)) for s in kept if s.stop > high]
        shared = (left - (left := sum(s.stop - s.first for s in kept))) * row if near.any() else 0
        shorter = min(whole * row, float(np.diff(other.spans).sum()))
        if shared > min(_HANDOVER, shorter / 2) and other.recording.labelled == recording.labelled:
            fault = fault or _fault(recording, alignment, other, shared / SECOND)
    alignment.stretches = kept
    spans = origin + row * np.array([(s.first, s.stop) for s in kept]).reshape(-1, 2)
    probes = {}
    for sensor, terms in alignment.terms.items():
        times, values = terms[0].stream.excerpt
        every = -(-len(times) // _PROBES)
        probes[sensor] = times[::every].copy(), values[::every].copy()
    earlier.append(Recorded(recording, spans, probes))
    alignment.repeated = (whole - left) / alignment.rate
    return fault


def _fault(
    recording: Recording, alignment: Alignment, other: Recorded, seconds: float
) -> InputError | None:
    file, name = recording.sensor_files[0], other.recording.name
    said = f"{file}: it covers the same {seconds:,.0f} s as {name!r}"
    if not (shared := [sensor for sensor in alignment.terms if sensor in other.probes]):
        return InputError(
            f"{said}, with other sensors. To read them as one recording, put them in a folder of "
            "their own and name each file for its sensor, as in acc.csv and gyro.csv."
        )
    stream, alike = alignment.terms[shared[0]][0].stream, []
    for time, value in zip(*other.probes[shared[0]], strict=True):
        if len(own := stream.between(time - stream.step, time + stream.step)[1]):
            alike.append(np.abs(own - value).max(axis=1).min() <= 1e-3 * np.abs(value).max())
    if alike and np.mean(alike) > 0.9:
        return None
    apart = [word for word in words(recording.name) if word not in words(name)]
    return InputError(
        f"{said}, with other values, so they are two devices. "
        + how_to_choose(max(apart, key=len, default=recording.name))
    )
