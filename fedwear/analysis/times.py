"""The dates and times of a recording's rows."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import TYPE_CHECKING, Self
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from fedwear_client.recordings.prepared import Prepared
from fedwear_common.arrays import Floats

if TYPE_CHECKING:
    import pandas as pd

QUARTER_HOUR = 900  # Every zone's offset, and every change of it, falls on one.


@dataclass(frozen=True)
class Times:
    """Instants, and the zone to show them in.

    Attributes:
        unix: Seconds since 1970.
        zone: None for local times in an unknown zone, which `unix` reads as if they were UTC.
    """

    unix: Floats
    zone: tzinfo | None

    @classmethod
    def of(
        cls, prepared: Prepared, stretch: NDArray[np.int64], offset: Floats, zone: str | None
    ) -> Self | None:
        """Returns the times that lie `offset` seconds into each `stretch`, or None without dates.

        Without a `zone`, they are shown at the recording's own first offset from UTC, or in UTC.
        """
        timeline = prepared.timeline
        if timeline is None or not np.isfinite(timeline.unix).any():
            return None
        unix, stated = timeline.unix[stretch] + offset, timeline.utc_offset[0]
        if timeline.wall_clock.any():
            return cls(unix, None)
        if zone:
            return cls(unix, ZoneInfo(zone))
        return cls(unix, UTC if np.isnan(stated) else timezone(timedelta(seconds=stated)))

    def __len__(self) -> int:
        return len(self.unix)

    def __getitem__(self, chosen: slice) -> "Times":
        return Times(self.unix[chosen], self.zone)

    def text(self) -> list[str]:
        """Returns ISO 8601, to the millisecond."""
        quarters, at = np.unique(self.unix // QUARTER_HOUR, return_inverse=True)
        clocks = [local_clock(quarter * QUARTER_HOUR, self.zone) for quarter in quarters]
        offsets = np.array([(clock.utcoffset() or timedelta()).total_seconds() for clock in clocks])
        suffixes = np.array([clock.isoformat()[len("0000-00-00T00:00:00") :] for clock in clocks])
        local = np.rint((self.unix + offsets[at]) * 1000).astype("datetime64[ms]")
        return list(np.strings.add(np.datetime_as_string(local), suffixes[at]).tolist())

    def index(self) -> "pd.DatetimeIndex":
        import pandas as pd

        naive = pd.DatetimeIndex(np.rint(self.unix * 1e6).astype("datetime64[us]"))
        return naive.tz_localize(UTC).tz_convert(self.zone) if self.zone else naive


def local_clock(unix: float, zone: tzinfo | None) -> datetime:
    return datetime.fromtimestamp(unix, zone or UTC).replace(tzinfo=zone)
