"""A model for one person, from a shared model and a few of their labelled minutes."""

from dataclasses import dataclass
from pathlib import Path

from fedwear_client.personalisation import adapt
from fedwear_client.recordings.cache import prepare_subject
from fedwear_client.recordings.subjects import find_owner
from fedwear_common.errors import InputError
from fedwear_common.learning.model_file import MODEL_FILE, load_model, save_model
from fedwear_common.storage import is_vacant, write_atomically
from fedwear_server.privacy.statement import PRIVACY_FILE, Statement
from fedwear_server.results.run_folder import claimed


@dataclass(frozen=True)
class Personalised:
    """`windows` counts what each class learned from. `unknown` labels were passed over."""

    folder: Path
    windows: dict[str, int]
    kept: tuple[str, ...]
    unknown: tuple[str, ...]
    synthetic: bool


def personalize(model: str | Path, data: str | Path, out: str | Path) -> Personalised:
    """Writes a model folder that `predict` and `export` accept. It has no epsilon: keep it private.

    `model` is a run folder or a bundle. `data` is a file, folder or zip, all of it one person's.
    """
    network, provenance = load_model(Path(model))
    classes, folder = network.spec.contract.classes, Path(out).resolve()
    if not classes:
        raise InputError(f"{model}: it has no activity head to adapt. Name a model that has one.")
    if not is_vacant(folder):
        raise InputError(f"{folder}: it exists, and is never overwritten. Choose another --out.")
    prepared, _ = prepare_subject(find_owner(Path(data)), network.spec.contract.preparation())
    try:
        windows = adapt(
            network,
            prepared,
            next(t for t in network.spec.contract.targets if t.kind == "classification"),
        )
    except InputError as error:
        raise InputError(f"{data}: {error}") from None
    with claimed(folder):
        folder.chmod(0o700)
        statement = Statement(synthetic=provenance.synthetic, secure_sum=False, personal=True)
        write_atomically(folder / PRIVACY_FILE, statement.model_dump_json(indent=2))
        save_model(folder / MODEL_FILE, network, provenance.replace(private=False))
    return Personalised(
        folder=folder,
        windows=windows,
        kept=tuple(name for name in classes if name not in windows),
        unknown=tuple(name for name in prepared.classes if name not in classes),
        synthetic=provenance.synthetic,
    )
