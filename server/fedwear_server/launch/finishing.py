"""What happens to a study's folder once its results are written."""

from pathlib import Path

from fedwear_common.learning.model_file import MODEL_FILE, save_model
from fedwear_common.storage import write_atomically
from fedwear_server.privacy.statement import PRIVACY_FILE
from fedwear_server.results.results import Results
from fedwear_server.results.run_folder import DEVICES_FOLDER, SHARE_FOLDER
from fedwear_server.study.checkpoint import Checkpoint
from fedwear_server.study.history import CHECKPOINT_FILE
from fedwear_server.study.study import Outcome

SECRET_FILE = "secret"  # In the folder of the simulated devices, whose keys come from it.
_NOTE = """\
The files in this folder name no participant, and can be passed on. privacy.json says whether a
privacy guarantee covers the model. Everything else in the run's folder is personal.
"""


def finish_study(results: Results, outcome: Outcome) -> None:
    """Writes the files that can be passed on, and deletes what only an unfinished study needs."""
    share = results.folder / SHARE_FOLDER
    share.mkdir(exist_ok=True)
    save_model(share / MODEL_FILE, outcome.model, outcome.provenance)
    statement = results.privacy.anonymous()
    write_atomically(share / PRIVACY_FILE, statement.model_dump_json(indent=2))
    write_atomically(share / "README.txt", _NOTE)

    (results.folder / DEVICES_FOLDER / SECRET_FILE).unlink(missing_ok=True)
    if results.config.settings.data.source:  # A simulated device can always be scored again.
        drop_scores(results.folder)


def drop_scores(folder: Path) -> None:
    """Takes each held-out subject's tallies, such as a confusion matrix, out of a checkpoint."""
    checkpoint = Checkpoint.load(folder)
    if checkpoint and checkpoint.scores:
        checkpoint.replace(scores={}).save(folder)
        (folder / CHECKPOINT_FILE).chmod(0o600)
