"""Atomic writes, private files and folders, and locks."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkdtemp
from uuid import uuid4

from platformdirs import user_cache_path

from fedwear_common.errors import InputError

MODEL_FILE = "model.safetensors"


def write_atomically(path: Path, content: bytes | str) -> None:
    """Writes a file so that after a crash it holds the old content or the new, never a part."""
    draft = path.with_name(f".{path.name}.{uuid4().hex}.part")
    try:
        with draft.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def cache_folder() -> Path:
    """Returns `FEDWEAR_CACHE` or the user's cache. It holds signals, so only they may enter."""
    folder = Path(os.environ.get("FEDWEAR_CACHE") or user_cache_path("fedwear"))
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def is_vacant(path: Path) -> bool:
    """Returns whether a folder can go there without replacing anything."""
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))


def write_secret(path: Path, content: bytes) -> None:
    """Creates a file that no other user can read at any moment."""
    path.touch(mode=0o600, exist_ok=False)
    path.write_bytes(content)


@contextmanager
def new_private_folder(folder: Path) -> Iterator[Path]:
    """Yields a draft to fill, so that the folder appears whole or not at all."""
    folder = folder.resolve()
    try:
        if not is_vacant(folder):
            raise InputError(f"{folder}: it exists, and keys are never overwritten. Name another.")
        folder.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(mkdtemp(prefix=f".{folder.name}.", dir=folder.parent))
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}. Name another folder.") from error
    try:
        yield draft
        draft.replace(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def exclusive(path: Path, busy: str | None = None) -> Iterator[None]:
    """Locks a file or folder that exists. The lock ends with its process.

    If another process holds it, this raises InputError with the text `busy`, or else waits.
    """
    handle = os.open(path, os.O_RDONLY)
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | (fcntl.LOCK_NB if busy else 0))
        except BlockingIOError:
            raise InputError(busy) from None
        yield
    finally:
        os.close(handle)


def is_locked(path: Path) -> bool:
    try:
        with exclusive(path, "locked"):
            return False
    except InputError:
        return True
