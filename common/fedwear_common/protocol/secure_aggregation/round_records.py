"""Where a helper writes down the rounds that it has answered."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Self

_SCHEMA = "CREATE TABLE rounds (id BLOB PRIMARY KEY, devices BLOB NOT NULL) WITHOUT ROWID"


class MemoryRecord:
    """A record for a helper whose key lasts no longer than the process, as in a simulation."""

    def __init__(self) -> None:
        self._rounds: dict[bytes, bytes] = {}

    def claim(self, round_id: bytes, devices_hash: bytes) -> bool:
        """Returns whether this set of devices is the first, or the same as the first."""
        return self._rounds.setdefault(round_id, devices_hash) == devices_hash


class SqliteRecord:
    """A record on disk, which several threads or processes may share."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def create(cls, path: Path) -> Self:
        """Makes the file, along with a new key. A record that has gone missing is not made anew."""
        path.touch(mode=0o600, exist_ok=False)
        with closing(sqlite3.connect(path)) as database, database:
            database.execute(_SCHEMA)
        return cls(path)

    def claim(self, round_id: bytes, devices_hash: bytes) -> bool:
        """Returns whether this set of devices is the round's one set, once that is on disk.

        Raises:
            OSError: The file is missing, damaged or not writable.
        """
        uri = f"{self.path.absolute().as_uri()}?mode=rw"
        try:
            with closing(sqlite3.connect(uri, uri=True, timeout=60)) as database, database:
                database.execute("PRAGMA synchronous = EXTRA")
                row = round_id, devices_hash
                database.execute("INSERT OR IGNORE INTO rounds VALUES (?, ?)", row)
                first = database.execute("SELECT devices FROM rounds WHERE id = ?", [round_id])
                return bool(first.fetchone() == (devices_hash,))
        except sqlite3.Error as error:
            raise OSError(f"{self.path}: {error}") from error
