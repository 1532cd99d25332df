"""The files that a run leaves."""

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Literal, Self

import tomli_w
from pydantic import Field

from fedwear_common.errors import InputError
from fedwear_common.record import Record
from fedwear_common.settings.schema import Settings
from fedwear_common.settings.stored import settings_table, stored_settings
from fedwear_common.storage import exclusive, write_atomically
from fedwear_common.stored import MIB, read_toml, reading
from fedwear_server.results.scores import Scores
from fedwear_server.study.history import Pooled, Row
from fedwear_server.study.split import Split

CONFIG_FILE, METRICS_FILE = "config.toml", "metrics.json"
HISTORY_FILE, REPORT_FILE = "history.csv", "report.html"
PARTICIPANTS_FILE = "participants.json"
DEVICES_FOLDER = "devices"  # Of a private simulation: a ledger for each training subject.
INITIAL_FOLDER = "from"  # A copy of the run that this one started from.
SHARE_FOLDER = "share"  # The files that name no participant. All others are personal.
_CLOCK_FILE = "clock.json"


def versions() -> dict[str, str]:
    return {name: version(name) for name in ("fedwear", "torch", "flwr", "opacus", "numpy")}


class Origin(Record):
    """The `[run]` table of `config.toml`. Under DP the fingerprint covers no recorded value.

    `id` is random and `started` is in ISO 8601. A run of the first release has neither.
    `partly_real` says that real people may have had a part in a `synthetic` run or its ancestors.
    """

    format: Literal[1] = 1
    id: str = ""
    started: str = ""
    data: str
    citation: str = ""
    synthetic: bool
    partly_real: bool = False
    fingerprint: str
    versions: dict[str, str]
    splits: tuple[Split, ...] = Field(min_length=1)


class Config(Record):
    settings: Settings
    origin: Origin

    def toml(self) -> str:
        table = settings_table(self.settings) | {"run": self.origin.model_dump()}
        return tomli_w.dumps(table)

    def write(self, folder: Path) -> None:
        write_atomically(folder / CONFIG_FILE, self.toml())

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / CONFIG_FILE
        with reading(path, 16 * MIB, "Name a run's folder, or restore this file from a copy."):
            table = read_toml(path)
            origin = table.pop("run", None)
            return cls.model_validate({"settings": stored_settings(table), "origin": origin})


class Metrics(Record):
    """`tasks` scores the test subjects. With `folds`, it pools them all.

    `days` is how long a study would take under `federation.availability`: the longest fold's.
    """

    format: Literal[1] = 1
    data: str
    synthetic: bool
    seconds: float
    days: float | None = None
    folds: int | None = None
    tasks: Scores
    validation: Scores | None = None
    pooled: dict[str, Pooled] | None = None

    def write(self, folder: Path) -> None:
        write_atomically(folder / METRICS_FILE, self.model_dump_json(indent=2, exclude_none=True))


class VirtualClock(Record):
    """The time in a simulated study whose devices come and go, and when each may next return."""

    seconds: float = Field(default=0, ge=0, le=1e12)
    away_until: dict[str, Annotated[float, Field(ge=0, le=1e12)]] = {}

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        if not (path := folder / _CLOCK_FILE).exists():
            return None
        with reading(path, 64 * MIB, "Restore it from a copy, or start a new run."):
            return cls.model_validate_json(path.read_bytes())

    def write(self, folder: Path) -> None:
        write_atomically(folder / _CLOCK_FILE, self.model_dump_json())


def write_history(folder: Path, histories: Sequence[Sequence[Row]], *, synthetic: bool) -> None:
    """Writes `history.csv` from one history, or from one for each fold."""
    text = io.StringIO()
    table = csv.writer(text, lineterminator="\n")
    table.writerow([*Row.model_fields, "fold", "synthetic"])
    for fold, history in enumerate(histories, 1):
        place = fold if len(histories) > 1 else None
        table.writerows([*dict(row).values(), place, synthetic] for row in history)
    write_atomically(folder / HISTORY_FILE, text.getvalue())


def fold_folder(folder: Path, index: int) -> Path:
    return folder / f"fold-{index + 1}"


def study_folder(folder: Path, index: int, studies: int) -> Path:
    """Returns the folder in which one of a run's studies keeps its model and checkpoint."""
    return fold_folder(folder, index) if studies > 1 else folder


def check_unused(folder: Path) -> None:
    if folder.exists() and not (folder.is_dir() and not any(folder.glob("[!.]*"))):
        raise InputError(
            f"{folder}: it exists, and a run never overwrites. Choose another --out, "
            "or add --resume to continue it."
        )


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Makes and locks a folder that only its owner may enter, since it holds people's scores."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}. Choose another --out.") from error
    with exclusive(folder, f"{folder}: another run is using it. Wait for that one."):
        yield


def restrict(folder: Path) -> None:
    """Makes a run's folder, and each file in it but those to be shared, its owner's alone."""
    folder.chmod(0o700)
    for path in folder.iterdir():
        if path.is_symlink() or path.name == SHARE_FOLDER:
            continue
        if path.is_file():
            path.chmod(0o600)
        elif path.is_dir():
            restrict(path)
