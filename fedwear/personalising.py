"""A model for one person, from a shared model and a few of their labelled minutes."""

from dataclasses import dataclass
from pathlib import Path

from fedwear.analysis.sources import Data, Source, Units, reading_options
from fedwear_client.edge.predictions import named_target
from fedwear_client.personalisation import adapt
from fedwear_client.recordings.cache import prepare_subject
from fedwear_client.recordings.subjects import find_owner
from fedwear_common.errors import InputError
from fedwear_common.learning.model_file import MODEL_FILE, load_model, save_model
from fedwear_common.storage import is_vacant, write_atomically
from fedwear_common.targets.kinds import Classification
from fedwear_server.privacy.lineage import read_provenance
from fedwear_server.privacy.statement import PRIVACY_FILE, Statement
from fedwear_server.results.run_folder import claimed


@dataclass(frozen=True)
class Personalised:
    """What `personalize` did.

    Attributes:
        target: The name of the classification whose head was adapted.
        windows: How many windows each class learned from.
        kept: The classes that had no labels, and stay as they were.
        unknown: The labels that the model does not know, which were passed over.
    """

    folder: Path
    target: str
    windows: dict[str, int]
    kept: tuple[str, ...]
    unknown: tuple[str, ...]
    synthetic: bool


def personalize(
    model: str | Path,
    data: Data,
    out: str | Path,
    *,
    target: str | None = None,
    timezone: str | None = None,
    units: Units = None,
    device: str | None = None,
) -> Personalised:
    """Writes a model folder that `predict` and `export` accept. It has no epsilon: keep it private.

    Args:
        model: A run folder or a bundle.
        data: A file, folder, zip or data frame, all of it one person's.
        out: A new folder.
        target: The classification to adapt. The default is the first that the data have labels of.
        timezone: The zone of local times that state none.
        units: Those that the data do not state, such as `{"acc": "m/s2"}`.
        device: Which device to read, where the data hold several.
    """
    network, provenance = load_model(Path(model))[0], read_provenance(Path(model))
    contract, folder = network.spec.contract, Path(out).resolve()
    named = [named_target(contract, target)] if target else contract.targets
    if not (candidates := [each for each in named if isinstance(each, Classification)]):
        raise InputError(f"{model}: only a classification head can be adapted. Name one.")
    if not is_vacant(folder):
        raise InputError(f"{folder}: it exists, and is never overwritten. Choose another --out.")
    source = Source(data, reading_options(timezone, units, device))
    with source.one_person() as path:
        prepared, _ = prepare_subject(find_owner(path, source.options), contract.preparation())
    chosen = max(candidates, key=lambda each: bool(prepared.labels[each.name].classes))
    try:
        windows = adapt(network, prepared, chosen)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    with claimed(folder):
        folder.chmod(0o700)
        statement = Statement(
            synthetic=provenance.synthetic,
            secure_sum=False,
            personal=True,
            declarations=provenance.declarations,
            public_sources=provenance.public_sources,
        )
        write_atomically(folder / PRIVACY_FILE, statement.model_dump_json(indent=2))
        save_model(folder / MODEL_FILE, network, provenance.replace(private=False))
    known = {name.casefold() for name in chosen.classes}
    labels = prepared.labels[chosen.name].classes or ()
    return Personalised(
        folder=folder,
        target=chosen.name,
        windows=windows,
        kept=tuple(name for name in chosen.classes if name not in windows),
        unknown=tuple(name for name in labels if name.casefold() not in known),
        synthetic=provenance.synthetic,
    )
