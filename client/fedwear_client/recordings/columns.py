"""The one table of column spellings and units that serves every format."""

import math
import re
import unicodedata
from dataclasses import dataclass
from functools import cache
from typing import Literal

from fedwear_common.signals.sensors import SensorName

# "linear" and "gravity" add up to "acc". "axis" is a bare x, y or z, which its file explains.
Quantity = SensorName | Literal["linear", "gravity", "axis", "time", "activity", "fatigue"]


@dataclass(frozen=True)
class Unit:
    """`value * scale + shift` is in the unit of `SENSORS`, or in microseconds."""

    name: str
    scale: float
    shift: float = 0.0


G = Unit("g", 1.0)
METRES = Unit("m/s²", 1 / 9.80665)
MILLI_G = Unit("mg", 1e-3)
SIXTY_FOURTHS = Unit("1/64 g", 1 / 64)
RADIANS = Unit("rad/s", 1.0)
DEGREES = Unit("deg/s", math.pi / 180)
CELSIUS = Unit("Celsius", 1.0)
FAHRENHEIT = Unit("Fahrenheit", 5 / 9, -32 * 5 / 9)
KELVIN = Unit("kelvin", 1.0, -273.15)
MICROSIEMENS = Unit("microsiemens", 1.0)
SECONDS = Unit("seconds", 1e6)
MILLISECONDS = Unit("milliseconds", 1e3)
MICROSECONDS = Unit("microseconds", 1.0)
NANOSECONDS = Unit("nanoseconds", 1e-3)

_ACCELERATION = {G: "g gs", METRES: "ms2 mss mps2 msec2", MILLI_G: "mg millig"}
_ROTATION = {RADIANS: "rads radsec rps", DEGREES: "degs degsec dps degreess degreespersecond"}
_TIME = {
    SECONDS: "s sec secs seconds",
    MILLISECONDS: "ms msec millis milliseconds",
    MICROSECONDS: "us usec micros microseconds",
    NANOSECONDS: "ns nsec nanos nanoseconds",
    Unit("minutes", 6e7): "min minutes",
}
_TEMPERATURE = {CELSIUS: "c degc celsius", FAHRENHEIT: "f degf fahrenheit", KELVIN: "k kelvin"}
_CONDUCTANCE = {
    MICROSIEMENS: "us microsiemens",
    Unit("nanosiemens", 1e-3): "ns",
    Unit("siemens", 1e6): "s siemens",
}

# Spellings without case, spaces or punctuation. Where a file has several, the earliest wins.
_SPELLINGS: dict[Quantity, tuple[str, dict[Unit, str]]] = {
    "time": (
        "timestamp time datetime t ts timestamps unixtime unixtimestamp epoch epochtime utc "
        "timeutc timestamputc timestampunix loggingtime motiontimestampsincereboot "
        "accelerometertimestampsincereboot secondselapsed elapsed elapsedtime timeelapsed "
        "seconds milliseconds millis date",
        _TIME,
    ),
    "acc": (
        "totalacceleration totalacc gf gforce acc accel accelerometer acceleration "
        "accelerometeracceleration rawdata a",
        _ACCELERATION,
    ),
    "linear": (
        "useracceleration motionuseracceleration useracc useraccel linearacceleration "
        "linearaccelerometer linearacc linearaccel linacc bodyacc",
        _ACCELERATION,
    ),
    "gravity": ("gravity motiongravity grav", _ACCELERATION),
    "gyro": (
        "gyro gyroscope gyr rotationrate motionrotationrate gyrorotation angularvelocity w g",
        _ROTATION,
    ),
    "axis": ("axis", _ACCELERATION | _ROTATION),
    "ppg": ("ppg bvp pleth photoplethysmogram bloodvolumepulse ppggreen", {}),
    "eda": ("eda gsr skinconductance electrodermalactivity", _CONDUCTANCE),
    "temp": ("temp skintemp skintemperature temperature", _TEMPERATURE),
    "activity": ("activity activitylabel activityname label labels class activityid", {}),
    "fatigue": ("fatigue fatiguescore fatiguelevel", {}),
}
_IMPLIED = {"gf": G, "gforce": G, "secondselapsed": SECONDS, "seconds": SECONDS}
_IMPLIED |= {"milliseconds": MILLISECONDS, "millis": MILLISECONDS}
VECTORS = ("acc", "linear", "gravity", "gyro", "axis")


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
        measured = quantity not in ("time", "axis", "activity", "fatigue")
        if measured and len(name) > 2 and name in spellings.split():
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
