"""Any table whose header names a known sensor."""

from fedwear_client.recordings.sheet import named_sheet
from fedwear_client.recordings.source import Candidate, Format, SensorFile


def _open(candidate: Candidate) -> SensorFile | None:
    if not candidate.table.names:
        return None
    return named_sheet(candidate).source("plain", candidate.options)


CSV = Format(_open)
