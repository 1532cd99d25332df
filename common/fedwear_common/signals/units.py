"""Physical units, and how they are spelled in files and settings."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal


@dataclass(frozen=True)
class PhysicalUnit:
    """A unit in which files hold values. `value ** power * scale + shift` is in fedwear's own."""

    name: str
    scale: float
    shift: float = 0.0
    power: Literal[1, -1] = 1


# Each unit's spellings as `plain` gives them, separated by spaces.
UnitSpellings = Mapping[PhysicalUnit, str]

SECONDS = PhysicalUnit("seconds", 1e6)
MILLISECONDS = PhysicalUnit("milliseconds", 1e3)
MICROSECONDS = PhysicalUnit("microseconds", 1.0)
NANOSECONDS = PhysicalUnit("nanoseconds", 1e-3)
TIME_UNITS: UnitSpellings = {
    SECONDS: "s sec secs second seconds",
    MILLISECONDS: "ms msec msecs millis milliseconds",
    MICROSECONDS: "us usec micros microseconds",
    NANOSECONDS: "ns nsec nanos nanoseconds",
    PhysicalUnit("minutes", 6e7): "min minutes",
}

_NUMBER = r"(\d{1,9}(?:\.\d{1,12})?)"


@lru_cache(maxsize=1024)
def plain(name: str) -> str:
    """Returns a name without case, spaces or punctuation. The signs of units become words."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(
        r"[\W_]", "", folded.replace("%", "percent").replace("°", "deg").replace("μ", "u")
    )


def parse_unit(text: str, units: UnitSpellings) -> PhysicalUnit | None:
    """Returns one of `units`, or a step of one: `1/2048 g`, `2048 counts/g` or `0.061 mg`."""
    text = text.strip()
    divided = re.fullmatch(rf"1 ?/ ?{_NUMBER} ?(\D.*)", text) or re.fullmatch(
        rf"(?i){_NUMBER} ?(?:counts?|lsb) ?(?:/|per |an? ) ?(\D.*)", text
    )
    step = divided or re.fullmatch(rf"{_NUMBER} ?([^\d/.].*)", text)
    spelled = plain(step[2] if step else text)
    for unit, spellings in units.items():
        if spelled not in (plain(unit.name), *spellings.split()):
            continue
        if not step:
            return unit
        if (size := float(step[1])) and unit.power == 1:
            name = f"{'1/' if divided else ''}{size:g} {unit.name}"
            return PhysicalUnit(name, unit.scale * (1 / size if divided else size), unit.shift)
    return None
