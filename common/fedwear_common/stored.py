"""Reading back what was stored, which may since have been damaged, swapped or edited."""

import re
import stat
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fedwear_common.errors import InputError

MIB = 1 << 20
SECRET_BYTES = 32
_DEEPEST_KEY = 16
# tomllib needs time and memory in the square of a dotted key's parts.
_DEEP_KEY = re.compile(
    rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{_DEEPEST_KEY}}}"""
)


def require_file(path: Path, largest: int) -> None:
    """Raises OSError or ValueError unless this is a regular file of up to `largest` bytes."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("it is not a file")
    if status.st_size > largest:
        raise ValueError(f"it is larger than {largest / MIB:g} MiB")


@contextmanager
def reading(path: Path, largest: int, remedy: str, *faults: type[Exception]) -> Iterator[None]:
    """Refuses an oversized file, and makes one message of whatever its parser then raises.

    `faults` are that parser's own exceptions.
    """
    expected: tuple[type[Exception], ...] = (OSError, ValueError, RecursionError, *faults)
    try:
        require_file(path, largest)
        yield
    except expected as error:
        state = "missing, damaged or from a newer fedwear"
        raise InputError(f"{path}: it is {state} ({cause(error)}). {remedy}") from error


def cause(error: BaseException) -> str:
    """Returns an error as one short line, without the control codes of a damaged file."""
    text = getattr(error, "strerror", None) or str(error)
    if isinstance(error, RecursionError):
        text = "it is nested too deeply"
    elif isinstance(error, ValidationError):
        first = error.errors(include_input=False)[0]
        text = ": ".join(filter(None, [".".join(map(str, first["loc"]))[:80], first["msg"]]))
    return "".join(filter(str.isprintable, " ".join(text[:200].split()))).rstrip(".")


def read_secret(path: Path, remedy: str) -> bytes:
    with reading(path, MIB, remedy):
        if len(secret := path.read_bytes()) != SECRET_BYTES:
            raise ValueError(f"it is not {SECRET_BYTES} bytes long")
        return secret


def read_toml(path: Path) -> dict[str, Any]:
    """Parses a TOML file. Call it inside `reading`, which reports its errors."""
    text = path.read_text("utf-8-sig")
    if _DEEP_KEY.search(text):
        raise ValueError(f"a key has over {_DEEPEST_KEY} parts")
    return tomllib.loads(text)
