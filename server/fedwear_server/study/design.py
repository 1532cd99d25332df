"""All that is fixed before a study's first round."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from fedwear_common.errors import InputError
from fedwear_common.learning.encoders import ENCODERS, BuiltIn
from fedwear_common.learning.model import Model
from fedwear_common.learning.model_file import Provenance
from fedwear_common.learning.public import MOTION_SENSORS, PublicEncoder, Whitening, public_encoder
from fedwear_common.learning.spec import Contract, ModelSpec
from fedwear_common.learning.trial import check_sensors_count
from fedwear_common.privacy.accounting import Guarantee
from fedwear_common.privacy.events import Aggregation, Event
from fedwear_common.protocol.secure_aggregation.roster import threshold
from fedwear_common.settings.names import short_name
from fedwear_common.settings.schema import Settings
from fedwear_common.signals.sensors import SENSORS, channel_count
from fedwear_common.signals.views import Augmenter
from fedwear_common.targets.kinds import MAX_WINDOW, MIN_WINDOW, Classification, Regression, Target
from fedwear_server.study.schedule import Cohorts, choose_aggregation, cohort_size
from fedwear_server.study.split import Split


@dataclass(frozen=True)
class Design:
    """A study's settings and subjects, which are checked against each other.

    Attributes:
        settings: They have their sensors, rate, window and targets filled in.
        initial: The model that `--from` names, with what it has cost this study's subjects.
    """

    settings: Settings
    split: Split
    initial: tuple[Model, Provenance] | None = None

    def __post_init__(self) -> None:
        self._check_model()
        if self.private:
            self._check_privacy()
        if not self.initial and self.settings.pretrain.objective == "distil":
            raise InputError("A student needs a teacher. Add --from RUN.")

    @property
    def private(self) -> bool:
        return self.settings.privacy.epsilon is not None

    @property
    def by_segment(self) -> bool:
        return self.private and self.settings.privacy.unit == "segment"

    @cached_property
    def cohorts(self) -> Cohorts:
        train = self.split.train
        return Cohorts(train, cohort_size(self.settings, len(train)), self.settings.seed)

    @property
    def aggregation(self) -> Aggregation | None:
        """The protocol of its masked sums, or None if they are not masked."""
        return choose_aggregation(self.settings, len(self.split.train))

    @cached_property
    def spec(self) -> ModelSpec:
        """The model with linear heads and no projection. The stages that need more add it."""
        data = self.settings.data
        assert data.sensors and data.window and data.rate
        window = self._samples("data.window", data.window)
        contract = Contract(
            sensors=data.sensors,
            rate=data.rate,
            lowest_rate=data.lowest_rate,
            window=window,
            hop=self._hop(window),
            targets=tuple(self._target(name, window) for name in self.settings.targets),
        )
        architecture = self.settings.model.architecture().replace(projection=())
        if absent := [name for name in architecture.sensors or () if name not in data.sensors]:
            raise InputError(f"The encoder needs the sensor {absent[0]}. Add it to --sensors.")
        own = tuple(name for name in SENSORS if name in (architecture.sensors or data.sensors))
        architecture = architecture.replace(sensors=None if own == data.sensors else own)
        components = self.private and self.settings.privacy.linear.method == "components"
        return ModelSpec(contract=contract, architecture=architecture, components=components)

    def with_hidden(self, targets: Collection[str]) -> ModelSpec:
        """Returns the spec in which these targets' heads have the hidden layer of the settings."""
        widths = []
        for name, own in self.settings.targets.items():
            usual = self.settings.model.hidden if own.kind == "classification" else 0
            widths.append((usual if own.hidden is None else own.hidden) * (name in targets))
        return self.spec.replace(hidden=widths if any(widths) else ())

    @property
    def guarantee(self) -> Guarantee:
        privacy, contract = self.settings.privacy, self.spec.contract
        seconds = contract.window / contract.rate
        return Guarantee(
            privacy.unit, privacy.trust, privacy.delta, seconds, colluders=privacy.colluders
        )

    @property
    def inherited(self) -> dict[str, tuple[Event, ...]]:
        """What the initial model has already cost, and whom."""
        return self.initial[1].subjects if self.initial else {}

    @property
    def public_start(self) -> PublicEncoder | None:
        """The public weights that the study's encoder starts from, if it does."""
        model = self.settings.model
        return (
            public_encoder(model.public_file) if model.starts_public and not self.initial else None
        )

    @property
    def public_sources(self) -> tuple[str, ...]:
        """The public data sets that shaped the starting encoder."""
        if self.initial:
            return self.initial[1].public_sources
        return self.public_start.sources if self.public_start else ()

    @property
    def public_components(self) -> Whitening | None:
        """The components of public recordings, if they are of this model's inputs."""
        model, moving = self.settings.model, set(MOTION_SENSORS) & set(self.spec.contract.sensors)
        if not model.starts_public or (model.features, {*self.spec.encoder_sensors}) != (
            "rich",
            moving,
        ):
            return None
        return public_encoder(self.settings.model.public_file).whitening[self.spec.encoder_sensors]

    @property
    def tunes_first(self) -> bool:
        """Whether DP-SGD trains the encoder before the heads are fitted on its components.

        Whitening a random encoder magnifies its weakest directions, which any later step upsets.
        """
        return self.spec.components and not (self.initial or self.settings.model.starts_public)

    def first_model(self) -> Model:
        model = Model.initial(self.spec, self.settings.seed)
        if self.public_start:
            model.encoder.load_state_dict(self.public_start.weights)
        parts = ["scaling"] if self.teacher else ["scaling", "encoder"]
        return model.adopt(self.initial[0], parts) if self.initial else model

    @property
    def teacher(self) -> Model | None:
        distils = self.settings.pretrain.objective == "distil"
        return self.initial[0] if self.initial and distils else None

    def _target(self, name: str, window: int) -> Target:
        own = self.settings.targets[name]
        if own.window:
            setting = short_name(f"targets.{name}.window")
            if (length := self._samples(setting, own.window)) < window:
                raise InputError(f"{setting} is shorter than data.window. Lengthen it.")
            window = length
        if own.kind == "regression":
            return Regression(
                name=name, window=window, hop=window, range=own.range, cutoff=own.cutoff
            )
        assert own.classes
        if len(own.classes) == 1:
            raise InputError(
                f"{own.classes[0]!r} is the only class of {name}, so there is nothing to tell "
                f"apart. Label another, or leave {name} out of data.tasks."
            )
        if own.display and len(own.display) != len(own.classes):
            raise InputError(f"targets.{name}.display: name each of {', '.join(own.classes)}.")
        return Classification(
            name=name,
            window=window,
            hop=self._hop(window),
            classes=own.classes,
            display=own.display or (),
        )

    def _hop(self, window: int) -> int:
        return max(1, round(window * (1 - self.settings.data.overlap)))

    def _samples(self, name: str, seconds: float) -> int:
        assert self.settings.data.rate
        samples = round(seconds * self.settings.data.rate)
        if not MIN_WINDOW <= samples <= MAX_WINDOW:
            raise InputError(
                f"{name}: {seconds:g} s is {samples} samples, and a window has {MIN_WINDOW} to "
                f"{MAX_WINDOW}. Change it or data.rate."
            )
        return samples

    def _check_model(self) -> None:
        settings, contract, sensors = self.settings, self.spec.contract, self.spec.encoder_sensors
        model, entry = settings.model, ENCODERS[settings.model.encoder]
        blank = torch.zeros(1, contract.window, channel_count(sensors))
        shortest = min(
            Augmenter(stage.views, sensors, np.random.default_rng(0))(blank).shape[1]
            for stage in (settings.pretrain, settings.finetune)
        )
        if isinstance(entry, BuiltIn) and shortest < entry.shortest:
            raise InputError(
                f"The {model.encoder} encoder needs {entry.shortest} samples, and the views leave "
                f"{shortest}. Lengthen data.window."
            )
        if model.inputs != "raw" and model.scaling == "channel":
            raise InputError('Scaling by channel hides gravity: it needs model.inputs = "raw".')
        built = Model.initial(self.spec, 0)
        if not (built.width or contract.targets):
            raise InputError(
                "There is nothing to train: no labels and no encoder. To pretrain under DP, set "
                "privacy.shares.pretrain=1; otherwise name data.tasks."
            )
        check_sensors_count(built)

    def _check_privacy(self) -> None:
        privacy, contract = self.settings.privacy, self.spec.contract
        shares, kinds = privacy.shares, {target.kind for target in contract.targets}
        if (
            self.spec.components
            and (shares.pretrain or shares.finetune)
            and kinds == {"regression"}
        ):
            raise InputError(
                "The components of a regression leave out the encoder, so training it would buy "
                "nothing. Add --set privacy.linear.method=sgd."
            )
        if self.by_segment and self.settings.model.personal:
            raise InputError(
                "model.personal ties a person's segments together through their baseline, so the "
                "segment unit does not hide one. Use --unit subject, or leave it out."
            )
        for target in contract.targets if privacy.unit == "segment" else ():
            if target.kind == "regression" or target.window != contract.window:
                raise InputError(
                    f"A label of {target.name} spans many segments, so the segment unit does not "
                    f"hide it. Use --unit subject, or leave {target.name} out of data.tasks."
                )
        smallest = min(map(len, self.cohorts.census()))
        if privacy.trust == "distributed" and threshold(smallest) <= privacy.colluders:
            raise InputError(
                f"Too few subjects: a cohort of {smallest} cannot hide its noise from "
                f"{privacy.colluders} colluders. Add subjects, or use --trust local."
            )
