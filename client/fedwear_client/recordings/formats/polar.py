"""Polar Sensor Logger. The phone's local time dates a file, and the sensor's clock spaces its rows.

The sensor counts nanoseconds since 2000, but few are ever set to the right date.
"""

from dataclasses import replace

import numpy as np

from fedwear_client.recordings.clock import Clock
from fedwear_client.recordings.columns import recognise
from fedwear_client.recordings.file_names import sensor_word
from fedwear_client.recordings.sheet import first_times, named_sheet
from fedwear_client.recordings.source import Candidate, Format, SensorFile
from fedwear_client.recordings.table import head_cells, open_table
from fedwear_common.signals.units import NANOSECONDS, plain


def _open(candidate: Candidate) -> SensorFile | None:
    if "phonetimestamp" not in map(plain, candidate.table.names):
        return None
    renamed = {"phonetimestamp": "time", "timestampms": ""}
    if sensor_word(candidate.file.stem)[0] == "ppg":
        renamed["channel0"] = "ppg"
    table = open_table(candidate.file, recognise, rename=lambda n: renamed.get(plain(n), n))
    sheet, names = named_sheet(candidate, table), [plain(name) for name in table.names]
    if "sensortimestampns" in names and len(phone := first_times(sheet)):
        own = head_cells(table, column := names.index("sensortimestampns")).numbers()
        if own[-1] > own[0] and np.isfinite(phone[0]):
            # A row cannot arrive before it is measured, so the promptest shows the clocks' offset.
            shift = np.nanmin(phone - own * NANOSECONDS.scale).round()
            clock = Clock(numeric=True, unit=replace(NANOSECONDS, shift=shift))
            sheet = replace(sheet, time=column, clock=clock)
    return sheet.source("Polar Sensor Logger", candidate.options)


CSV = Format(_open)
