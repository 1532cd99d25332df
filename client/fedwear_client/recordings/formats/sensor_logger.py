"""The Sensor Logger app: a file for each sensor, one for a watch, or all in one.

Units and signs follow UNITS.md and CROSSPLATFORM.md in github.com/tszheichoi/awesome-sensor-logger.
"""

import re
from dataclasses import replace

from fedwear_client.recordings.columns import RADIANS
from fedwear_client.recordings.files import File
from fedwear_client.recordings.sheet import named_sheet
from fedwear_client.recordings.source import Candidate, Format, SensorFile
from fedwear_client.recordings.table import open_table
from fedwear_common.signals.sensors import SENSORS
from fedwear_common.signals.units import plain

_WATCH = re.compile(r"wristmotion|watch(accelerometer|totalacceleration|gravity|gyroscope)")
_UNITS = {
    "gyro": RADIANS,
    "mag": SENSORS["mag"].unit_named("microtesla"),
    "baro": SENSORS["baro"].unit_named("hPa"),
}


def is_watch_file(file: File) -> bool:
    return _WATCH.fullmatch(plain(file.stem)) is not None


def _open(candidate: Candidate) -> SensorFile | None:
    names = set(map(plain, candidate.table.names))
    if "secondselapsed" not in names or not ("time" in names or "x" in names):
        return None
    sheet = named_sheet(candidate).assuming(_UNITS)
    files = {plain(file.stem).removeprefix("watch"): file for file in candidate.siblings}
    # Its "Accelerometer" leaves gravity out, and only Android writes a "TotalAcceleration".
    total = "totalacceleration" in files or "totalaccelerationx" in names
    stem = plain(candidate.file.stem).removeprefix("watch")
    linear = stem == "accelerometer" if "x" in names else "gravityx" in names and not total
    if linear or stem == "wristmotion":
        feeds = {"linear" if name == "acc" else name: feed for name, feed in sheet.feeds.items()}
        sheet = replace(sheet, feeds=feeds)
    android = True if total else False if "rotationratex" in names else None
    if "metadata" in files:
        table = open_table(files["metadata"], lambda name: plain(name) == "platform")
        pairs = zip(table.names, table.head[0] if table.head else (), strict=False)
        facts = {plain(name): value for name, value in pairs}
        if "platform" in facts:
            android = plain(facts["platform"]) == "android"
            android |= plain(facts.get("standardisation", "")) == "true"
        sheet.timebase.zone = facts.get("recordingtimezone")
    return sheet.source("Sensor Logger", candidate.options, android)


CSV = Format(_open)
