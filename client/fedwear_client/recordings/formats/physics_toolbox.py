"""Physics Toolbox Sensor Suite. It keeps each platform's sign, which the total's name tells."""

from fedwear_client.recordings.columns import RADIANS, without_unit
from fedwear_client.recordings.sheet import named_sheet
from fedwear_client.recordings.source import Candidate, Format, SensorFile
from fedwear_common.signals.units import plain


def _open(candidate: Candidate) -> SensorFile | None:
    names = {plain(without_unit(name)) for name in candidate.table.names}
    if "gfx" not in names:
        return None
    android = True if "tgf" in names else False if "gftotal" in names else None
    sheet = named_sheet(candidate).assuming({"gyro": RADIANS})
    return sheet.source("Physics Toolbox", candidate.options, android)


CSV = Format(_open)
