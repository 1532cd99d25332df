"""From the name that a user gives to a data set."""

import sys
from pathlib import Path

from fedwear_common.errors import InputError
from fedwear_common.signals.reading_options import NO_OPTIONS, ReadingOptions
from fedwear_simulation.datasets import motionsense
from fedwear_simulation.datasets.dataset import Dataset, Protocols
from fedwear_simulation.datasets.download import DownloadError
from fedwear_simulation.datasets.folder import Folder
from fedwear_simulation.datasets.motionsense import MotionSense
from fedwear_simulation.datasets.synthetic import Synthetic

_CHOICES = "Name a folder or zip, motionsense, synthetic or synthetic:N."


def open_dataset(name: str | None, options: ReadingOptions = NO_OPTIONS) -> Dataset:
    """Opens `motionsense`, `synthetic[:N]` or a path.

    With None it is MotionSense if that can be had, and else the synthetic cohort. Data that is
    named never falls back. `options` apply to users' own recordings.
    """
    if name is None or name == "motionsense":
        return _official(may_fall_back=name is None)
    if name.partition(":")[0] == "synthetic":
        return Synthetic.named(name)
    if not name:
        raise InputError(f"The name of the data is empty. {_CHOICES}")
    try:
        path = Path(name).expanduser().resolve(strict=True)
    except (OSError, RuntimeError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(f"{name}: it cannot be opened ({cause}). {_CHOICES}") from None
    return _at(path, options)


def built_in(name: str) -> Dataset | None:
    """Opens `synthetic[:N]`, or a path that holds a published set. None for any other path."""
    if name.partition(":")[0] == "synthetic":
        return Synthetic.named(name)
    return MotionSense.find(Path(name))


def public_facts(name: str | None) -> tuple[str, tuple[str, ...], Protocols] | None:
    """Returns the name, subjects and protocols of a built-in set that only a download could
    open."""
    if name not in (None, "motionsense"):
        return None
    return motionsense.NAME, motionsense.SUBJECTS, motionsense.PROTOCOLS


def placement(name: str) -> str | None:
    """Returns where the people of the built-in set with this `Dataset.name` carried their
    device."""
    return "in a front trouser pocket" if name.startswith(motionsense.NAME) else None


def _at(path: Path, options: ReadingOptions = NO_OPTIONS) -> Dataset:
    return MotionSense.find(path) or Folder(path, options)


def _official(*, may_fall_back: bool) -> Dataset:
    archive = motionsense.ARCHIVE
    try:
        return _at(archive.fetch())
    except InputError as error:
        raise InputError(f"{error} Or delete it, and it is downloaded again.") from None
    except DownloadError as error:
        trouble = (
            f"{archive.url}: MotionSense could not be downloaded ({error}). "
            "Try again, or fetch that file yourself and give its path as the data."
        )
    if not may_fall_back:
        raise InputError(trouble)
    print(f"{trouble}\nUsing the built-in synthetic cohort instead.", file=sys.stderr)
    return Synthetic()
