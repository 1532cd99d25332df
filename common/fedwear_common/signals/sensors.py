"""The sensors that fedwear knows, and the form in which a study wants them.

To add a sensor, add one row to `SENSORS`. Readers, settings, policies and models all follow it.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import AfterValidator, PositiveFloat, PositiveInt

from fedwear_common.record import Record
from fedwear_common.signals.units import PhysicalUnit, UnitSpellings
from fedwear_common.targets.kinds import Kind


@dataclass(frozen=True)
class Sensor:
    """Everything that fedwear knows of one kind of sensor.

    Spellings are separated by spaces, and have no case or punctuation.

    Attributes:
        measures: What it measures, in lay words.
        channels: The names of its one or three channels.
        centre: A textbook mean. With `spread`, it is the public scale of a private study.
        spread: A textbook standard deviation.
        features: The family of fixed features that describes it.
        spellings: What its columns and files are called. Where a file has several, the first wins.
        units: Each unit's spellings. The first unit is the one that fedwear converts to.
        guesses: For values without a stated unit, the range in which their typical size must lie
            for each unit that may be assumed. With none, values are taken as they are.
        sufficient_rate: The rate in Hz that serves any study, since a higher one shows little more.
        band: The band in Hz that is kept. None keeps all that the study's rate can carry.
        zero_is_missing: Whether devices write zeros when they have no reading.
        physiological: Whether it measures the state of the body, not its movement or surroundings.
    """

    measures: str
    channels: tuple[str, ...]
    centre: float
    spread: float
    features: Literal["acceleration", "rotation", "vector", "pulse", "level"]
    spellings: str
    units: UnitSpellings
    guesses: Mapping[str, tuple[float, float]]
    sufficient_rate: float
    band: tuple[float, float] | None = None
    zero_is_missing: bool = False
    physiological: bool = False

    @property
    def unit(self) -> str:
        return next(iter(self.units)).name

    @property
    def is_vector(self) -> bool:
        return len(self.channels) == 3

    @property
    def is_motion(self) -> bool:
        return self.features in ("acceleration", "rotation")

    def unit_named(self, name: str) -> PhysicalUnit:
        return next(unit for unit in self.units if unit.name == name)


SENSORS: dict[str, Sensor] = {
    # It includes gravity and has Core Motion's sign: a phone lying face up reads z = -1.
    "acc": Sensor(
        measures="acceleration",
        channels=("acc_x", "acc_y", "acc_z"),
        centre=0.0,
        spread=1.0,
        features="acceleration",
        spellings="totalacceleration totalacc gf gforce acc accel accelerometer acceleration "
        "accelerometeracceleration rawdata a",
        units={
            PhysicalUnit("g", 1.0): "g gs gforce",
            PhysicalUnit("m/s²", 1 / 9.80665): "ms2 mss mps2 msec2 meterspersecondsquared",
            PhysicalUnit("mg", 1e-3): "mg millig",
            PhysicalUnit("1/64 g", 1 / 64): "164g",
            PhysicalUnit("cm/s²", 1 / 980.665): "cms2 gal",
            PhysicalUnit("ft/s²", 0.3048 / 9.80665): "fts2",
        },
        guesses={"g": (0.5, 1.9), "m/s²": (5, 18), "1/64 g": (52, 80), "mg": (800, 1250)},
        sufficient_rate=20,
        zero_is_missing=True,
    ),
    "gyro": Sensor(
        measures="rotation",
        channels=("gyro_x", "gyro_y", "gyro_z"),
        centre=0.0,
        spread=2.0,
        features="rotation",
        spellings="gyro gyroscope gyr rotationrate motionrotationrate gyrorotation "
        "angularvelocity w g",
        units={
            PhysicalUnit("rad/s", 1.0): "rads radsec rps radians radianss rads1 radianspersecond",
            PhysicalUnit(
                "deg/s", math.pi / 180
            ): "degs degsec dps degrees degreess degs1 degreespersecond",
            PhysicalUnit("mdeg/s", math.pi / 180e3): "mdps mdegs",
        },
        guesses={"rad/s": (0, 40), "deg/s": (40, 2500)},
        sufficient_rate=20,
    ),
    "ppg": Sensor(
        measures="pulse (PPG)",
        channels=("ppg",),
        centre=0.0,
        spread=50.0,
        features="pulse",
        spellings="ppg bvp pleth photoplethysmogram bloodvolumepulse ppggreen",
        units={PhysicalUnit("arbitrary", 1.0): ""},
        guesses={},
        sufficient_rate=16,
        band=(0.3, 8),
        physiological=True,
    ),
    "eda": Sensor(
        measures="skin conductance (EDA)",
        channels=("eda",),
        centre=2.0,
        spread=3.0,
        features="level",
        spellings="eda gsr skinconductance gsrskinconductance electrodermalactivity",
        units={
            PhysicalUnit("microsiemens", 1.0): "us microsiemens micros umho",
            PhysicalUnit("nanosiemens", 1e-3): "ns nanosiemens",
            PhysicalUnit("millisiemens", 1e3): "ms millisiemens",
            PhysicalUnit("siemens", 1e6): "s siemens",
            PhysicalUnit("ohms", 1e6, power=-1): "ohm ohms ω",
            PhysicalUnit("kilohms", 1e3, power=-1): "kohm kohms kω kilohms kiloohms",
        },
        guesses={"microsiemens": (-10, 100)},
        sufficient_rate=1,
        band=(0, 1),
        physiological=True,
    ),
    "temp": Sensor(
        measures="skin temperature",
        channels=("temp",),
        centre=33.0,
        spread=2.0,
        features="level",
        spellings="temp skintemp skintemperature temperature",
        units={
            PhysicalUnit("Celsius", 1.0): "c degc celsius degreesc degcelsius degreescelsius",
            PhysicalUnit("Fahrenheit", 5 / 9, -32 * 5 / 9): "f degf fahrenheit degreesf",
            PhysicalUnit("kelvin", 1.0, -273.15): "k kelvin",
        },
        guesses={"Celsius": (-40, 60), "Fahrenheit": (60, 140), "kelvin": (230, 335)},
        sufficient_rate=0.1,
        band=(0, 0.5),
        physiological=True,
    ),
    "mag": Sensor(
        measures="magnetic field",
        channels=("mag_x", "mag_y", "mag_z"),
        centre=0.0,
        spread=30.0,
        features="vector",
        spellings="mag magn magnetometer magneticfield motionmagneticfield magnetic m b",
        units={
            PhysicalUnit("microtesla", 1.0): "ut microtesla",
            PhysicalUnit("nanotesla", 1e-3): "nt nanotesla",
            PhysicalUnit("tesla", 1e6): "t tesla",
            PhysicalUnit("gauss", 100.0): "g gauss ga",
            PhysicalUnit("milligauss", 0.1): "mg mgauss milligauss",
        },
        guesses={"microtesla": (10, 200), "gauss": (0.15, 1.5), "nanotesla": (15e3, 150e3)},
        sufficient_rate=1,
        zero_is_missing=True,
    ),
    "hr": Sensor(
        measures="heart rate",
        channels=("hr",),
        centre=80.0,
        spread=20.0,
        features="level",
        spellings="hr heartrate pulserate bpm",
        units={
            PhysicalUnit("beats a minute", 1.0): "bpm 1min countmin beatsmin beatsperminute",
            PhysicalUnit("Hz", 60.0): "hz",
        },
        guesses={"beats a minute": (20, 250)},
        sufficient_rate=1 / 60,
        physiological=True,
        zero_is_missing=True,
    ),
    "baro": Sensor(
        measures="air pressure",
        channels=("baro",),
        centre=1000.0,
        spread=20.0,
        features="level",
        spellings="baro barometer pressure airpressure barometricpressure barometerpressure "
        "altimeterpressure",
        units={
            PhysicalUnit("hPa", 1.0): "hpa mbar millibar",
            PhysicalUnit("kPa", 10.0): "kpa",
            PhysicalUnit("Pa", 0.01): "pa",
            PhysicalUnit("mmHg", 1.333224): "mmhg",
            PhysicalUnit("inHg", 33.86389): "inhg",
        },
        guesses={"hPa": (500, 1100), "kPa": (50, 110), "Pa": (50e3, 110e3)},
        sufficient_rate=0.1,
        zero_is_missing=True,
    ),
}


def _known(name: str) -> str:
    if name not in SENSORS:
        raise ValueError(f"{name[:40]!r} is no sensor. Choose among {', '.join(SENSORS)}")
    return name


SensorName = Annotated[str, AfterValidator(_known)]


def columns(sensors: Sequence[SensorName]) -> dict[SensorName, slice]:
    """Returns where each sensor sits on the channel axis of a signal that holds `sensors`
    in order."""
    placed, first = {}, 0
    for name in sensors:
        placed[name] = slice(first, first := first + len(SENSORS[name].channels))
    return placed


def channel_count(sensors: Sequence[SensorName]) -> int:
    return sum(len(SENSORS[name].channels) for name in sensors)


def lowest_motion_rates(
    sensors: Iterable[SensorName], rate: float | None
) -> tuple[tuple[SensorName, float], ...]:
    """Returns the `Preparation.lowest_rates` that set one rate for all motion, or none if it is
    None.
    """
    return tuple((name, rate) for name in sensors if rate is not None and SENSORS[name].is_motion)


class Preparation(Record):
    """How a device turns its files into signals.

    Attributes:
        segment: If set, each recording is first cut on its own clock into disjoint pieces of that
            many samples, and no output sample depends on a value or a label outside its piece.
        targets: The name and kind of each target whose labels are wanted. Without a kind, text
            is classes and numbers are numbers. None asks for each `NAME_labels.csv`, and for the
            columns of the preset targets.
        lowest_rates: The rate in Hz below which each sensor's files are refused. For a sensor that
            is not listed, it is half of `rate` or the sensor's sufficient rate, whichever is lower.
        private: Whether it is for a study under DP, in which a refusal would be a release. A bad
            value or label is then missing for its own time alone. `segment` implies this.
    """

    sensors: tuple[SensorName, ...]
    rate: PositiveFloat
    segment: PositiveInt | None = None
    targets: tuple[tuple[str, Kind | None], ...] | None = None
    lowest_rates: tuple[tuple[SensorName, float], ...] = ()
    private: bool = False

    @property
    def forgiving(self) -> bool:
        """Whether no recorded value and no label may make it fail."""
        return self.private or self.segment is not None

    def lowest_rate(self, sensor: SensorName) -> float:
        usual = min(self.rate / 2, SENSORS[sensor].sufficient_rate)
        return dict(self.lowest_rates).get(sensor, usual)
