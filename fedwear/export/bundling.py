"""A run's model as a bundle."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from fedwear.export import page
from fedwear.export.checking import compare, disagreement
from fedwear.export.quantisation import quantise
from fedwear.export.samples import CALIBRATION_SUBJECTS, CHECKED_SUBJECTS, synthetic_windows
from fedwear.export.tracing import trace
from fedwear.export.web_runtime import Unavailable, web_runtime
from fedwear_client.edge.bundle import MANIFEST_FILE, Check, Manifest, Precision, graph_file
from fedwear_client.edge.network import Network
from fedwear_common.errors import InputError, StudyError
from fedwear_common.learning.model_file import MODEL_FILE, pack_model
from fedwear_common.settings.schema import TaskName
from fedwear_common.signals.sensors import SENSORS
from fedwear_common.storage import is_vacant, write_atomically
from fedwear_server.privacy.statement import PRIVACY_FILE, Statement

PAGE_FOLDER = "phone"


def export(run: str | Path, out: str | Path) -> Manifest:
    """Writes the bundle `out`, whole or not at all.

    Raises:
        InputError: The run has no model with a head, or `out` exists.
        StudyError: A float graph does not give torch's answers.
    """
    run, out = Path(run), Path(out)
    if not is_vacant(out):
        raise InputError(f"{out}: it exists, and export never overwrites. Choose another --out.")
    network, folder = Network.load(run), run if run.is_dir() else run.parent
    files = {PRIVACY_FILE: _statement(folder, network).model_dump_json(indent=2).encode()}
    # For `personalize`. Subjects are named only where a guarantee rests on their events.
    origin = network.provenance
    files[MODEL_FILE] = pack_model(
        network.model, origin if origin.private else origin.replace(subjects={})
    )
    graphs, withheld = {}, {}
    for task in network.contract.tasks:
        for precision, (content, check) in _graphs(network, task).items():
            name = graph_file(task, precision)
            if not (fault := disagreement(check, precision)):
                files[name], graphs[name] = content, check
            elif precision == "float":
                raise StudyError(f"{run}: its {task} model cannot be exported, as {fault}.")
            else:
                withheld[name] = fault
    sensors = [SENSORS[name] for name in network.contract.sensors]
    manifest = Manifest(
        synthetic=network.synthetic,
        contract=network.contract,
        channels={channel: sensor.unit for sensor in sensors for channel in sensor.channels},
        graphs=graphs,
        withheld=withheld,
    )
    try:
        shown = page.files(manifest, files, web_runtime())
        files |= {f"{PAGE_FOLDER}/{name}": content for name, content in shown.items()}
    except Unavailable as error:
        manifest = manifest.replace(withheld=withheld | {PAGE_FOLDER: str(error)})
    files[MANIFEST_FILE] = manifest.model_dump_json(indent=2).encode()
    _write(out, files, like=folder)
    return manifest


def _statement(folder: Path, network: Network) -> Statement:
    """A model that no guarantee covers claims none, whatever lies beside it."""
    path, private = folder / PRIVACY_FILE, network.provenance.private
    stated = Statement.read(path) if private or path.exists() else None
    if stated and (private or stated.epsilon is None):
        return stated
    return Statement(synthetic=network.synthetic, secure_sum=False)


def _graphs(network: Network, task: TaskName) -> dict[Precision, tuple[bytes, Check]]:
    checked = synthetic_windows(network.contract, task, CHECKED_SUBJECTS)
    expected = np.concatenate([network.answer(task, part) for part in np.array_split(checked, 4)])
    graph, layers = trace(partial(network.forward, task), checked.shape[1], checked.shape[2], task)
    calibration = synthetic_windows(network.contract, task, CALIBRATION_SUBJECTS)
    contents: dict[Precision, bytes] = {
        "float": graph.SerializeToString(),
        "int8": quantise(graph, layers, calibration).SerializeToString(),
    }
    # Scores are scaled to about four deviations, or to their stated range.
    span = 4 / float(network.model.score_scaling(task).scale) if task == "fatigue" else 1.0
    return {p: (data, compare(data, checked, expected, span)) for p, data in contents.items()}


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
