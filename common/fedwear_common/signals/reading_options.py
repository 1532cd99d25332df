"""What the holder of some recordings may say about them, where the files do not."""

from typing import Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator, BeforeValidator, Field

from fedwear_common.record import Record
from fedwear_common.signals.sensors import SENSORS
from fedwear_common.signals.units import TIME_UNITS, PhysicalUnit, parse_unit

_UNITS = {name: sensor.units for name, sensor in SENSORS.items()} | {"time": TIME_UNITS}


def _known_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(
            f"{name[:40]!r} is no time zone. Name one such as Europe/London or UTC"
        ) from None
    return name


def _as_table(value: object) -> object:
    """Units may be typed as `acc=m/s2,gyro=deg/s`."""
    if not isinstance(value, str):
        return value
    pairs = (item.replace(":", "=").partition("=") for item in value.split(",") if item.strip())
    return {name.strip().lower(): unit.strip() for name, _, unit in pairs}


def _known_units(units: dict[str, str]) -> dict[str, str]:
    for name, text in units.items():
        if name not in _UNITS:
            raise ValueError(
                f"{name[:40]!r} is none of {', '.join(_UNITS)}. Write units as in acc=m/s2"
            )
        if parse_unit(text, _UNITS[name]) is None:
            choices = [unit.name for unit in _UNITS[name]]
            raise ValueError(
                f"{text[:40]!r} is no unit of {name}. Choose among {', '.join(choices)}, "
                f"or give the size of one count, as in '1/2048 {choices[0]}'"
            )
    return units


TimeZone = Annotated[str, AfterValidator(_known_zone)]
StatedUnits = Annotated[dict[str, str], BeforeValidator(_as_table), AfterValidator(_known_units)]
DeviceName = Annotated[str, Field(min_length=1, max_length=200)]


class ReadingOptions(Record):
    """They describe one holder's files, so they are no part of a model or an instruction.

    Attributes:
        timezone: The zone of local times that state none, and of the clock in summaries.
        units: By sensor or "time", the unit of values whose file states none that is known.
        device: Which device to read: a word in its files' or folders' names, or in a column.
        formats: The format plug-ins that may be loaded. None allows all that are installed.
    """

    timezone: TimeZone | None = None
    units: StatedUnits = Field(default_factory=dict)
    device: DeviceName | None = None
    formats: tuple[str, ...] | None = None

    def __hash__(self) -> int:
        return hash(self.pack())

    def unit(self, name: str) -> PhysicalUnit | None:
        """Returns the stated unit of a sensor, or of "time"."""
        return parse_unit(self.units[name], _UNITS[name]) if name in self.units else None


NO_OPTIONS = ReadingOptions()
