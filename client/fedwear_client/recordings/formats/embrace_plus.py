"""Empatica's EmbracePlus: an `.avro` file with each sensor's start in UTC, its rate and its values.

Motion is scaled as Empatica's conversion script does, which changed with schema 6.5.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fedwear_client.recordings.clock import SECOND
from fedwear_client.recordings.columns import DEGREES, G
from fedwear_client.recordings.files import File
from fedwear_client.recordings.source import Candidate, Format, SampleBlock, SensorFile
from fedwear_client.recordings.zones import Timebase
from fedwear_common.errors import InputError
from fedwear_common.signals.sensors import SENSORS
from fedwear_common.stored import MIB, cause

MAX_BYTES = 64 * MIB  # A device writes a few megabytes each half hour.
_CELSIUS = SENSORS["temp"].unit_named("Celsius")
_STREAMS = {
    "accelerometer": ("acc", G),
    "gyroscope": ("gyro", DEGREES),
    "bvp": ("ppg", None),
    "eda": ("eda", SENSORS["eda"].unit_named("microsiemens")),
    "temperature": ("temp", _CELSIUS),
}


def _open(candidate: Candidate) -> SensorFile | None:
    import fastavro

    file, timebase = candidate.file, Timebase()
    if file.size > MAX_BYTES:
        raise InputError(f"{file}: it is over {MAX_BYTES // MIB} MiB. Give the device's own files.")
    blocks: list[SampleBlock] = []
    with file.open() as handle:
        try:
            session: Any
            for session in fastavro.reader(handle):
                if "rawData" not in session:
                    return None
                blocks += _samples(session)
                if isinstance(offset := session.get("timezone"), int) and abs(offset) <= 14 * 3600:
                    timebase.offsets = [(0, offset * SECOND)]
        except Exception as error:  # fastavro raises whatever the damage leads to.
            raise _damaged(file, error) from None
    held = {name for block in blocks for name in block.values}
    units = {name: unit for name, unit in _STREAMS.values() if name in held}
    return SensorFile(file, "EmbracePlus", units, lambda query: iter(blocks), timebase)


def _samples(session: Mapping[str, Any]) -> Iterator[SampleBlock]:
    version = session.get("schemaVersion") or {}
    factored = (version.get("major", 0), version.get("minor", 0)) >= (6, 5)
    for key, (name, _) in _STREAMS.items():
        stream = session["rawData"].get(key) or {}
        channels = [stream.get(axis) for axis in ("xyz" if "x" in stream else ["values"])]
        if not channels[0] or not stream["samplingFrequency"] > 0:
            continue
        values = np.array(channels, np.float32).T
        if (scale := stream.get("imuParams")) and factored:
            values *= scale["conversionFactor"]
        elif scale:
            physical = scale["physicalMax"] - scale["physicalMin"]
            values *= physical / (scale["digitalMax"] - scale["digitalMin"])
        ticks = np.rint(np.arange(len(values)) * (SECOND / stream["samplingFrequency"]))
        yield SampleBlock(stream["timestampStart"] + ticks, {name: values})


def _damaged(file: File, error: Exception) -> InputError:
    return InputError(f"{file}: it is no valid EmbracePlus file ({cause(error)}). Copy it again.")


AVRO = Format(_open, (".avro",))
