"""What a server records about a study, so that it can show it and go on with it after a crash."""

import hashlib
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal, Self

from fedwear_common.privacy.accounting import Guarantee
from fedwear_common.privacy.events import Event
from fedwear_common.protocol.identities import Document
from fedwear_common.record import Record
from fedwear_server.deployment.folder import SECRET, ServerFolder

_STUDIES, _CURRENT = "studies", "current"


class Patience(Record):
    """How long a study waits, in seconds, and for how many devices.

    Attributes:
        deadline: For one answer from a connected device.
        wait: For enough devices. None is an hour among peers, and without end with a helper.
        quorum: The devices that a round needs. None is over two thirds of those that may answer.
        keep_open: With a helper, how long a round takes more answers than it needs.
    """

    deadline: float = 120
    wait: float | None = None
    quorum: int | None = None
    keep_open: float | None = None


class StudyStatus(Document):
    """A study as its process last left it.

    Attributes:
        run: The run's folder.
        reason: Why it stopped.
        answered, awaited, needed: Of the round that is open. `awaited` says why each is missing.
        together: Its devices must be online together, so `answered` are those that are ready.
        events: Those of the device that has spent the most.
        ends: When it should finish, at its pace so far.
        unscored, undelivered: Once it has finished, the devices that it is still to reach.
        keeping_scores: The held-out devices that are known not to share their own score.
        last_seen: The Unix time at which each device last connected, or first could have.
    """

    remedy = "Delete it, and continue the study with `fedwear server run --resume`."
    run: str
    state: Literal["starting", "running", "stopped", "finished"] = "starting"
    reason: str = ""
    patience: Patience = Patience()
    stage: str = ""
    rounds_done: int = 0
    rounds: int = 0
    answered: tuple[str, ...] = ()
    awaited: dict[str, str] = {}
    needed: int = 0
    together: bool = False
    events: tuple[Event, ...] = ()
    guarantee: Guarantee | None = None
    budget: float | None = None
    ends: datetime | None = None
    unscored: tuple[str, ...] = ()
    undelivered: tuple[str, ...] = ()
    keeping_scores: tuple[str, ...] = ()
    last_seen: dict[str, float] = {}

    @property
    def busy(self) -> bool:
        """It has rounds to run. A finished study may have one, to pool the scores of latecomers."""
        return self.state in ("starting", "running") or self.needed > 0


@dataclass(frozen=True)
class StudyFolder:
    """One study's place in the server's folder. Only the holder of `study_lock` writes there."""

    path: Path

    @classmethod
    def of(cls, server: ServerFolder, run_id: str) -> Self:
        return cls(server.path / _STUDIES / hashlib.sha256(run_id.encode()).hexdigest()[:16])

    @classmethod
    def current(cls, server: ServerFolder) -> Self | None:
        """Returns the study that the server ran last."""
        link = server.path / _STUDIES / _CURRENT
        return cls(link.with_name(link.readlink().name)) if link.is_symlink() else None

    @property
    def stop_file(self) -> Path:
        """It exists once the operator has asked the study to stop."""
        return self.path / "stop"

    def status(self) -> StudyStatus | None:
        file = self.path / "status.json"
        return StudyStatus.read(file) if file.exists() else None

    def save(self, status: StudyStatus) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        status.write(self.path / "status.json")

    def make_current(self) -> None:
        self.stop_file.unlink(missing_ok=True)
        draft = self.path.with_name(f".{_CURRENT}")
        draft.unlink(missing_ok=True)
        draft.symlink_to(self.path.name)
        draft.replace(self.path.with_name(_CURRENT))


def study_lock(server: ServerFolder) -> Path:
    """Returns the file that a running study locks. A device holds the keys of one sum at a time."""
    return server.path / SECRET


def current_status(server: ServerFolder) -> StudyStatus | None:
    study = StudyFolder.current(server)
    return study.status() if study else None
