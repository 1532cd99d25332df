"""Recognises columns by the spellings and units of `SENSORS`, for every format alike."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from fedwear_common.signals.sensors import SENSORS
from fedwear_common.signals.units import PhysicalUnit

# A sensor's name or "time", or else "linear" and "gravity", which add up to acceleration, or "axis"
# for a bare x, y or z, which its file explains.
Quantity = str
Unit = PhysicalUnit

G, SIXTY_FOURTHS = map(SENSORS["acc"].unit_named, ("g", "1/64 g"))
RADIANS, DEGREES = map(SENSORS["gyro"].unit_named, ("rad/s", "deg/s"))
SECONDS = Unit("seconds", 1e6)
MILLISECONDS = Unit("milliseconds", 1e3)
MICROSECONDS = Unit("microseconds", 1.0)
NANOSECONDS = Unit("nanoseconds", 1e-3)

_ACCELERATION = SENSORS["acc"].units
_TIME = {
    SECONDS: "s sec secs seconds",
    MILLISECONDS: "ms msec millis milliseconds",
    MICROSECONDS: "us usec micros microseconds",
    NANOSECONDS: "ns nsec nanos nanoseconds",
    Unit("minutes", 6e7): "min minutes",
}

# Spellings without case, spaces or punctuation. Where a file has several, the earliest wins.
_SPELLINGS: dict[Quantity, tuple[str, Mapping[Unit, str]]] = {
    "time": (
        "timestamp time datetime t ts timestamps unixtime unixtimestamp epoch epochtime utc "
        "timeutc timestamputc timestampunix loggingtime motiontimestampsincereboot "
        "accelerometertimestampsincereboot secondselapsed elapsed elapsedtime timeelapsed "
        "seconds milliseconds millis date",
        _TIME,
    ),
    **{name: (sensor.spellings, sensor.units) for name, sensor in SENSORS.items()},
    "linear": (
        "useracceleration motionuseracceleration useracc useraccel linearacceleration "
        "linearaccelerometer linearacc linearaccel linacc bodyacc",
        _ACCELERATION,
    ),
    "gravity": ("gravity motiongravity grav", _ACCELERATION),
    "axis": ("axis", {**_ACCELERATION, **SENSORS["gyro"].units}),
}
_IMPLIED = {"gf": G, "gforce": G, "secondselapsed": SECONDS, "seconds": SECONDS}
_IMPLIED |= {"milliseconds": MILLISECONDS, "millis": MILLISECONDS}
VECTORS = (*(name for name in SENSORS if SENSORS[name].is_vector), "linear", "gravity", "axis")


@dataclass(frozen=True)
class Column:
    """`rank` orders the spellings of one quantity. `axis` is 0 for a scalar."""

    quantity: Quantity
    rank: int
    axis: int
    unit: Unit | None


def plain(name: str) -> str:
    """A name without case, spaces or punctuation."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\W_]", "", folded.replace("°", "deg").replace("μ", "u"))


def recognise(name: str) -> Column | None:
    return _columns().get(plain(name)) or _columns().get(plain(without_unit(name)))


def without_unit(name: str) -> str:
    return re.sub(r"^([^(\[]*)[(\[].*[)\]]", r"\1", name)


def quantity_of_file(stem: str) -> Quantity | None:
    """What a file holds that is named as exports name theirs: ACC, Gyroscope, Raw Data."""
    name = plain(stem)
    for quantity, (spellings, _) in _SPELLINGS.items():
        measured = quantity not in ("time", "axis")
        if measured and len(name) > 1 and name in spellings.split():
            return quantity
    return None


def is_unit(quantity: Quantity, text: str) -> bool:
    return any(plain(text) in names.split() for names in _SPELLINGS[quantity][1].values())


def time_unit(spelling: str) -> Unit | None:
    return next((unit for unit, names in _TIME.items() if spelling in names.split()), None)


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
                        table.setdefault(name + suffix, Column(quantity, rank, axis, unit))
    return table
