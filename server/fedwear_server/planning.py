"""From what the user asked for to a folder and a design, wherever the devices are."""

from datetime import datetime
from itertools import count
from pathlib import Path

from fedwear_common.errors import InputError
from fedwear_common.layers import dotted, resolve
from fedwear_common.learning.model_file import load_model
from fedwear_common.recipes import Layer
from fedwear_common.settings import Settings
from fedwear_server.design import Design
from fedwear_server.run_folder import CONFIG_FILE, Config, check_unused, fold_folder
from fedwear_server.split import Split

_INHERITED = ("data.sensors", "data.rate", "model.encoder", "model.inputs", "model.scaling")
_NO_PRETRAINING = {"pretrain.rounds": 0, "privacy.shares.pretrain": 0}
_SPLIT = ("data.test_subjects", "data.folds", "data.validation_subjects")


def open_run(
    chosen: Layer, out: Path | None, *, resume: bool
) -> tuple[Path, Config | None, Settings]:
    """The run's folder, what is stored there if the run goes on, and its settings."""
    if resume and out is None:
        raise InputError("--resume needs the run to continue. Add --out RUN.")
    folder = (out or fresh_folder()).resolve()
    stored = Config.read(folder) if resume and (folder / CONFIG_FILE).exists() else None
    if stored is None:
        if resume and not chosen:  # With settings, it may have been stopped before it wrote any.
            raise InputError(f"{folder}: there is no run to resume. Check --out.")
        check_unused(folder)
    return folder, stored, _settings(chosen, stored)


def fresh_folder() -> Path:
    stamp = datetime.now().strftime("%Y%m%d-%H%M%S")
    names = (Path("runs", f"{stamp}-{n}" if n > 1 else stamp) for n in count(1))
    return next(name for name in names if not name.exists())


def _settings(chosen: Layer, stored: Config | None) -> Settings:
    if earlier := chosen.get("initial.run"):
        chosen = {**chosen, "initial.run": str(Path(str(earlier)).expanduser().resolve())}
    if stored:
        return resolve(dotted(stored.settings.model_dump()) | dict(chosen))
    if not earlier:
        return resolve(chosen)
    before = dotted(Config.read(Path(str(chosen["initial.run"]))).settings.model_dump())
    names, said = list(_INHERITED), resolve(chosen)
    if distils := said.pretrain.objective == "distil":
        names.remove("model.encoder")
    if not said.initial.public:
        names.append("data.source")
        if not chosen.keys() & _SPLIT:
            names += _SPLIT
    kept = {name: before[name] for name in names if before[name] is not None}
    return resolve(chosen, kept if distils else kept | _NO_PRETRAINING)


def design_for(settings: Settings, made: list[Split], fold: int) -> Design:
    initial = None
    if settings.initial.run:
        earlier = Path(settings.initial.run)
        own = fold_folder(earlier, fold)
        initial = load_model(own if len(made) > 1 and own.is_dir() else earlier)
    return Design(settings, made[fold], initial)


def check_same(stored: Config, asked: Config, folder: Path) -> None:
    before, now = dotted(stored.settings.model_dump()), dotted(asked.settings.model_dump())
    for name, value in before.items():
        if now[name] != value and name != "data.source":  # Data may move, if it stays the same.
            raise InputError(
                f"{folder}: it ran with {name} = {value!r}, not {now[name]!r}. "
                "Resume with the same settings, or start a new run."
            )
    if (stored.origin.fingerprint, stored.origin.splits) != (
        asked.origin.fingerprint,
        asked.origin.splits,
    ):
        raise InputError(f"{folder}: its data has changed since it ran. Start a new run.")
