"""Where files go, and how they get there whole."""

import os
from pathlib import Path
from uuid import uuid4

from platformdirs import user_cache_path


def write_atomically(path: Path, content: bytes | str) -> None:
    """After a crash, `path` holds the old content or the new, never a part."""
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
    """`FEDWEAR_CACHE`, else the user's cache. It holds signals, so only its owner may enter."""
    folder = Path(os.environ.get("FEDWEAR_CACHE") or user_cache_path("fedwear"))
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder
