"""mbientlab's MetaWear: a file for each sensor, with Unix, local and elapsed times side by side."""

import re

from fedwear_client.recordings.sheet import named_sheet
from fedwear_client.recordings.source import Candidate, Format, SensorFile
from fedwear_common.signals.units import plain


def _open(candidate: Candidate) -> SensorFile | None:
    names = [plain(name) for name in candidate.table.names]
    if "elapseds" not in names or not any(re.fullmatch("epoch?ms", name) for name in names):
        return None
    return named_sheet(candidate).source("MetaWear", candidate.options)


CSV = Format(_open)
