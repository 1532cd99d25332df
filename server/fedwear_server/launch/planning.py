"""From what the user asked for to a folder and a design, wherever the devices are."""

from collections.abc import Sequence
from datetime import datetime
from itertools import count
from pathlib import Path

from fedwear_common.errors import InputError
from fedwear_common.learning.model_file import MODEL_FILE, load_model, save_model
from fedwear_common.settings.layers import dotted, resolve
from fedwear_common.settings.recipes import Layer
from fedwear_common.settings.schema import Settings
from fedwear_server.results.run_folder import (
    CONFIG_FILE,
    Config,
    check_unused,
    fold_folder,
    study_folder,
)
from fedwear_server.study.checkpoint import Checkpoint
from fedwear_server.study.design import Design
from fedwear_server.study.split import Split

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
        return folder, None, _settings(chosen)
    studies = len(stored.origin.splits)
    for index in range(studies):  # A damaged one is refused before any data is read.
        Checkpoint.load(study_folder(folder, index, studies))
    settings = resolve(dotted(stored.settings.model_dump()) | dict(_absolute(chosen)))
    kept = _kept_copy(folder, settings)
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
    """Of a new run."""
    chosen = _absolute(chosen)
    if not (earlier := chosen.get("initial.run")):
        return resolve(chosen)
    before = dotted(Config.read(Path(str(earlier))).settings.model_dump())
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


def _kept_copy(folder: Path, settings: Settings) -> Path | None:
    return folder / "from" / Path(settings.initial.run).name if settings.initial.run else None


def keep_initial(designs: Sequence[Design], folder: Path) -> None:
    """Copies what `--from` named into the run, which can then resume when that has gone."""
    settings = designs[0].settings
    kept = _kept_copy(folder, settings)
    if kept is None or (kept / CONFIG_FILE).exists():
        return
    for index, design in enumerate(designs):
        assert design.initial
        own = study_folder(kept, index, len(designs))
        own.mkdir(parents=True, exist_ok=True)
        save_model(own / MODEL_FILE, *design.initial)
    # Last, since it marks the copy as whole.
    Config.read(Path(str(settings.initial.run))).write(kept)


def check_same(stored: Config, asked: Config, folder: Path) -> None:
    before, now = (
        dotted(settings.model_dump()) | {"initial.run": Path(settings.initial.run or "").name}
        for settings in (stored.settings, asked.settings)
    )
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
