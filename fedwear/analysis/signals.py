"""Recordings as a data frame, in the form in which a model sees them."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from pydantic import ValidationError

from fedwear.analysis.sources import Data, NamedRecording, Source, Units, reading_options
from fedwear.analysis.tables import Column, Piece, joined, to_frame, window_times
from fedwear_client.recordings.prepared import Labels
from fedwear_client.recordings.windows import Indices, Windows
from fedwear_common.errors import InputError
from fedwear_common.signals.sensors import SENSORS, Preparation
from fedwear_common.stored import cause

if TYPE_CHECKING:
    import pandas as pd

_FASTEST = 1000  # In Hz.


def read(
    data: Data,
    *,
    sensors: str | Sequence[str] | None = None,
    rate: float | None = None,
    timezone: str | None = None,
    units: Units = None,
    device: str | None = None,
) -> "pd.DataFrame":
    """Returns a row for each sample, resampled to one clock and converted to fedwear's units.

    The columns are `time`, each channel, each label found, and for several recordings `subject`
    and `recording`. `time` holds dates if every recording has them, and else the seconds from the
    start of each. Gaps have no rows. `attrs["units"]` gives each channel's unit.

    Args:
        data: A file, a folder or zip of recordings, a built-in data set's name, or a data frame.
        sensors: Such as `"acc,gyro"`. The default is all that are found.
        rate: In Hz. The default is that of the fastest sensor.
        timezone: The zone of local times that state none, and of the `time` column.
        units: Those that the data do not state, such as `{"acc": "m/s2"}`.
        device: Which device to read, where the data hold several.
    """
    source = Source(data, reading_options(timezone, units, device))
    if not (rates := source.rates()):
        raise InputError(f"{source}: it has no sensor's samples. See docs/data.md for the names.")
    names = sensors.replace(" ", "").split(",") if isinstance(sensors, str) else sensors or rates
    if rate is None:
        rate = max(round(max(rates.get(name, 1) for name in names)), 1)
    try:
        preparation = Preparation(sensors=tuple(dict.fromkeys(names)), rate=min(rate, _FASTEST))
    except ValidationError as error:
        raise InputError(f"{cause(error)}.") from None
    recordings = list(source.recordings(preparation, labelled=True))
    frame = to_frame(joined(_pieces(recordings, preparation, timezone)))
    frame.attrs["units"] = {
        c: SENSORS[s].unit for s in preparation.sensors for c in SENSORS[s].channels
    }
    return frame


def _pieces(
    recordings: Sequence[NamedRecording], preparation: Preparation, zone: str | None
) -> Iterator[Piece]:
    channels = [channel for name in preparation.sensors for channel in SENSORS[name].channels]
    samples = [Windows.cut(recording.prepared, 1, 1) for recording in recordings]
    dates = [window_times(own, preparation.rate, zone) for own in samples]
    dated = all(times is not None for times in dates)
    for recording, rows, times in zip(recordings, samples, dates, strict=True):
        prepared = recording.prepared
        table: dict[str, Column] = {
            "time": times if times and dated else rows.seconds(preparation.rate)
        }
        table |= dict(zip(channels, prepared.signal[rows.first].T, strict=True))
        table |= {
            name: _at(own, rows.first) for name, own in prepared.labels.items() if len(own.first)
        }
        yield Piece(recording, None, table, {})


def _at(labels: Labels, rows: Indices) -> Column:
    """Returns the label of each row."""
    span = np.searchsorted(labels.first, rows, "right") - 1
    values = np.where((span >= 0) & (rows < labels.stop[span]), labels.value[span], np.nan)
    if labels.classes is None:
        return values
    return np.take(
        np.array([*labels.classes, ""], object), np.nan_to_num(values, nan=-1).astype(np.int64)
    )
