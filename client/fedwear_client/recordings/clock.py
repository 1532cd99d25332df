"""From a time column to whole microseconds, which float64 holds exactly."""

from dataclasses import dataclass

import numpy as np

from fedwear_client.recordings.cells import Cells
from fedwear_common.arrays import Floats
from fedwear_common.signals.units import (
    MICROSECONDS,
    MILLISECONDS,
    NANOSECONDS,
    SECONDS,
    PhysicalUnit,
)

SECOND = 1e6
DAY = 86_400 * SECOND
# The longest silence that interpolation bridges, unless the sensor's steps are longer still.
GAP_SECONDS, GAP_STEPS = 0.5, 4
# Both count days of local time.
_SPREADSHEET_DAYS = PhysicalUnit("spreadsheet days", DAY, -25_569 * DAY)
_MATLAB_DAYS = PhysicalUnit("MATLAB days", DAY, -719_529 * DAY)


@dataclass
class Clock:
    """Reads the blocks of one time column in order.

    `unit` is that of a numeric column. If it is not stated, the first block settles it.
    """

    numeric: bool
    unit: PhysicalUnit | None = None
    wraps_daily: bool = False
    day_first: bool | None = None
    _last: float | None = None

    @property
    def counts_days(self) -> bool:
        return self.unit in (_SPREADSHEET_DAYS, _MATLAB_DAYS)

    def read(self, cells: Cells) -> Floats:
        """NaN where a row has no time."""
        if self.numeric:
            numbers = cells.numbers()
            self.unit = self.unit or _infer_unit(cells, numbers)
            return _in_microseconds(numbers, self.unit or SECONDS)
        times = cells.instants(self.day_first)
        if self.wraps_daily and (known := np.isfinite(times)).any():
            times = times.copy()
            before = times[known][0] if self._last is None else self._last
            times[known] = np.unwrap(np.r_[before, times[known]], period=DAY)[1:]
            self._last = times[known][-1]
        return times


def _in_microseconds(numbers: Floats, unit: PhysicalUnit) -> Floats:
    with np.errstate(over="ignore"):
        times = np.rint(numbers * unit.scale + unit.shift)
    times[np.abs(times) > 2.0**53] = np.nan
    return times


def calendar_unit(number: float) -> PhysicalUnit | None:
    """The unit in which a number is a Unix time between 2000 and 2100."""
    units = (SECONDS, MILLISECONDS, MICROSECONDS, NANOSECONDS)
    return next((u for u in units if 9.46e8 < number * u.scale / SECOND < 4.1e9), None)


def spreadsheet_unit(number: float) -> PhysicalUnit | None:
    """The unit of a number that, to a spreadsheet or MATLAB, is a day between 2000 and 2100."""
    units = (_SPREADSHEET_DAYS, _MATLAB_DAYS)
    return next((u for u in units if is_date(number * u.scale + u.shift)), None)


def is_date(microseconds: float) -> bool:
    return calendar_unit(microseconds) is MICROSECONDS


def typical_step(times: Floats) -> float:
    """Returns the mean step between distinct times, gaps aside; NaN if there is none.

    The median alone would misjudge phones, which deliver samples in bursts.
    """
    steps = np.diff(np.unique(times))
    if not len(steps):
        return np.nan
    if steps.max() <= 2 * steps.min():
        return float(steps.mean())
    usual = max(25 * np.median(steps), 2 * np.quantile(steps, 0.9, method="lower"))
    return float(steps[steps <= usual].mean())


def _infer_unit(cells: Cells, numbers: Floats) -> PhysicalUnit | None:
    known = numbers[np.abs(numbers) < 1e20][:1000]
    if not len(known):
        return None
    middle, step = float(np.median(known)), typical_step(known)
    # A phone's time since boot can look like a date, but then its samples lie hours apart.
    if (unit := calendar_unit(middle)) and not step * unit.scale > 600 * SECOND:
        return unit
    if (unit := spreadsheet_unit(middle)) and step < 2e-5:
        return unit
    if step == 1:
        cells.refuse(
            0,
            "starts a column that counts in ones, which may be samples, seconds or milliseconds. "
            "Give real times and name their unit in the header, as in 'time (ms)'",
        )
    # Rows that share a time, or come in bursts, are samples all the same.
    step = min(step, float(np.ptp(known)) / max(len(known) - 1, 1) * 2)
    # Wearables sample between 1 Hz and 1 kHz, and the units lie a thousandfold apart.
    ladder = ((1e6, NANOSECONDS), (1e3, MICROSECONDS), (1, MILLISECONDS))
    return next((unit for least, unit in ladder if step > least), SECONDS)
