"""All that a device keeps. Only its user may enter, and its keys never leave."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from cryptography.hazmat.primitives.asymmetric import ec

from fedwear_client.backends.pytorch.backend import TorchBackend
from fedwear_client.core.backend import Load
from fedwear_client.core.device import Device
from fedwear_client.core.ledger import LEDGER_FILE, Ledger
from fedwear_client.core.policy import POLICY_FILE, Policy
from fedwear_client.recordings.prepared import Prepared
from fedwear_common.errors import InputError
from fedwear_common.learning.model_file import MODEL_FILE
from fedwear_common.protocol.identities import (
    NAME,
    Card,
    Document,
    Invitation,
    private_pem,
    public_pem,
    read_private_key,
)
from fedwear_common.protocol.secure_aggregation.roster import new_identity, public_identity
from fedwear_common.settings.schema import TaskName
from fedwear_common.signals.sensors import Preparation
from fedwear_common.storage import new_private_folder, write_secret
from fedwear_common.stored import read_secret

CARD_FILE = "card.json"
_CONSENT, _SCORES = "consent.json", "scores.json"
_NODE_KEY, _IDENTITY, _CACHE = "node.key", "identity.key", "cache"
_MOST_CACHED = 4


class Consent(Document):
    """What the owner agreed to, and when. Nothing else is acted on."""

    remedy = "Name a folder that `fedwear device init` made."
    at: datetime
    data: str
    policy: Policy
    invitation: Invitation | None = None
    withdrawn: bool = False


class OwnScores(Document):
    """Of the last model that the server delivered, on this device's labelled windows."""

    remedy = "Delete it: it is written again after the next study."
    trained_on_it: bool
    tasks: dict[TaskName, dict[str, float]]


@dataclass(frozen=True)
class DeviceFolder:
    path: Path

    @classmethod
    def create(
        cls, path: Path, name: str, data: str, policy: Policy, ask: Callable[[], None]
    ) -> Self:
        """`ask` gets the owner's agreement or raises, once the name and the path will do."""
        if not re.fullmatch(NAME, name):
            raise InputError(f"--name {name!r}: use up to 64 letters, digits, '.', '_' and '-'.")
        node_key, identity = ec.generate_private_key(ec.SECP256R1()), new_identity()
        with new_private_folder(path) as draft:
            ask()
            write_secret(draft / _NODE_KEY, private_pem(node_key))
            write_secret(draft / _IDENTITY, identity)
            public = public_pem(node_key.public_key())
            card = Card(name=name, node_key=public, identity=public_identity(identity).hex())
            card.write(draft / CARD_FILE)
            policy.write(draft / POLICY_FILE)
            Ledger.create(draft / LEDGER_FILE)
            Consent(at=datetime.now(UTC), data=data, policy=policy).write(draft / _CONSENT)
        return cls(path)

    @property
    def ledger(self) -> Ledger:
        return Ledger(self.path / LEDGER_FILE)

    @property
    def cache(self) -> Path:
        return self.path.resolve() / _CACHE

    @property
    def model(self) -> Path:
        return self.path / MODEL_FILE

    @property
    def scores(self) -> Path:
        return self.path / _SCORES

    def card(self) -> Card:
        return Card.read(self.path / CARD_FILE)

    def policy(self) -> Policy:
        """As the file stands, which the owner may not have agreed to yet."""
        return Policy.read(self.path / POLICY_FILE)

    def consent(self) -> Consent:
        return Consent.read(self.path / _CONSENT)

    def standing_consent(self) -> Consent:
        if (consent := self.consent()).withdrawn:
            raise InputError(f"{self.path}: its owner has withdrawn. It cannot join again.")
        return consent

    def stamp(self) -> tuple[int, ...]:
        """Changes when the owner changes their mind. An editor may move a file away to save it."""
        try:
            return tuple((self.path / name).stat().st_mtime_ns for name in (_CONSENT, POLICY_FILE))
        except OSError:
            return ()

    def record(self, **changes: object) -> None:
        self.consent().replace(at=datetime.now(UTC), **changes).write(self.path / _CONSENT)

    def keys(self) -> tuple[ec.EllipticCurvePrivateKey, bytes]:
        remedy = "Restore the device's keys from a copy."
        node_key = read_private_key(self.path / _NODE_KEY, remedy)
        return node_key, read_secret(self.path / _IDENTITY, remedy)

    def device(self, consent: Consent, load: Load) -> Device:
        self.ledger.checked("Restore it: a device never starts a new one.")
        approved = consent.invitation.roster if consent.invitation else {}
        roster = {name: bytes.fromhex(public) for name, public in approved.items()}
        name, identity = self.card().name, self.keys()[1]
        return Device(
            name,
            TorchBackend(name, load, identity),
            consent.policy,
            self.ledger,
            identity,
            roster,
            deployed=True,
        )

    def withdraw(self) -> None:
        """For good: the keys go. The ledger stays, as the record of what was spent."""
        for name in (_NODE_KEY, _IDENTITY):
            (self.path / name).unlink(missing_ok=True)
        self.clear_cache()
        self.record(withdrawn=True)

    def bounded(self, load: Load) -> Load:
        """The server chooses how recordings are prepared, and each way leaves a copy on disk."""

        def loaded(preparation: Preparation) -> Prepared:
            prepared = load(preparation)
            self.clear_cache(keep=_MOST_CACHED)
            return prepared

        return loaded

    def clear_cache(self, keep: int = 0) -> None:
        """Deletes all but the newest `keep` files."""
        files = [file for file in self.cache.rglob("*") if file.is_file()]
        if keep:
            files = sorted(files, key=lambda file: -file.stat().st_mtime_ns)[keep:]
        for file in files:
            file.unlink(missing_ok=True)
