"""`model.safetensors`: the weights, the input contract, and what was spent to make them."""

import hashlib
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal, Self

import safetensors.torch
from pydantic import Field
from safetensors import SafetensorError, safe_open
from torch import Tensor

from fedwear_common.errors import InputError
from fedwear_common.learning import format_1
from fedwear_common.learning.model import Model
from fedwear_common.learning.spec import ModelSpec
from fedwear_common.privacy.declarations import Declaration
from fedwear_common.privacy.events import Event
from fedwear_common.record import Record
from fedwear_common.signals.sensors import SensorName
from fedwear_common.storage import MODEL_FILE as MODEL_FILE
from fedwear_common.storage import write_atomically
from fedwear_common.stored import MIB, reading

_BLANK = "?" * 64
_LARGEST_FILE = 512 * MIB  # Far above the largest model, with all its subjects' events.


class GroupSpend(Record):
    """The privacy events that each of a number of people was charged."""

    people: int = Field(ge=1)
    events: tuple[Event, ...]


class Provenance(Record):
    """What shaped a model, and what that cost in privacy.

    Attributes:
        synthetic: Some or all of its run's data was generated.
        partly_real: Although it is `synthetic`, real people shaped it too, or an ancestor of it.
        private: Everything that was released to train it had differential privacy.
        subjects: Each participant's events, by name. It is never written to a model file, and
            only a file of format 1 has it.
        spends: The same events without the names.
        asked: How many people were asked to train in the model's own run. Format 1 lacks it.
        declarations: One for each model in its ancestry that was declared to be of other people.
        public_sources: The public data sets that its starting encoder was trained on.
    """

    synthetic: bool
    partly_real: bool = False
    private: bool
    subjects: dict[str, tuple[Event, ...]] = {}
    spends: tuple[GroupSpend, ...] = ()
    asked: int | None = None
    declarations: tuple[Declaration, ...] = ()
    public_sources: tuple[str, ...] = ()

    @property
    def people(self) -> int:
        """How many people's data shaped the model, apart from those declared to be others."""
        return sum(spend.people for spend in self.anonymous().spends)

    def anonymous(self) -> Self:
        """Returns a copy in which `spends` stands in for the names."""
        if not self.subjects:
            return self
        groups = Counter(self.subjects.values())
        spends = [GroupSpend(people=count, events=events) for events, count in groups.items()]
        # Sorted, since the order of the groups would follow that of the names.
        return self.replace(subjects={}, spends=tuple(sorted(spends, key=Record.pack)))


class _Header(Record):
    format: Literal[1, 2] = 2
    spec: ModelSpec
    units: dict[SensorName, str]
    provenance: Provenance
    # Of the weights, and of this header's text with `_BLANK` here.
    sha256: str = Field(min_length=64, max_length=64)


def _checksum(header: str, tensors: Mapping[str, Tensor]) -> str:
    """Hashes a model. safetensors has no checksum, so a changed weight would go unnoticed."""
    digest = hashlib.sha256(header.encode())
    for name in sorted(tensors):
        digest.update(tensors[name].float().numpy(force=True).tobytes())
    return digest.hexdigest()


def pack_model(model: Model, provenance: Provenance) -> bytes:
    """Returns the bytes of a model file, which names no participant."""
    header = _Header(
        spec=model.spec,
        units=model.spec.contract.units,
        provenance=provenance.anonymous(),
        sha256=_BLANK,
    )
    tensors = {name: tensor.contiguous() for name, tensor in model.state_dict().items()}
    text = header.model_dump_json()
    signed = header.replace(sha256=_checksum(text, tensors))
    # One key, since safetensors writes several in a random order.
    return safetensors.torch.save(tensors, {"fedwear": signed.model_dump_json()})


def save_model(path: Path, model: Model, provenance: Provenance) -> None:
    write_atomically(path, pack_model(model, provenance))


def load_model(
    path: Path, admit: Callable[[ModelSpec], None] = lambda _: None
) -> tuple[Model, Provenance]:
    """Reads the model of a run folder or a bundle, or the model file itself.

    `admit` can refuse the model by raising, before any code of its encoder runs.
    """
    file = path / MODEL_FILE if path.is_dir() else path
    if not file.is_file():
        folds = sorted(path.glob(f"fold-*/{MODEL_FILE}"))
        remedy = f"one fold, such as {folds[0].parent}" if folds else "the folder of a finished run"
        raise InputError(f"{file}: there is no model. Name {remedy}.")
    remedy = "Restore it from a copy, or upgrade fedwear."
    with reading(file, _LARGEST_FILE, remedy, SafetensorError, RuntimeError, ArithmeticError):
        with safe_open(file, "pt") as stored:
            notes, tensors = stored.metadata() or {}, safetensors.torch.load_file(file)
        if "fedwear" not in notes:
            raise ValueError("it is not a model of fedwear's")
        header = _Header.model_validate_json(text := notes["fedwear"])
        if header.sha256 != _checksum(text.replace(header.sha256, _BLANK), tensors):
            raise ValueError("its checksum is wrong")
        admit(header.spec)
        model = Model.initial(header.spec, 0)
        model.load_state_dict(format_1.tensors(tensors, header.spec.contract.tasks))
    return model, header.provenance.replace(spends=header.provenance.anonymous().spends)
