"""What a device has spent. Rows are only added, and are on disk before anything is computed."""

import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Self

from fedwear_common.errors import InputError, Refusal
from fedwear_common.privacy.accounting import Guarantee, epsilon
from fedwear_common.privacy.events import Event, merge
from fedwear_common.stored import MIB, cause, require_file

LEDGER_FILE = "ledger.sqlite"
_APPLICATION = int.from_bytes(b"fedw")
_FORMAT = 1
_LARGEST_FILE, _LARGEST_ROW = 256 * MIB, 1 << 16  # The file holds over half a million charges.
# EXTRA also syncs the removal of the journal, which is what commits.
_SYNCHRONOUS = {True: "EXTRA", False: "OFF"}
# The tally makes a lost or altered row show as damage, never as a refund.
_SCHEMA = f"""
BEGIN;
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {_FORMAT};
CREATE TABLE charges (at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP, event TEXT NOT NULL);
CREATE TABLE plain (at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP, own_score INTEGER NOT NULL);
CREATE TABLE tally (checksum INTEGER NOT NULL);
INSERT INTO tally VALUES (0);
CREATE TRIGGER no_refund BEFORE DELETE ON charges BEGIN SELECT RAISE(ABORT, 'no refunds'); END;
CREATE TRIGGER no_edit BEFORE UPDATE ON charges BEGIN SELECT RAISE(ABORT, 'no refunds'); END;
COMMIT;
"""


def _checksum(event: str) -> int:
    return zlib.crc32(event.encode())


def _append(database: sqlite3.Connection, event: Event) -> None:
    text = event.model_dump_json()
    database.execute("INSERT INTO charges (event) VALUES (?)", [text])
    database.execute("UPDATE tally SET checksum = checksum + ?", [_checksum(text)])


def _layout(database: sqlite3.Connection) -> list[tuple[str]]:
    return database.execute("SELECT sql FROM sqlite_master ORDER BY name LIMIT 99").fetchall()


@cache
def _usual_layout() -> list[tuple[str]]:
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(_SCHEMA)
        return _layout(database)


def _count_plain(database: sqlite3.Connection, own_score: bool) -> int:
    rows = database.execute("SELECT count(*) FROM plain WHERE own_score = ?", [own_score])
    return int(rows.fetchone()[0])


def _refuse_after_scores(database: sqlite3.Connection) -> None:
    """The server chose the models that were scored, so no epsilon holds against it any more."""
    if _count_plain(database, own_score=True):
        raise Refusal("policy", "this device has shared an exact score, so no epsilon would hold")


def _check_scores(
    database: sqlite3.Connection, spent: tuple[Event, ...], wanted: int, most: int
) -> None:
    if spent:
        raise Refusal("policy", "an exact score would void the epsilon that this device has spent")
    if _count_plain(database, own_score=True) + wanted > most:
        raise Refusal("budget", f"it would take the shared scores past most_scores = {most}")


class Ledger:
    """A device's record of its releases. It holds charges or exact scores, never both anew.

    Args:
        synced: Each charge waits for the disk. Without that it outlives any crash of a process but
            not a power cut, which is enough for the thousands of devices in a simulation.
    """

    def __init__(self, path: Path, *, synced: bool = True) -> None:
        self.path, self._synced = path, synced

    @classmethod
    def create(cls, path: Path, carried: Iterable[Event] = (), *, synced: bool = True) -> Self:
        """Makes the file when a device is set up. A ledger that goes missing is not made anew."""
        path.touch(mode=0o600, exist_ok=False)
        with closing(sqlite3.connect(path)) as database, database:
            database.execute(f"PRAGMA synchronous = {_SYNCHRONOUS[synced]}")
            database.executescript(_SCHEMA)
            for event in carried:
                for _ in range(event.steps):
                    _append(database, event.replace(steps=1))
        return cls(path, synced=synced)

    def events(self) -> tuple[Event, ...]:
        """Returns everything that has been charged."""
        with self._locked() as (_, spent):
            return spent

    def checked(self, remedy: str) -> tuple[Event, ...]:
        """Returns the events for a command, where damage is bad input and not a refusal."""
        try:
            return self.events()
        except Refusal as refusal:
            raise InputError(f"{refusal}. {remedy}") from refusal

    def check_charges(self, events: Sequence[Event], guarantee: Guarantee, budget: float) -> None:
        """Refuses unless all these events could be charged. It records nothing."""
        with self._locked() as (database, spent):
            _refuse_after_scores(database)
        if not epsilon([*spent, *events], guarantee) <= budget:
            raise Refusal("budget", f"the study would take epsilon past {budget:g}")

    def check_scores(self, wanted: int, most: int) -> None:
        """Refuses unless this many more exact scores could be shared. It records nothing."""
        with self._locked() as (database, spent):
            _check_scores(database, spent, wanted, most)

    def charge(self, event: Event, guarantee: Guarantee, budget: float, ahead: int = 1) -> None:
        """Records the event, or refuses if it would take the spend past the budget.

        `ahead` is how many such events the stage expects. If all of them fit, then so does each,
        and that one price is remembered from round to round.
        """
        with self._locked() as (database, spent):
            _refuse_after_scores(database)
            others = [past for past in spent if past.replace(steps=1) != event]
            steps = 1 + sum(past.steps for past in spent if past not in others)
            if not any(
                epsilon([*others, event.replace(steps=count)], guarantee) <= budget
                for count in (max(ahead, steps), steps)
            ):
                raise Refusal("budget", f"this round would take epsilon past {budget:g}")
            _append(database, event)

    def note_score(self, most: int) -> None:
        """Records an exact score, or refuses after any charge or after `most` scores."""
        with self._locked() as (database, spent):
            _check_scores(database, spent, 1, most)
            database.execute("INSERT INTO plain (own_score) VALUES (1)")

    def note_plain(self) -> None:
        """Records a part in a sum without noise, which no epsilon describes."""
        with self._locked() as (database, _):
            database.execute("INSERT INTO plain (own_score) VALUES (0)")

    def count_plain(self, *, own_score: bool) -> int:
        """Returns the number of exact scores, or else of sums without noise."""
        with self._locked() as (database, _):
            return _count_plain(database, own_score)

    @contextmanager
    def _locked(self) -> Iterator[tuple[sqlite3.Connection, tuple[Event, ...]]]:
        """Opens one transaction, so that two processes cannot both spend the last of the budget."""
        try:
            require_file(self.path, _LARGEST_FILE)
            uri = f"{self.path.absolute().as_uri()}?mode=rw"
            with closing(sqlite3.connect(uri, uri=True, timeout=60)) as database, database:
                database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _LARGEST_ROW)
                database.execute(f"PRAGMA synchronous = {_SYNCHRONOUS[self._synced]}")
                database.execute("BEGIN IMMEDIATE")
                yield database, self._read(database)
        except (sqlite3.Error, OSError, ValueError) as error:
            state = "missing, damaged or not writable"
            detail = f"{self.path}: the ledger is {state} ({cause(error)})"
            raise Refusal("ledger", detail) from error

    @staticmethod
    def _read(database: sqlite3.Connection) -> tuple[Event, ...]:
        marks = database.execute("SELECT * FROM pragma_application_id, pragma_user_version")
        # A view in place of a table could run without end.
        if marks.fetchone() != (_APPLICATION, _FORMAT) or _layout(database) != _usual_layout():
            raise ValueError("not a ledger of this version")
        # Reads the table that no checksum covers, so that damage shows before anything is sent.
        database.execute("SELECT sum(own_score) FROM plain").fetchone()
        rows = database.execute(
            "SELECT CAST(event AS TEXT), count(*) FROM charges GROUP BY event ORDER BY min(rowid)"
        ).fetchall()
        tally = database.execute("SELECT checksum FROM tally").fetchall()
        if tally != [(sum(_checksum(text or "") * count for text, count in rows),)]:
            raise ValueError("its rows do not match their checksum")
        return merge(Event.model_validate_json(text).replace(steps=count) for text, count in rows)
