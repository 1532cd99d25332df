"""Empatica E4: no header, but the start in UTC in row 1 and the rate in row 2, once a column."""

from fedwear_client.recordings.cells import is_number
from fedwear_client.recordings.clock import SECOND, Clock
from fedwear_client.recordings.columns import VECTORS
from fedwear_client.recordings.file_names import sensor_word
from fedwear_client.recordings.sheet import Feed, Sheet
from fedwear_client.recordings.source import Candidate, Format, SensorFile
from fedwear_client.recordings.table import DelimitedText, head_cells
from fedwear_client.recordings.zones import Timebase
from fedwear_common.signals.sensors import SENSORS


def _open(candidate: Candidate) -> SensorFile | None:
    table = candidate.table
    if not isinstance(table, DelimitedText) or table.names or len(table.head) < 2:
        return None
    starts, rates = ([cell for cell in row if cell] for row in table.head[:2])
    if len(starts) != len(rates) or not all(map(is_number, rates)):
        return None
    name = "acc" if len(starts) == 3 else sensor_word(table.file.stem)[0]
    if name not in SENSORS or len(starts) != (3 if name in VECTORS else 1):
        return None
    start = float(Clock(is_number(starts[0])).read(head_cells(table, 0, rows=1))[0])
    rate, *others = {float(cell.replace(",", ".")) for cell in rates}
    if others or not (start > 1e8 * SECOND and 0 < rate < 1e4):
        return None
    unit = SENSORS[name].unit_named("1/64 g" if name == "acc" else SENSORS[name].unit)
    feeds = {name: Feed(tuple(range(len(starts))), unit)}
    sheet = Sheet(table.without_first(2), feeds, rate=rate, timebase=Timebase(starts=[(0, start)]))
    return sheet.source("Empatica E4", candidate.options)


CSV = Format(_open)
