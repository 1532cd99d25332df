"""Turns what the user asked for into a run's folder and settings."""

from datetime import datetime
from itertools import count
from pathlib import Path

from fedwear_common.errors import InputError
from fedwear_common.settings.layers import resolve
from fedwear_common.settings.names import dotted, short_name
from fedwear_common.settings.recipes import Layer
from fedwear_common.settings.schema import Settings
from fedwear_server.results.run_folder import (
    CONFIG_FILE,
    INITIAL_FOLDER,
    Config,
    check_unused,
    study_folder,
)
from fedwear_server.study.checkpoint import Checkpoint

_INHERITED = (
    "data.rate",
    "data.lowest_rate",
    "model.encoder",
    "model.start",
    "model.public_file",
    "model.inputs",
    "model.scaling",
)
# The first release stored none of these. They change no number, so a resume may fill them in.
_LATER_SETTINGS = (".display", "data.lowest_rate")
_NO_PRETRAINING = {"pretrain.rounds": 0, "privacy.shares.pretrain": 0}
_SPLIT = ("data.test_subjects", "data.folds", "data.validation_subjects")


def open_run(
    chosen: Layer, out: Path | None, *, resume: bool
) -> tuple[Path, Config | None, Settings]:
    """Returns the run's folder, its stored configuration if it resumes, and its settings."""
    if resume and out is None:
        raise InputError("--resume needs the run to continue. Add --out RUN.")
    folder = (out or fresh_folder()).resolve()
    stored = Config.read(folder) if resume and (folder / CONFIG_FILE).exists() else None
    if stored is None:
        if resume and not chosen:  # With settings, it may have been stopped before it wrote any.
            raise InputError(f"{folder}: there is no run to resume. Check --out.")
        check_unused(folder)
        return folder, None, _settings(chosen)
    studies = len(stored.origin.splits)
    for index in range(studies):  # A damaged one is refused before any data is read.
        Checkpoint.load(study_folder(folder, index, studies))
    settings = resolve(dotted(stored.settings.model_dump()) | dict(_absolute(chosen)))
    kept = kept_copy(folder, settings)
    if kept and (kept / CONFIG_FILE).exists():
        settings = settings.replace(initial=settings.initial.replace(run=str(kept)))
    return folder, stored, settings


def fresh_folder() -> Path:
    stamp = datetime.now().strftime("%Y%m%d-%H%M%S")
    names = (Path("runs", f"{stamp}-{n}" if n > 1 else stamp) for n in count(1))
    return next(name for name in names if not name.exists())


def _absolute(chosen: Layer) -> Layer:
    if earlier := chosen.get("initial.run"):
        return {**chosen, "initial.run": str(Path(str(earlier)).expanduser().resolve())}
    return chosen


def _settings(chosen: Layer) -> Settings:
    """Resolves a new run's settings, which default to those of the run that it starts from."""
    chosen = _absolute(chosen)
    if not (earlier := chosen.get("initial.run")):
        return resolve(chosen)
    before = dotted(Config.read(Path(str(earlier))).settings.model_dump())
    names, said = list(_INHERITED), resolve(chosen)
    if distils := said.pretrain.objective == "distil":
        names = [name for name in names if name not in ("model.encoder", "model.start")]
    if not said.initial.public:
        names.append("data.source")
        if not chosen.keys() & _SPLIT:
            names += _SPLIT
    if said.data.source in (None, before["data.source"]) and not said.initial.public:
        names.append("data.sensors")  # Other data may have more, which become fixed features.
    kept = {name: before[name] for name in names if before[name] is not None}
    kept["model.sensors"] = before["model.sensors"] or before["data.sensors"]
    return resolve(chosen, kept if distils else kept | _NO_PRETRAINING)


def kept_copy(folder: Path, settings: Settings) -> Path | None:
    """Returns where a run keeps its copy of the run that it started from, if it has one."""
    run = settings.initial.run
    return folder / INITIAL_FOLDER / Path(run).name if run else None


def check_same(stored: Config, asked: Config, folder: Path) -> None:
    """Refuses to resume a run whose settings, data or split have changed."""
    before, now = (
        dotted(settings.model_dump()) | {"initial.run": Path(settings.initial.run or "").name}
        for settings in (stored.settings, asked.settings)
    )
    for name, value in (dict.fromkeys(now) | before).items():
        filled_in = value is None and name.endswith(_LATER_SETTINGS)
        # Data may move, if it stays the same.
        if now.get(name) != value and name != "data.source" and not filled_in:
            raise InputError(
                f"{folder}: it ran with {short_name(name)} = {value!r}, not {now.get(name)!r}. "
                "Resume with the same settings, or start a new run."
            )
    if (stored.origin.fingerprint, stored.origin.splits) != (
        asked.origin.fingerprint,
        asked.origin.splits,
    ):
        raise InputError(f"{folder}: its data has changed since it ran. Start a new run.")
