"""`model.safetensors`: the weights, the input contract, and what was spent to make them."""

import json
from pathlib import Path
from typing import Literal

import safetensors.torch
from safetensors import SafetensorError, safe_open

from fedwear_common.errors import InputError
from fedwear_common.learning.model import Model
from fedwear_common.learning.spec import ModelSpec
from fedwear_common.privacy.events import Event
from fedwear_common.record import Record
from fedwear_common.signals.sensors import SensorName
from fedwear_common.storage import write_atomically

MODEL_FILE = "model.safetensors"


class Provenance(Record):
    """Whose data shaped a model. Without `private`, some of it was released with no guarantee."""

    synthetic: bool
    private: bool
    subjects: dict[str, tuple[Event, ...]]


class _Header(Record):
    format: Literal[1] = 1
    spec: ModelSpec
    units: dict[SensorName, str]
    provenance: Provenance


def pack_model(model: Model, provenance: Provenance) -> bytes:
    header = _Header(spec=model.spec, units=model.spec.contract.units, provenance=provenance)
    tensors = {name: tensor.contiguous() for name, tensor in model.state_dict().items()}
    return safetensors.torch.save(tensors, {"fedwear": header.model_dump_json()})


def save_model(path: Path, model: Model, provenance: Provenance) -> None:
    write_atomically(path, pack_model(model, provenance))


def load_model(path: Path) -> tuple[Model, Provenance]:
    """`path` is a run folder or a bundle, or the model file in one."""
    file = path / MODEL_FILE if path.is_dir() else path
    if not file.is_file():
        folds = sorted(path.glob(f"fold-*/{MODEL_FILE}"))
        remedy = f"one fold, such as {folds[0].parent}" if folds else "the folder of a finished run"
        raise InputError(f"{file}: there is no model. Name {remedy}.")
    try:
        with safe_open(file, "pt") as stored:
            header = _Header.model_validate(json.loads((stored.metadata() or {})["fedwear"]))
        model = Model.initial(header.spec, 0)
        model.load_state_dict(safetensors.torch.load_file(file))
    except (SafetensorError, KeyError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{file}: it is damaged, or not a model of this version of fedwear. "
            "Restore it from a copy, or upgrade fedwear."
        ) from error
    return model, header.provenance
