"""What a file's name says: the sensor that it holds, the device that made it, or whose it is."""

import re
from collections.abc import Iterable
from functools import lru_cache

from fedwear_client.recordings.columns import Quantity, quantity_of_file
from fedwear_common.signals.units import plain

# What exports hold beside their sensors, in files that are named alike.
COMPANION = "companion"
_COMPANIONS = re.compile(
    "ecg|rr|ppi|ibi|marker|tags|steps|systolicpeaks|location|orientation|quaternion|eulerangles|"
    "ambientlight|illuminance|battery|annotation|microphone|pedometer|headphone"
)
GADGETS = ("smartphone", "smartwatch", "iphone", "phone", "watch")
PLACES = ("wrist", "hip", "waist", "thigh", "ankle", "chest", "pocket", "torso", "arm", "leg")
_PERSON = re.compile(r"(?:sub|subj|subject|participant|user|person|patient|volunteer)0*(\d+)")


def words(name: str) -> list[str]:
    """Splits at punctuation and inside CamelCase."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return [plain(word) for word in re.split(r"[\W_]+", spaced) if word]


@lru_cache(maxsize=4096)
def sensor_word(stem: str) -> tuple[Quantity | None, str]:
    """Returns the sensor that a name mentions last, and the name without it and without a rate.

    Returns:
        ("gyro", "s01") for `s01_GYRO_52Hz`. The sensor may be `COMPANION`, or None.
    """
    if quantity := quantity_of_file(stem):
        return quantity, ""
    name = re.sub(r"(?i)[ _-]?(?<![\d.])\d+(\.\d+)? ?Hz(?![a-z])", "", stem)
    spans = [m.span() for m in re.finditer(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
    for last in reversed(range(len(spans))):
        for first in range(max(last - 2, 0), last + 1):
            start, stop = spans[first][0], spans[last][1]
            word = name[start:stop]
            if found := quantity_of_file(word) or (
                COMPANION if _COMPANIONS.fullmatch(plain(word)) else None
            ):
                return found, (name[:start].rstrip(" _-.") + name[stop:]).strip(" _-.")
    return None, stem


def mentions(name: str, choice: str) -> bool:
    """Says whether a path or a cell names one of the devices in `choice`, which commas separate."""
    wanted, own = filter(None, map(plain, choice.split(","))), words(name)
    return any(word in (plain(name) if len(word) > 3 else own) for word in wanted)


def device_word(name: str, known: Iterable[str]) -> tuple[str | None, str]:
    """Returns the first of the `known` words that a name has, and the name's other words."""
    own = words(name)
    found = next((word for word in known if word in own), None)
    return found, "_".join(word for word in own if word != found)


def person_number(name: str) -> str | None:
    """Returns the 7 of `sub_07` or `Participant 7`."""
    match = _PERSON.fullmatch(plain(name))
    return match[1] if match else None
