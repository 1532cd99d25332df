"""What a file's times mean, and how local times become Unix times."""

from bisect import bisect_right
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from fedwear_client.recordings.clock import SECOND, is_date
from fedwear_common.arrays import Floats
from fedwear_common.signals.units import SECONDS, PhysicalUnit

HOUR = 3600 * SECOND
_EPOCH = datetime(1970, 1, 1)


@dataclass
class Timebase:
    """Times and offsets are in microseconds. Reading a file may add to what its header says.

    Attributes:
        local: Whether its dates are a wall clock's. Else they are Unix times.
        offsets: Each time on the file's clock from which it states another UTC offset, with that
            offset. The first holds for earlier times too.
        zone: The name of the time zone that it states.
        steady: Whether the clock is a device's own, which ignores daylight saving.
        unit: The unit of its time column, if that holds numbers.
        starts: For a file that counts elapsed time from a stated date: each elapsed time at which
            it was started or resumed, with the date of that moment.
    """

    local: bool = False
    offsets: list[tuple[float, float]] = field(default_factory=list)
    zone: str | None = None
    steady: bool = False
    unit: PhysicalUnit | None = None
    starts: list[tuple[float, float]] = field(default_factory=list)

    @classmethod
    def of_device(cls, offset: float | None = None) -> "Timebase":
        """Returns a clock that was set to local time once, at that UTC offset if it is known."""
        return cls(local=True, offsets=[] if offset is None else [(0, offset)], steady=True)

    def dated(self, elapsed: Floats, *, ending: bool = False) -> Floats:
        """Returns the dates of elapsed times. At a pause, one that is `ending` belongs
        before it."""
        since, date = np.array(self.starts).T
        run = (np.searchsorted(since, elapsed, "left" if ending else "right") - 1).clip(min=0)
        return np.asarray(elapsed + (date - since)[run])


class Localiser:
    """Brings one file's times, and the label times that go with it, onto one clock.

    That clock is UTC wherever the file or `timezone` gives the offset of local times.
    """

    def __init__(self, timebase: Timebase, timezone: str | None) -> None:
        self._timebase, self._zone = timebase, ZoneInfo(timezone) if timezone else None
        if not timezone and timebase.zone:
            with suppress(ZoneInfoNotFoundError, ValueError, OSError):
                self._zone = ZoneInfo(timebase.zone)
        self._last, self._offset = np.nan, 0.0

    @property
    def wall_clock(self) -> bool:
        """Whether times stay local, for want of an offset."""
        return self._timebase.local and not (self._timebase.offsets or self._zone)

    @property
    def knows_local_time(self) -> bool:
        """A file that is written in UTC says nothing of where it was recorded."""
        stated = [offset for _, offset in self._timebase.offsets]
        return bool(self._zone or any(stated) or (stated and self._timebase.local))

    def convert(self, times: Floats) -> Floats:
        """Converts the file's blocks of times, in order.

        A clock that runs straight through a change of daylight saving has ignored it, so the
        offset is looked up anew only where the clock jumps.
        """
        timebase = self._timebase
        if not timebase.local or self.wall_clock or not (known := np.isfinite(times)).any():
            return times
        if timebase.offsets:
            return times - timebase.offsets[0][1]
        own = times[known]
        steps = np.diff(own, prepend=self._last)
        jumps = np.flatnonzero(np.isnan(steps) if timebase.steady else ~(abs(steps) < HOUR / 4))
        offsets = [self._offset, *(self._zone_offset(own[i], again=steps[i] < 0) for i in jumps)]
        self._last, self._offset = own[-1], offsets[-1]
        converted = times.copy()
        converted[known] -= np.repeat(offsets, np.diff(np.r_[0, jumps, len(own)]))
        return converted

    def from_local(self, time: float) -> float:
        """Converts a time that someone read off a clock on the wall."""
        if self._zone:
            return time - self._zone_offset(time)
        return time - (self.offset_at(time - (self.offset_at(time) or 0)) or 0)

    def from_own(self, number: float, unit: PhysicalUnit, *, ending: bool) -> float:
        """Converts a number that is written as the file's time column is."""
        time = float(np.rint(number * unit.scale + unit.shift))
        if self._timebase.starts and not is_date(time):
            time = float(self._timebase.dated(np.array(time), ending=ending))
        if not self._timebase.local:
            return time
        stated = self._timebase.offsets
        return time - stated[0][1] if stated else self.from_local(time)

    @property
    def unit(self) -> PhysicalUnit:
        return self._timebase.unit or SECONDS

    @property
    def has_numbers(self) -> bool:
        """Whether the file writes its times as numbers."""
        return self._timebase.unit is not None

    def offset_at(self, time: float) -> float | None:
        """By how much local time is ahead of UTC at a Unix time, if that is known."""
        if self._zone and is_date(time):
            offset = datetime.fromtimestamp(time / SECOND, self._zone).utcoffset()
            return (offset or timedelta()).total_seconds() * SECOND
        if not (stated := self._timebase.offsets):
            return None
        return stated[max(bisect_right(stated, (time, np.inf)) - 1, 0)][1]

    def _zone_offset(self, local: float, *, again: bool = False) -> float:
        """`again` picks the second of two moments that a clock set back shows alike."""
        if not is_date(local):
            return 0.0
        moment = (_EPOCH + timedelta(microseconds=local)).replace(
            tzinfo=self._zone, fold=int(again)
        )
        return (moment.utcoffset() or timedelta()).total_seconds() * SECOND
