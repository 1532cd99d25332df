"""Saving the page for an ethics board."""

from collections.abc import Sequence
from pathlib import Path

from fedwear_common.errors import InputError
from fedwear_server.privacy.statement import Statement
from fedwear_server.reports.board import Outline, board_page
from fedwear_server.results.run_folder import CONFIG_FILE, Config, study_folder


def outline(path: Path) -> Outline:
    """Of a run folder, or of the run that a `privacy.json` lies in."""
    run = path.parent if path.is_file() else path
    if not (run / CONFIG_FILE).exists():
        raise InputError(f"{path}: a page describes a study, and this is not one. Name a run.")
    config = Config.read(run)
    first = study_folder(run, 0, len(config.origin.splits))
    # Each fold fills in its own sensors and tasks.
    return Outline.of(config.replace(settings=Config.read(first).settings))


def write_page(file: Path, privacy: Statement, study: Outline, notes: Sequence[str] = ()) -> None:
    page = board_page(privacy, study, notes)
    try:
        with file.open("x", encoding="utf-8") as opened:
            opened.write(page)
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}. Name a new file as --page.") from error
