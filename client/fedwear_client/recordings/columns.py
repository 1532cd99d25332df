"""Recognises columns by the spellings and units of `SENSORS`, for every format alike."""

import re
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from unicodedata import normalize

from fedwear_common.signals.sensors import SENSORS, SensorName
from fedwear_common.signals.units import (
    MILLISECONDS,
    SECONDS,
    TIME_UNITS,
    PhysicalUnit,
    UnitSpellings,
    parse_unit,
    plain,
)

# A sensor's name or "time", or else "linear" and "gravity", which add up to acceleration, or "axis"
# for a bare x, y or z, which its file explains.
Quantity = str

ACCELERATION, ROTATION = (
    next(name for name, sensor in SENSORS.items() if sensor.features == family)
    for family in ("acceleration", "rotation")
)
G = SENSORS[ACCELERATION].unit_named("g")
RADIANS, DEGREES = map(SENSORS[ROTATION].unit_named, ("rad/s", "deg/s"))
_ACCELERATION = SENSORS[ACCELERATION].units

# Spellings without case, spaces or punctuation. Where a file has several, the earliest wins.
_SPELLINGS: dict[Quantity, tuple[str, UnitSpellings]] = {
    "time": (
        "timestamp time datetime t ts timestamps unixtime unixtimestamp epoch epoc epochtime utc "
        "timeutc timestamputc timestampunix loggingtime motiontimestampsincereboot "
        "accelerometertimestampsincereboot secondselapsed elapsed elapsedtime timeelapsed "
        "phonetimestamp localtime timelocal seconds milliseconds millis date",
        TIME_UNITS,
    ),
    **{name: (sensor.spellings, sensor.units) for name, sensor in SENSORS.items()},
    "linear": (
        "useracceleration motionuseracceleration useracc useraccel linearacceleration "
        "linearaccelerometer linearacc linearaccel linacc bodyacc",
        _ACCELERATION,
    ),
    "gravity": ("gravity motiongravity grav", _ACCELERATION),
    "axis": ("axis", {**_ACCELERATION, **SENSORS[ROTATION].units}),
}
_IMPLIED = {"gf": G, "gforce": G, "secondselapsed": SECONDS, "seconds": SECONDS}
_IMPLIED |= {"milliseconds": MILLISECONDS, "millis": MILLISECONDS}
VECTORS = (*(name for name in SENSORS if SENSORS[name].is_vector), "linear", "gravity", "axis")


@dataclass(frozen=True)
class Column:
    """What a column's name says.

    Attributes:
        rank: Its place among the spellings of its quantity.
        axis: 0, 1 or 2 for x, y or z, and 0 for a single channel.
        stated: Its unit as it is written. `unit` is None if that is not known.
    """

    quantity: Quantity
    rank: int
    axis: int
    unit: PhysicalUnit | None
    stated: str = ""


@lru_cache(maxsize=1024)
def recognise(name: str) -> Column | None:
    bracketed = re.fullmatch(r"([^(\[]*)[(\[](.*)[)\]]\s*", normalize("NFKC", name))
    if bracketed and (column := _columns().get(plain(bracketed[1]))):
        if not (stated := bracketed[2].strip()) or column.unit:
            return column
        return replace(column, unit=unit_of(column.quantity, stated), stated=stated)
    return _columns().get(plain(name)) or _columns().get(plain(without_unit(name)))


def unit_of(quantity: Quantity, text: str) -> PhysicalUnit | None:
    return parse_unit(text, _SPELLINGS[quantity][1]) if text else None


def sensor_of(quantity: Quantity) -> SensorName:
    return quantity if quantity in SENSORS else ACCELERATION


def how_to_state(sensor: SensorName, unit: str | None = None) -> str:
    """Returns the remedy for a unit that cannot be told."""
    own = SENSORS[sensor]
    example = f"'{sensor}={unit or own.unit}'"
    counts = "" if unit else f" For raw counts, give the size of one, as in '1/2048 {own.unit}'."
    return (
        f"State it in the header, as in '{own.channels[0]} ({unit or own.unit})', or with "
        f"--units {example} (in a study, --set data.units={example}).{counts}"
    )


def without_unit(name: str) -> str:
    return re.sub(r"^([^(\[]*)[(\[].*[)\]]", r"\1", normalize("NFKC", name))


def quantity_of_file(stem: str) -> Quantity | None:
    """Returns what a file holds that is named as exports name theirs: ACC, Gyroscope, Raw Data."""
    name = plain(stem)
    for quantity, (spellings, _) in _SPELLINGS.items():
        measured = quantity not in ("time", "axis")
        if measured and len(name) > 1 and name in spellings.split():
            return quantity
    return None


@cache
def _columns() -> dict[str, Column]:
    table: dict[str, Column] = {}
    for quantity, (spellings, units) in _SPELLINGS.items():
        suffixes = {name: unit for unit, names in units.items() for name in names.split()}
        for rank, stem in enumerate(spellings.split()):
            for axis, letter in enumerate("xyz" if quantity in VECTORS else [""]):
                # Read backwards, a one-letter stem would turn "x (g)" into a gyroscope.
                names = [stem + letter, *([letter + stem] if len(stem) > 1 else [])]
                for name in [*names, letter] if quantity == "axis" else names:
                    table[name] = Column(quantity, rank, axis, _IMPLIED.get(stem))
                    for suffix, unit in suffixes.items():
                        table.setdefault(name + suffix, Column(quantity, rank, axis, unit, suffix))
    return table
