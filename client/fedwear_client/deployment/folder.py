"""All that a device keeps. Only its user may enter, and its keys never leave."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import Field

from fedwear_client.core.backend import Load
from fedwear_client.core.device import Device
from fedwear_client.core.ledger import LEDGER_FILE, Ledger
from fedwear_client.core.policy import POLICY_FILE, Policy
from fedwear_client.recordings.prepared import Prepared
from fedwear_common.errors import InputError
from fedwear_common.protocol.identities import (
    NAME,
    Card,
    Document,
    Invitation,
    private_pem,
    public_pem,
    read_private_key,
    sign,
)
from fedwear_common.protocol.joining import Withdrawal
from fedwear_common.protocol.secure_aggregation.roster import new_identity, public_identity
from fedwear_common.signals.reading_options import NO_OPTIONS, ReadingOptions
from fedwear_common.signals.sensors import Preparation
from fedwear_common.storage import MODEL_FILE, new_private_folder, write_atomically, write_secret
from fedwear_common.stored import read_secret

CARD_FILE = "card.json"
MODELS_FOLDER = "models"
_CONSENT, _SCORES, _WITHDRAWAL = "consent.json", "scores.json", "withdrawal.json"
_NODE_KEY, _IDENTITY, _CACHE, _OUTBOX = "node.key", "identity.key", "cache", "outbox.msgpack"
_MOST_CACHED, _MOST_MODELS = 4, 50


class Consent(Document):
    """What the owner agreed to, and when. Nothing else is acted on."""

    remedy = "Name a folder that `fedwear device init` made."
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    data: str
    reading: ReadingOptions = NO_OPTIONS
    policy: Policy
    invitation: Invitation | None = None
    withdrawn: bool = False


class OwnScores(Document):
    """The scores of the last model that the server delivered, on this device's labelled windows."""

    remedy = "Delete it: it is written again after the next study."
    trained_on_it: bool
    tasks: dict[str, dict[str, float]]


@dataclass(frozen=True)
class DeviceFolder:
    path: Path

    @classmethod
    def create(cls, path: Path, name: str, consent: Consent, ask: Callable[[], None]) -> Self:
        """Makes a device. `ask` gets the owner's agreement or raises, before anything is kept."""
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
            consent.policy.write(draft / POLICY_FILE)
            Ledger.create(draft / LEDGER_FILE)
            consent.replace(at=datetime.now(UTC)).write(draft / _CONSENT)
        return cls(path)

    @property
    def exists(self) -> bool:
        return (self.path / _CONSENT).exists()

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
        """Returns the policy in the file, which the owner may not have agreed to yet."""
        return Policy.read(self.path / POLICY_FILE)

    def consent(self) -> Consent:
        return Consent.read(self.path / _CONSENT)

    def standing_consent(self) -> Consent:
        if (consent := self.consent()).withdrawn:
            raise InputError(f"{self.path}: its owner has withdrawn. It cannot join again.")
        return consent

    def stamp(self) -> tuple[int, ...]:
        """Returns a value that changes with the consent or the policy, even if a file is moved."""
        try:
            return tuple((self.path / name).stat().st_mtime_ns for name in (_CONSENT, POLICY_FILE))
        except OSError:
            return ()

    def record(self, **changes: object) -> None:
        self.consent().replace(at=datetime.now(UTC), **changes).write(self.path / _CONSENT)

    def agree(self, consent: Consent) -> None:
        """Replaces the consent, and the policy's file with it."""
        consent.policy.write(self.path / POLICY_FILE)
        consent.replace(at=datetime.now(UTC)).write(self.path / _CONSENT)

    def keys(self) -> tuple[ec.EllipticCurvePrivateKey, bytes]:
        remedy = "Restore the device's keys from a copy."
        node_key = read_private_key(self.path / _NODE_KEY, remedy)
        return node_key, read_secret(self.path / _IDENTITY, remedy)

    def device(self, consent: Consent, load: Load) -> Device:
        # Imported here, so that joining and withdrawing do not wait for torch.
        from fedwear_client.backends.pytorch.backend import TorchBackend

        self.ledger.checked("Restore it: a device never starts a new one.")
        invitation, name, identity = consent.invitation, self.card().name, self.keys()[1]
        approved = invitation.roster if invitation else {}
        roster = {peer: bytes.fromhex(public) for peer, public in approved.items()}
        roster[name] = public_identity(identity)
        helper_key = invitation.helper_key if invitation else None
        return Device(
            name,
            TorchBackend(name, load, identity),
            consent.policy,
            self.ledger,
            identity,
            roster,
            deployed=True,
            helper_key=bytes.fromhex(helper_key) if helper_key else None,
            outbox=self.path / _OUTBOX,
        )

    def install_model(self, draft: Path) -> None:
        """Makes a delivered file the device's model, and keeps the one before it in `models`."""
        if self.model.exists() and (earlier := self.model.read_bytes()) != draft.read_bytes():
            kept = self.path / MODELS_FOLDER
            kept.mkdir(exist_ok=True)
            delivered = datetime.fromtimestamp(self.model.stat().st_mtime, UTC)
            write_atomically(kept / f"{delivered:%Y%m%d-%H%M%S-%f}.safetensors", earlier)
            for oldest in sorted(kept.glob("[0-9]*.safetensors"))[:-_MOST_MODELS]:
                oldest.unlink()
        self.scores.unlink(missing_ok=True)
        draft.replace(self.model)

    def withdraw(self) -> Withdrawal | None:
        """Deletes the keys for good. The ledger stays, as the record of what was spent.

        Returns the notice for the server, which is kept in case the server cannot be reached.
        """
        notice = self.path / _WITHDRAWAL
        with suppress(InputError, OSError):  # Neither a lost key nor a full disk may prevent it.
            card = self.card()
            signature = sign(self.keys()[0], Withdrawal.text(card))
            Withdrawal(name=card.name, signature=signature.hex()).write(notice)
        for name in (_NODE_KEY, _IDENTITY, _OUTBOX):
            (self.path / name).unlink(missing_ok=True)
        self.clear_cache()
        self.record(withdrawn=True)
        return Withdrawal.read(notice) if notice.exists() else None

    def bounded(self, load: Load) -> Load:
        """Limits the cache, in which each preparation that the server chooses leaves a copy."""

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
