"""The simulated devices of one study."""

import hmac
import os
import shutil
from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from pathlib import Path
from typing import Self
from urllib.parse import quote

from pydantic import Field

from fedwear_client.backends.pytorch.backend import TorchBackend
from fedwear_client.backends.pytorch.spill import Spill
from fedwear_client.core.device import Device
from fedwear_client.core.ledger import Ledger
from fedwear_client.core.policy import POLICY_FILE, Policy
from fedwear_common.errors import InputError
from fedwear_common.learning.model_file import MODEL_FILE
from fedwear_common.privacy.events import Event
from fedwear_common.protocol.secure_aggregation.roster import MIN_COHORT, Roster, public_identity
from fedwear_common.record import Record
from fedwear_common.signals.reading_options import ReadingOptions
from fedwear_common.storage import write_secret
from fedwear_common.stored import SECRET_BYTES, read_secret
from fedwear_server.launch.finishing import SECRET_FILE
from fedwear_server.results.run_folder import DEVICES_FOLDER
from fedwear_server.study.design import Design
from fedwear_server.study.history import CHECKPOINT_FILE
from fedwear_simulation.datasets.dataset import Dataset


class Population(Record):
    """All that a host needs to stand in for any subject. Every path in it is absolute."""

    data: str
    reading: ReadingOptions
    folder: str
    policy: Policy
    evaluated: tuple[str, ...]
    secret: bytes = Field(repr=False)
    cohort_size: int = 0
    helper_key: bytes | None = None

    @classmethod
    def set_up(cls, dataset: Dataset, design: Design, run: Path) -> Self:
        """Gives each device a policy that allows exactly this study, and a ledger for this run."""
        privacy, devices = design.settings.privacy, run / DEVICES_FOLDER
        policy = Policy(
            private=design.private,
            epsilon=privacy.epsilon or Policy().epsilon,
            delta=privacy.delta,
            unit=privacy.unit,
            segment_seconds=design.guarantee.seconds,
            trust=privacy.trust,
            colluders=privacy.colluders,
            smallest_cohort=min(MIN_COHORT, design.cohorts.size),
            require_masks=design.settings.federation.secure_sum,
            sensors=design.spec.contract.sensors,
        )
        secret = os.urandom(SECRET_BYTES)
        if design.private and ((run / CHECKPOINT_FILE).exists() or devices.exists()):
            secret = _reopen(devices, design)
        elif design.private:
            _enrol(devices, design, policy, secret)
        evaluated = (*design.split.test, *design.split.validation)
        return cls(
            data=dataset.location,
            reading=design.settings.data.reading,
            folder=str(devices),
            policy=policy,
            evaluated=evaluated,
            secret=secret,
            cohort_size=design.cohorts.size,
        )

    def device(
        self, dataset: Dataset, roster: Roster, subject: str, spill: Spill | None = None
    ) -> Device:
        return Device(
            subject=subject,
            backend=TorchBackend(
                subject, partial(dataset.load, subject), _identity(self.secret, subject), spill
            ),
            policy=self.policy.replace(share_score=subject in self.evaluated),
            ledger=Ledger(_ledger_path(Path(self.folder), subject), synced=False),
            identity=_identity(self.secret, subject),
            roster=roster,
            helper_key=self.helper_key,
        )

    def roster(self, dataset: Dataset) -> Roster:
        return _Roster(self.secret, dataset)


def _ledger_path(devices: Path, subject: str) -> Path:
    return devices / f"{quote(subject, safe='')}.sqlite"


def _identity(secret: bytes, subject: str) -> bytes:
    return hmac.digest(secret, subject.encode(), "sha256")


def _reopen(devices: Path, design: Design) -> bytes:
    """Returns the devices' secret. It first reads each ledger, since damage silences a device."""
    remedy = "Restore it, or start a new run."
    if not devices.exists():
        raise InputError(f"{devices}: the devices' ledgers are gone with this folder. {remedy}")
    for subject in design.split.train:
        Ledger(_ledger_path(devices, subject)).checked(remedy)
    if (devices.parent / MODEL_FILE).exists():  # Training is over, and scoring needs no secret.
        return os.urandom(SECRET_BYTES)
    return read_secret(devices / SECRET_FILE, remedy)


def _enrol(devices: Path, design: Design, policy: Policy, secret: bytes) -> None:
    """Creates all the ledgers or none. Each starts with the spend that `--from` carries."""
    draft = devices.with_name(f".{devices.name}.part")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(mode=0o700)
    write_secret(draft / SECRET_FILE, secret)
    policy.write(draft / POLICY_FILE)
    # Making a ledger waits on the disk, so alike ones are copies.
    made: dict[tuple[Event, ...], Path] = {}
    for subject in design.split.train:
        path, carried = _ledger_path(draft, subject), design.inherited.get(subject, ())
        if carried in made:
            shutil.copy(made[carried], path)
        else:
            made[carried] = Ledger.create(path, carried).path
    draft.rename(devices)


class _Roster(Mapping[str, bytes]):
    """Derives each public key when it is needed, so a large population costs nothing up front."""

    def __init__(self, secret: bytes, dataset: Dataset) -> None:
        self._subjects = frozenset(dataset.subjects)
        self._key = lru_cache(maxsize=2048)(lambda name: public_identity(_identity(secret, name)))

    def __getitem__(self, subject: str) -> bytes:
        if subject not in self._subjects:
            raise KeyError(subject)
        return self._key(subject)

    def __iter__(self) -> Iterator[str]:
        return iter(self._subjects)

    def __len__(self) -> int:
        return len(self._subjects)
