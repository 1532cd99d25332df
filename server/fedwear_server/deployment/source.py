"""A server's enrolled devices, as the subjects of a run."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from fedwear_common.errors import InputError
from fedwear_common.learning.spec import Contract
from fedwear_common.names import natural
from fedwear_common.settings.schema import Settings
from fedwear_common.settings.targets import public_targets
from fedwear_common.signals.sensors import SENSORS
from fedwear_server.deployment.folder import ServerFolder
from fedwear_server.privacy.participants import Marks, mark
from fedwear_server.results.run_folder import Config, Origin, versions
from fedwear_server.study.split import Split, splits


@dataclass(frozen=True)
class DeviceSource:
    """A `SubjectSource` whose subjects are the devices that were enrolled when the run began.

    Attributes:
        stored: The configuration of a run that resumes.
        named_test: The user chose the test devices.
        training: How many devices are likely to train, once that is known.
    """

    server: ServerFolder
    subjects: tuple[str, ...]
    stored: Config | None
    named_test: bool
    training: int | None = None

    @classmethod
    def open(
        cls, server: ServerFolder, settings: Settings, stored: Config | None
    ) -> "DeviceSource":
        server.authority()
        server.secret()
        names = sum(dict(stored.origin.splits[0]).values(), ()) if stored else server.devices()
        named = stored is not None or settings.data.test_subjects is not None
        return cls(server, tuple(sorted(names, key=natural)), stored, named)

    def splits(self, settings: Settings) -> list[Split]:
        if settings.data.folds:
            raise InputError("A deployment trains one model. Use --test-subjects instead of folds.")
        return splits(settings, self.subjects, None)

    def complete(self, settings: Settings, split: Split) -> Settings:
        """Requires what a simulation would read from the data, and chooses the aggregation."""
        data, federation = settings.data, settings.federation
        why = "The server cannot look at the data."
        if not (data.sensors and data.window):
            wanted = {"--sensors acc,...": data.sensors, "--set data.window=SECONDS": data.window}
            why += f" Add {' and '.join(remedy for remedy, given in wanted.items() if not given)}."
            public_targets(settings, why)
            raise InputError(why)
        if federation.availability != "always":
            raise InputError("federation.availability is for `fedwear simulate`. Leave it out.")
        if data.label_fraction < 1 and settings.privacy.epsilon is None:
            raise InputError(
                "Without --epsilon, real devices refuse --label-fraction, since a sum over a few "
                "windows can show them. Leave it out, or try it in `fedwear simulate`."
            )
        settings = public_targets(settings, why)
        sensors = tuple(name for name in SENSORS if name in data.sensors)
        if federation.secure_sum and self.server.site().helper and not self.stored:
            federation = federation.replace(aggregation=federation.aggregation or "helper")
        return settings.replace(
            data=settings.data.replace(source=None, sensors=sensors), federation=federation
        )

    def origin(self, settings: Settings, splits: Sequence[Split]) -> Origin:
        return Origin(
            data=f"{len(self.subjects)} devices",
            synthetic=bool(self.stored and self.stored.origin.synthetic),
            fingerprint=hashlib.sha256(self.server.authority().encode()).hexdigest(),
            versions=versions(),
            splits=tuple(splits),
        )

    def marks(self, subjects: Sequence[str], contract: Contract, *, public: bool) -> Marks:
        cards = self.server.devices()
        return {s: [mark("identity", cards[s].identity)] for s in subjects if s in cards}

    def title(self, split: Split) -> str:
        training = len(split.train) if self.training is None else self.training
        return f"{training} of {len({*self.subjects, *self.server.devices()})} devices"
