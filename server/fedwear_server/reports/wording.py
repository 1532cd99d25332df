"""How figures and names are written, alike in the terminal and on pages."""

from collections.abc import Callable, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from typing import NamedTuple

from fedwear_common.learning.spec import Contract
from fedwear_common.signals.sensors import SENSORS
from fedwear_server.results.intervals import Interval
from fedwear_server.results.run_folder import Config

SYNTHETIC = "This run used synthetic data. Its scores say nothing about real people."
_STAGES = {
    "pretrain": "Pretraining",
    "linear": "Linear head",
    "finetune": "Fine-tuning",
    "refit": "Refitted head",
    "evaluate": "Evaluation",
}


def sentence_case(text: str) -> str:
    return text[:1].upper() + text[1:]


def stage_name(stage: str) -> str:
    return _STAGES.get(stage) or sentence_case(stage)


def target_name(name: str) -> str:
    return name.replace("_", " ")


def title(name: str) -> str:
    """Writes a target's name as a heading."""
    return sentence_case(target_name(name))


def windows(contract: Contract) -> str:
    """Lists the lengths of a model's windows, as in "4 s and 30 s"."""
    lengths = {target.window for target in contract.targets} or {contract.window}
    return listed([f"{length / contract.rate:g} s" for length in sorted(lengths)])


def sensor_names(sensors: Sequence[str]) -> str:
    """Returns what the sensors measure, as a list in a sentence."""
    return listed([SENSORS[name].measures for name in sensors])


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def people(number: int) -> str:
    return counted(number, "person", "people")


def listed(items: Sequence[str]) -> str:
    """Returns "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def some(names: Sequence[str], most: int) -> str:
    """Returns the first names, and how many more there are."""
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more:,} more" if more > 0 else "")


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"


def share(value: float | None) -> str:
    """Writes a score from 0 to 1."""
    return "-" if value is None else f"{value:.3f}"


def error(value: float | None) -> str:
    """Writes an error on the labels' own scale, which two decimals may not show."""
    if value is None:
        return "-"
    return f"{value:.2g}" if 0 < abs(value) < 0.01 else f"{value:.2f}"


class Measure(NamedTuple):
    """A headline score's name, and how its figures are written."""

    name: str
    write: Callable[[float], str]


MEASURES = {"f1_weighted": Measure("weighted F1", share), "mae": Measure("MAE", error)}


def span(ends: Interval | None, write: Callable[[float], str] = share) -> str:
    return f"{write(ends[0])} to {write(ends[1])}" if ends else "-"


def with_interval(
    value: float, ends: Interval | None, write: Callable[[float], str] = share
) -> str:
    return write(value) + (f" (95% interval {span(ends, write)})" if ends else "")


def rounded(epsilon: float, *, up: bool) -> str:
    places = Decimal("1" if epsilon >= 100 else "0.01" if epsilon >= 0.1 else "0.001")
    return f"{Decimal(f'{epsilon:.9f}').quantize(places, ROUND_CEILING if up else ROUND_FLOOR):,}"


def spent(epsilon: float | None) -> str:
    """Writes an epsilon rounded up, so that what is shown still holds."""
    return "unbounded" if epsilon is None else rounded(epsilon, up=True)


def deployed(config: Config) -> bool:
    """Tells a deployment from a simulation, which records where its data lies."""
    return config.settings.data.source is None
