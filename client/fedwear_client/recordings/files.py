"""Files in folders and archives, listed and read within stated limits."""

import gzip
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import IO, cast

from fedwear_common.errors import InputError

MAX_FILES = 200_000
MAX_ARCHIVE_BYTES = 256 << 30
MAX_NESTING = 2
# A short constant signal packs very tightly, so the ratio binds only beyond this size.
MAX_RATIO, SMALL_BYTES = 200, 64 << 20

_READABLE = re.compile(r"\.((csv|tsv|txt)(\.gz)?|parquet|zip)$", re.IGNORECASE)
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, gzip.BadGzipFile)


@dataclass(frozen=True)
class File:
    """A file on disk at `path`, or the member of it that a chain of archive `members` leads to.

    `parts` is its place in whatever was listed. `crc` is known only for members.
    """

    path: Path
    members: tuple[str, ...]
    parts: tuple[str, ...]
    size: int
    crc: int | None = None

    def __str__(self) -> str:
        return "/".join([str(self.path), *self.members])

    @property
    def stem(self) -> str:
        return stem(self.parts[-1])

    @property
    def is_readable(self) -> bool:
        return _READABLE.search(self.parts[-1]) is not None

    def has_suffix(self, suffix: str) -> bool:
        return self.parts[-1].lower().endswith(suffix)

    def below(self, depth: int) -> "File":
        return replace(self, parts=self.parts[depth:])

    def identity(self) -> tuple[object, ...]:
        """Changes whenever the content may have, without reading it."""
        with _explained(self):
            return (str(self.path.resolve()), self.members, _stamp(self.path))

    def checksum(self) -> int:
        """The CRC-32 of the content, so that a folder and its zip agree."""
        if self.crc is not None:
            return self.crc
        crc = 0
        with self.open() as handle:
            while block := handle.read(1 << 20):
                crc = zlib.crc32(block, crc)
        return crc

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with _explained(self), ExitStack() as stack:
            if not self.members:
                yield stack.enter_context(self.path.open("rb"))
                return
            outer = _outer_archive(self.path.resolve(), _stamp(self.path), os.getpid())
            handle = stack.enter_context(outer.open(self.members[0]))
            for member in self.members[1:]:
                inner = stack.enter_context(zipfile.ZipFile(handle))
                handle = stack.enter_context(inner.open(member))
            yield handle

    def blocks(self, size: int) -> Iterator[bytes]:
        """The content, unpacked if it is gzipped."""
        with self.open() as packed:
            gzipped = self.has_suffix(".gz")
            handle = cast(IO[bytes], gzip.GzipFile(fileobj=packed)) if gzipped else packed
            while block := handle.read(size):
                if gzipped:
                    _limit_ratio(self, handle.tell(), packed.tell())
                yield block


def stem(name: str) -> str:
    return _READABLE.sub("", name)


def list_files(path: Path) -> list[File]:
    """Every visible file of a folder, or the one file that `path` is. Archives stay closed."""
    if path.is_file():
        return [File(path, (), (path.name,), path.stat().st_size)]
    if not path.is_dir():
        raise InputError(f"{path}: there is no such file or folder. Check the path.")

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}. Make the folder readable.")

    files: list[File] = []
    seen = {path.resolve()}
    for folder, folders, names in os.walk(path, onerror=refuse, followlinks=True):
        # A link may lead back up, or to a folder that would then count twice.
        targets = {Path(folder, name).resolve(): name for name in sorted(folders) if _shown(name)}
        folders[:] = [name for target, name in targets.items() if target not in seen]
        seen.update(targets)
        for found in (Path(folder, name) for name in names if _shown(name)):
            if found.is_file():
                files.append(File(found, (), found.relative_to(path).parts, found.stat().st_size))
        _limit_count(path, len(files))
    return files


def list_archive(archive: File) -> list[File]:
    if len(archive.members) >= MAX_NESTING:
        raise InputError(f"{archive}: zips are nested more than {MAX_NESTING} deep. Unpack it.")
    with archive.open() as handle, zipfile.ZipFile(handle) as opened:
        entries = opened.infolist()
    _limit_count(archive, len(entries))
    unpacked = sum(entry.file_size for entry in entries)
    if unpacked > MAX_ARCHIVE_BYTES:
        raise InputError(f"{archive}: it holds over {MAX_ARCHIVE_BYTES >> 30} GiB. Unpack it.")
    _limit_ratio(archive, unpacked, archive.size)
    if any(entry.flag_bits & 1 for entry in entries):
        raise InputError(f"{archive}: it is protected by a password. Unpack it.")
    files = []
    for entry in entries:
        parts = tuple(p for p in re.split(r"[/\\]", entry.filename) if p not in ("", "."))
        if parts and not entry.filename.endswith(("/", "\\")) and all(map(_shown, parts)):
            members = (*archive.members, entry.filename)
            files.append(File(archive.path, members, parts, entry.file_size, entry.CRC))
    return files


def _shown(name: str) -> bool:
    return not name.startswith((".", "~$")) and name != "__MACOSX"


def _stamp(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@lru_cache(maxsize=2)
def _outer_archive(path: Path, stamp: tuple[int, ...], process: int) -> zipfile.ZipFile:
    """Reads the directory once, not once per member. A forked process needs its own offset."""
    return zipfile.ZipFile(path)


def _limit_count(place: object, count: int) -> None:
    if count > MAX_FILES:
        raise InputError(f"{place}: it holds over {MAX_FILES:,} files. Name a smaller folder.")


def _limit_ratio(file: File, unpacked: int, packed: int) -> None:
    if unpacked > max(SMALL_BYTES, MAX_RATIO * packed):
        raise InputError(
            f"{file}: it unpacks to over {MAX_RATIO} times its size, as no recording does. "
            "If you trust it, unpack it yourself."
        )


@contextmanager
def _explained(file: File) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise InputError(f"{file}: it cannot be unpacked ({error}). Copy it again.") from None
    except OSError as error:
        cause = error.strerror or error
        raise InputError(f"{file}: it cannot be read ({cause}). Check the file.") from None
