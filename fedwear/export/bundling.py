"""Writes a run's model as a bundle."""

from pathlib import Path
from tempfile import TemporaryDirectory

from fedwear.export import page
from fedwear.export.checking import disagreement
from fedwear.export.graphs import checked_graphs
from fedwear.export.web_runtime import Unavailable, web_runtime
from fedwear_client.edge.bundle import MANIFEST_FILE, Manifest, graph_file
from fedwear_client.edge.torch_predictor import TorchPredictor
from fedwear_common.errors import InputError, StudyError
from fedwear_common.learning.model_file import MODEL_FILE, Provenance, pack_model
from fedwear_common.signals.sensors import SENSORS
from fedwear_common.storage import is_vacant, write_atomically
from fedwear_server.privacy.lineage import read_provenance
from fedwear_server.privacy.statement import PRIVACY_FILE, Statement
from fedwear_server.results.run_folder import CONFIG_FILE, Config
from fedwear_simulation.datasets.catalogue import placement

PAGE_FOLDER = "phone"


def export(run: str | Path, out: str | Path, carry: str | None = None) -> Manifest:
    """Writes the bundle `out`, whole or not at all. It names no participant.

    Args:
        carry: Where the phone page says to carry the phone. A built-in data set supplies it.

    Raises:
        InputError: The run has no model with a head, its encoder has no ONNX form, or `out` exists.
        StudyError: A float graph does not give torch's answers.
    """
    run, out = Path(run), Path(out)
    if not is_vacant(out):
        raise InputError(f"{out}: it exists, and export never overwrites. Choose another --out.")
    predictor, folder = TorchPredictor.load(run), run if run.is_dir() else run.parent
    contract, provenance = predictor.contract, read_provenance(run)
    files = {
        PRIVACY_FILE: _statement(folder, provenance).model_dump_json(indent=2).encode(),
        MODEL_FILE: pack_model(predictor.model, provenance),  # For `personalize` and `embed`.
    }
    graphs, withheld = {}, {}
    for target in contract.targets:
        for precision, (content, check) in checked_graphs(predictor, target).items():
            name = graph_file(target.name, precision)
            if not (fault := disagreement(check, precision)):
                files[name], graphs[name] = content, check
            elif precision == "float":
                raise StudyError(f"{run}: its {target.name} model cannot be exported, as {fault}.")
            else:
                withheld[name] = fault
    sensors = [SENSORS[name] for name in contract.sensors]
    manifest = Manifest(
        synthetic=provenance.synthetic,
        contract=contract,
        channels={channel: sensor.unit for sensor in sensors for channel in sensor.channels},
        graphs=graphs,
        withheld=withheld,
        declarations=tuple(declaration.sentence for declaration in provenance.declarations),
        placement=carry or _placement(folder),
    )
    try:
        shown = page.files(manifest, files, web_runtime())
        files |= {f"{PAGE_FOLDER}/{name}": content for name, content in shown.items()}
    except Unavailable as error:
        manifest = manifest.replace(withheld=withheld | {PAGE_FOLDER: str(error)})
    files[MANIFEST_FILE] = manifest.model_dump_json(indent=2).encode()
    _write(out, files, like=folder)
    return manifest


def _statement(folder: Path, provenance: Provenance) -> Statement:
    """A model that no guarantee covers claims none, whatever lies beside it."""
    path, private = folder / PRIVACY_FILE, provenance.private
    stated = Statement.read(path) if private or path.exists() else None
    if not (stated and (private or stated.epsilon is None)):
        stated = Statement(synthetic=provenance.synthetic, secure_sum=False)
    return stated.anonymous().replace(
        declarations=provenance.declarations, public_sources=provenance.public_sources
    )


def _placement(folder: Path) -> str | None:
    run = next((each for each in (folder, folder.parent) if (each / CONFIG_FILE).is_file()), None)
    return placement(Config.read(run).origin.data) if run else None


def _write(out: Path, files: dict[str, bytes], like: Path) -> None:
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=out.parent, prefix=".") as scratch:
            draft = Path(scratch, "bundle")
            for name, content in files.items():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                write_atomically(draft / name, content)
            # A personalised model's folder is its owner's alone, and so is its bundle.
            draft.chmod(draft.stat().st_mode & (like.stat().st_mode | 0o700))
            draft.replace(out)
    except OSError as error:
        raise InputError(f"{out}: {error.strerror}. Choose another --out.") from error
