"""Shimmer's Consensys: each name is wrapped in the device's and `_CAL`, above a row of units."""

import re

from fedwear_client.recordings.columns import recognise
from fedwear_client.recordings.file_names import mentions
from fedwear_client.recordings.people import how_to_choose
from fedwear_client.recordings.sheet import named_sheet
from fedwear_client.recordings.source import Candidate, Format, SensorFile
from fedwear_client.recordings.table import open_table
from fedwear_common.errors import InputError

_CLOCK = re.compile(r"(?m)^(.{0,80}?)_?(?:system_)?timestamp(?:_?sync)?(?:_\w*unix)?_cal$")
# Of two accelerometers, the wide-range one is named so that it wins: the other clips at 2 g.
_NAMES = {
    r"(system_)?timestamp(_?sync)?(_\w*unix)?": "timestamp",
    r"accel_(?:wr_)?([xyz])": r"acc_\1",
    r"accel_ln_([xyz])": r"accel_\1",
    r"gyro_([xyz])": r"gyro_\1",
    r"gsr(_skin)?(_conductance)?": "eda",
    r"gsr_skin_resistance": "gsr",
    r"ppg(_a\d+)?": "ppg",
    r"pressure_bmp\d+": "pressure",
}


def _joined(name: str) -> str:
    return "_".join(name.lower().split())


def _open(candidate: Candidate) -> SensorFile | None:
    cells = (*re.split(r'[,;\t|"\r\n]', candidate.table.title), *candidate.table.names)
    header = "\n".join(_joined(cell) for cell in cells if "timestamp" in cell.lower())
    if not (devices := list(dict.fromkeys(_CLOCK.findall(header)))):
        return None
    choice = candidate.options.device or ""
    devices = [device for device in devices if mentions(device, choice)] or devices
    if len(devices) > 1:
        raise InputError(
            f"{candidate.file}: it has the columns of two devices, {devices[0]!r} and "
            f"{devices[1]!r}. {how_to_choose(devices[0])}"
        )

    def rename(name: str) -> str:
        wrapped = re.fullmatch(rf"{re.escape(devices[0])}_?(.*)_cal", _joined(name))
        for pattern, usual in _NAMES.items() if wrapped else ():
            if wrapped and (match := re.fullmatch(pattern, wrapped[1])):
                return match.expand(usual)
        return name

    table = open_table(candidate.file, recognise, rename=rename)
    return named_sheet(candidate, table).source("Shimmer", candidate.options)


CSV = Format(_open)
