"""Logs of iOS's Core Motion, such as SensorLog's. One without times is taken to run at 50 Hz."""

from dataclasses import replace

from fedwear_client.recordings.clock import SECOND, Clock
from fedwear_client.recordings.columns import RADIANS
from fedwear_client.recordings.sheet import named_sheet
from fedwear_client.recordings.source import Candidate, Format, SensorFile
from fedwear_common.signals.units import PhysicalUnit, plain

_USUAL_RATE = 50.0
_MARKS = ("useraccelerationx", "rotationratex", "accelerometeraccelerationx")


def _open(candidate: Candidate) -> SensorFile | None:
    names, head = [plain(name) for name in candidate.table.names], candidate.table.head
    spelled = any(mark in name for mark in _MARKS for name in names)
    unnamed = (i for i, name in enumerate(names) if not name)
    counter = next((i for i in unnamed if all(any(row[i : i + 1]) for row in head[:5])), None)
    if not (spelled or (counter is not None and {"x", "y", "z"} <= set(names))):
        return None
    sheet = named_sheet(candidate)
    if spelled:
        # SensorLog writes iOS's own guess at what the wearer does, with a confidence beside it.
        guess = "activitytxt" in names or any("activityconfidence" in name for name in names)
        guesses = [i for i, name in enumerate(names) if guess and name.startswith("activity")]
        sheet = replace(sheet.assuming({"gyro": RADIANS}), unlabelled=guesses)
    elif sheet.time is not None:
        return None
    if sheet.time is None:
        sheet = replace(sheet, rate=(rate := sheet.rate or _USUAL_RATE))
        if counter is not None:
            unit = PhysicalUnit(f"rows at {rate:g} Hz", SECOND / rate)
            sheet = replace(sheet, time=counter, clock=Clock(numeric=True, unit=unit))
    return sheet.source("Core Motion", candidate.options, android=False)


CSV = Format(_open)
