"""From the name that a user gives to a data set."""

from fedwear_common.errors import InputError
from fedwear_simulation.datasets.dataset import Dataset
from fedwear_simulation.datasets.synthetic import Synthetic


def open_dataset(name: str | None) -> Dataset:
    """Opens `synthetic[:N]`."""
    if name is None or name.partition(":")[0] != "synthetic":
        raise InputError(f"{name}: unknown data set. Name synthetic or synthetic:N.")
    return Synthetic.named(name)
