"""Fetching a published file once, whole and verified."""

import hashlib
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from rich.console import Console
from rich.progress import (
    BarColumn,
    DownloadColumn,
    Progress,
    TimeRemainingColumn,
    TransferSpeedColumn,
)

from fedwear_common.storage import cache_folder, write_atomically

TIMEOUT_SECONDS = 5.0  # For each wait on the network: a slow line finishes, a dead one fails soon.


class DownloadError(Exception):
    """The message is the cause alone. The caller knows the remedy."""


@dataclass(frozen=True)
class Download:
    """`blob_id` is the file's git blob id, which anyone can compare with its repository."""

    url: str
    blob_id: str
    largest_bytes: int

    @property
    def path(self) -> Path:
        return cache_folder() / self.url.rpartition("/")[2]

    def fetch(self) -> Path:
        """Returns the cached file. Only verified bytes ever get its name."""
        try:
            if not self.path.is_file():
                content = self._receive()
                if blob_id(content) != self.blob_id:
                    raise DownloadError("the file does not match its published checksum")
                write_atomically(self.path, content)
        except (OSError, HTTPException) as error:
            raise DownloadError(str(getattr(error, "reason", None) or error)) from error
        return self.path

    def _receive(self) -> bytes:
        content = bytearray()
        parts = BarColumn(), DownloadColumn(), TransferSpeedColumn(), TimeRemainingColumn()
        with (
            urlopen(self.url, timeout=TIMEOUT_SECONDS) as response,
            Progress("{task.description}", *parts, console=Console(stderr=True)) as progress,
        ):
            promised = response.length
            task = progress.add_task(self.path.name, total=promised)
            while chunk := response.read1(1 << 20):
                content += chunk
                if max(len(content), promised or 0) > self.largest_bytes:
                    raise DownloadError(f"the file is larger than {self.largest_bytes:,} bytes")
                progress.advance(task, len(chunk))
        if len(content) < (promised or 0):
            raise DownloadError(
                f"the connection ended after {len(content):,} of {promised:,} bytes"
            )
        return bytes(content)


def blob_id(content: bytes) -> str:
    digest = hashlib.sha1(b"blob %d\0" % len(content))
    digest.update(content)
    return digest.hexdigest()
