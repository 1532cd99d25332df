"""The public starting encoder: its weights, their sources, and its principal components."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from fedwear_common.learning.encoders import Encoder
from fedwear_common.record import Record
from fedwear_common.settings.schema import INVARIANT_ENCODER
from fedwear_common.signals.sensors import SENSORS, SensorName
from fedwear_common.storage import write_atomically
from fedwear_common.stored import MIB, reading

SHIPPED_FILE = Path(__file__).with_name("public.safetensors")
MOTION_SENSORS = tuple(n for n, s in SENSORS.items() if s.features in ("acceleration", "rotation"))
_LARGEST_FILE = 64 * MIB


@dataclass(frozen=True)
class Whitening:
    """The principal components of public windows, from the largest down.

    They are of a classifier's inputs from motion: the embedding, and then the `rich` features.

    Attributes:
        mean: (width,).
        components: (width, components).
        deviations: The standard deviation along each component, (components,).
    """

    mean: Tensor
    components: Tensor
    deviations: Tensor


class _Header(Record):
    sources: tuple[str, ...]


@dataclass(frozen=True)
class PublicEncoder:
    """Weights for the invariant encoder that were trained on public data.

    Attributes:
        sources: Each data set that they were trained on, with its authors.
        weights: The encoder's `state_dict`.
        whitening: By the sensors that the encoder is given.
    """

    sources: tuple[str, ...]
    weights: dict[str, Tensor]
    whitening: dict[tuple[SensorName, ...], Whitening]

    def save(self, path: Path) -> None:
        tensors = {f"encoder.{name}": weight for name, weight in self.weights.items()}
        for sensors, whitening in self.whitening.items():
            tensors |= {f"{'+'.join(sensors)}.{k}": v for k, v in vars(whitening).items()}
        tensors = {name: tensor.float().contiguous() for name, tensor in tensors.items()}
        header = {"fedwear_public": _Header(sources=self.sources).model_dump_json()}
        write_atomically(path, safetensors.torch.save(tensors, header))


def blank_encoder(sensors: tuple[SensorName, ...], rate: float) -> Encoder:
    """Returns the invariant encoder with random weights."""
    return Encoder(INVARIANT_ENCODER, "gravity", sensors, window=0, rate=rate)


@lru_cache(maxsize=4)
def public_encoder(file: str | None = None) -> PublicEncoder:
    """Reads the shipped encoder, or a `file` that `benchmarks/public_encoder.py` wrote.

    Raises:
        InputError: The file is missing, damaged, or of something else.
    """
    path = Path(file).expanduser() if file else SHIPPED_FILE
    remedy = "Name a file that benchmarks/public_encoder.py wrote, or unset model.public_file."
    with reading(path, _LARGEST_FILE, remedy, SafetensorError, RuntimeError, TypeError):
        with safe_open(path, "pt") as stored:
            header = (stored.metadata() or {}).get("fedwear_public")
        if header is None:
            raise ValueError("it is not a public encoder of fedwear's")
        groups: dict[str, dict[str, Tensor]] = {}
        for name, tensor in safetensors.torch.load_file(path).items():
            if not tensor.isfinite().all():
                raise ValueError("it holds a number that is not finite")
            group, _, key = name.partition(".")
            groups.setdefault(group, {})[key] = tensor
        weights = groups.pop("encoder", {})
        with torch.random.fork_rng(devices=[]):
            blank_encoder(MOTION_SENSORS, 50).load_state_dict(weights)
        whitening = {tuple(name.split("+")): Whitening(**own) for name, own in groups.items()}
        return PublicEncoder(_Header.model_validate_json(header).sources, weights, whitening)
