"""Files in folders and archives, listed and read within stated limits."""

import gzip
import io
import os
import re
import zipfile
import zlib
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from math import inf
from pathlib import Path
from typing import IO, cast

from fedwear_common.errors import InputError
from fedwear_common.stored import MIB, cause

MAX_FILES = 200_000
MAX_DEPTH, MAX_NAME_LENGTH = 32, 1024
MAX_ARCHIVE_BYTES = 256 << 30
MAX_DIRECTORY_BYTES = 32 * MIB
MAX_NESTING = 2
# A short constant signal packs very tightly, so the ratio binds only beyond this size.
MAX_RATIO, SMALL_BYTES = 200, 16 * MIB

_READABLE = re.compile(r"\.((csv|tsv|txt)(\.gz)?|parquet|zip)$", re.IGNORECASE)
_DAMAGE = (
    *(zipfile.BadZipFile, gzip.BadGzipFile, zlib.error),
    *(EOFError, NotImplementedError, UnicodeDecodeError),
)


@dataclass(frozen=True)
class File:
    """A file on disk at `path`, or the member of it that a chain of archive `members` leads to.

    Attributes:
        parts: Its place in whatever was listed.
        crc: Known only for members.
        allowance: A member's share of what its archive may unpack to, so that ratios do not
            multiply.
        own_suffix: Its suffix, if a format other than a table takes it.
        has_samples: Whether it is a recording, although it is named like a table of labels.
        person: For a table of several people, the `match_key` of the one whose rows are meant.
    """

    path: Path
    members: tuple[str, ...]
    parts: tuple[str, ...]
    size: int
    crc: int | None = None
    allowance: float = inf
    own_suffix: str = ""
    has_samples: bool = False
    person: str | None = None

    def __str__(self) -> str:
        """Without the line breaks and terminal codes that a name may hold."""
        return "".join(filter(str.isprintable, "/".join([str(self.path), *self.members])))

    @property
    def stem(self) -> str:
        name = self.parts[-1]
        return name[: name.lower().rindex(self.own_suffix)] if self.own_suffix else stem(name)

    @property
    def suffix(self) -> str:
        return self.own_suffix or Path(self.parts[-1].lower().removesuffix(".gz")).suffix

    @property
    def is_readable(self) -> bool:
        return bool(self.own_suffix or _READABLE.search(self.parts[-1]))

    @property
    def is_table(self) -> bool:
        return self.is_readable and not (self.own_suffix or self.has_suffix(".zip"))

    def has_suffix(self, suffix: str) -> bool:
        return self.parts[-1].lower().endswith(suffix)

    def below(self, depth: int) -> "File":
        return replace(self, parts=self.parts[depth:])

    def limit(self, unpacked: int, packed: int | None = None) -> float:
        """Returns the most that `packed` bytes of it, by default all, may unpack to.
        Refuses more."""
        most = min(self.allowance, max(SMALL_BYTES, MAX_RATIO * (packed or self.size)))
        if unpacked > most:
            raise InputError(
                f"{self}: it unpacks to over {MAX_RATIO} times its size, as no recording does. "
                "If you trust it, unpack it to plain CSV yourself."
            )
        return most

    def identity(self) -> tuple[object, ...]:
        """Changes whenever the content may have, without reading it."""
        with _explained(self):
            return (str(self.path.resolve()), self.members, _stamp(self.path))

    def checksum(self) -> int:
        """Returns the CRC-32 of the content, so that a folder and its zip agree."""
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

    def blocks(self, size: int) -> Generator[bytes, None, None]:
        """Yields the content, unpacked if it is gzipped."""
        with self.open() as packed:
            gzipped = self.has_suffix(".gz")
            handle = cast(IO[bytes], gzip.GzipFile(fileobj=packed)) if gzipped else packed
            while block := handle.read(size):
                if gzipped:
                    self.limit(handle.tell(), packed.tell())
                yield block


def stem(name: str) -> str:
    return _READABLE.sub("", name)


def list_files(path: Path) -> list[File]:
    """Returns every visible file of a folder, or the one file that `path` is. Archives stay
    closed."""
    if path.is_file():
        return [File(path, (), (path.name,), path.stat().st_size)]
    if not path.is_dir():
        raise InputError(f"{path}: there is no such file or folder. Check the path.")

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}. Make the folder readable.")

    files: list[File] = []
    seen = {path.resolve()}
    for folder, folders, names in os.walk(path, onerror=refuse, followlinks=True):
        _limit_path(path, Path(folder).relative_to(path).parts)
        # A link may lead back up, or to a folder that would then count twice.
        targets = {Path(folder, name).resolve(): name for name in sorted(folders) if _shown(name)}
        folders[:] = [name for target, name in targets.items() if target not in seen]
        seen.update(targets)
        for found in (Path(folder, name) for name in names if _shown(name)):
            if found.is_file():
                files.append(File(found, (), found.relative_to(path).parts, found.stat().st_size))
        limit_count(path, len(files) + len(seen) - 1)
    return files


def list_content(path: Path) -> list[File]:
    """Lists files as `list_files` does, but a `path` that is a zip stands for its members."""
    files = list_files(path)
    return list_archive(files[0]) if path.is_file() and files[0].has_suffix(".zip") else files


def list_archive(archive: File, nesting: int = MAX_NESTING) -> list[File]:
    if len(archive.members) >= nesting:
        raise InputError(f"{archive}: zips are nested more than {MAX_NESTING} deep. Unpack it.")
    with archive.open() as handle, zipfile.ZipFile(_Directory(handle, archive)) as opened:
        entries = opened.infolist()
    limit_count(archive, len(entries))
    unpacked = sum(entry.file_size for entry in entries)
    if unpacked > MAX_ARCHIVE_BYTES:
        raise InputError(f"{archive}: it holds over {MAX_ARCHIVE_BYTES >> 30} GiB. Unpack it.")
    per_byte = archive.limit(unpacked) / max(sum(entry.compress_size for entry in entries), 1)
    if any(entry.flag_bits & 0x41 for entry in entries):
        raise InputError(f"{archive}: it is protected by a password. Unpack it.")
    # zipfile would expand bzip2 and LZMA without a bound, whatever size they state.
    if {entry.compress_type for entry in entries} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        raise InputError(f"{archive}: it is packed by another method than Deflate. Unpack it.")
    files = []
    for entry in entries:
        parts = tuple(p for p in re.split(r"[/\\]", entry.filename) if p not in ("", "."))
        _limit_path(archive, parts)
        if parts and not entry.filename.endswith(("/", "\\")) and all(map(_shown, parts)):
            members, share = (*archive.members, entry.filename), per_byte * entry.compress_size
            files.append(File(archive.path, members, parts, entry.file_size, entry.CRC, share))
    return files


class _Directory(io.RawIOBase):
    """Shows a zip to zipfile, which takes in the whole directory with one read, however large."""

    def __init__(self, handle: IO[bytes], archive: File) -> None:
        self._handle, self._archive = handle, archive

    def seek(self, offset: int, whence: int = 0, /) -> int:
        return self._handle.seek(offset, whence)

    def read(self, size: int = -1, /) -> bytes:
        if size > MAX_DIRECTORY_BYTES:
            raise InputError(
                f"{self._archive}: its list of files is over {MAX_DIRECTORY_BYTES // MIB} MiB. "
                "Zip fewer files."
            )
        return self._handle.read(size)


def _shown(name: str) -> bool:
    return not name.startswith((".", "~$")) and name != "__MACOSX"


def _stamp(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@lru_cache(maxsize=2)
def _outer_archive(path: Path, stamp: tuple[int, ...], process: int) -> zipfile.ZipFile:
    """Reads the directory once, not once per member. A forked process needs its own offset."""
    return zipfile.ZipFile(path)


def limit_count(place: object, count: int) -> None:
    if count > MAX_FILES:
        raise InputError(f"{place}: it holds over {MAX_FILES:,} files. Name a smaller folder.")


def _limit_path(place: object, parts: tuple[str, ...]) -> None:
    if len(parts) > MAX_DEPTH or sum(map(len, parts)) > MAX_NAME_LENGTH:
        raise InputError(
            f"{place}: a path in it is over {MAX_DEPTH} folders deep or {MAX_NAME_LENGTH:,} "
            "characters long. Move the recordings nearer to the top."
        )


@contextmanager
def _explained(file: File) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        why = cause(error) or "it is cut short"
        raise InputError(f"{file}: it cannot be unpacked ({why}). Copy it again.") from None
    except OSError as error:
        raise InputError(f"{file}: it cannot be read ({cause(error)}). Check the file.") from None
