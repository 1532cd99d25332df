"""All that is fixed before a study's first round."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from fedwear_common.errors import InputError
from fedwear_common.learning.encoders import ENCODERS
from fedwear_common.learning.model import Model
from fedwear_common.learning.model_file import Provenance
from fedwear_common.learning.spec import (
    MAX_WINDOW,
    MIN_WINDOW,
    Contract,
    FatigueContract,
    ModelSpec,
)
from fedwear_common.privacy.accounting import Guarantee
from fedwear_common.privacy.events import Event
from fedwear_common.protocol.secure_aggregation.roster import threshold
from fedwear_common.settings.schema import Settings
from fedwear_common.signals.features import fixed_features
from fedwear_common.signals.sensors import channel_count
from fedwear_common.signals.views import Augmenter
from fedwear_server.study.schedule import Cohorts
from fedwear_server.study.split import Split


@dataclass(frozen=True)
class Design:
    """`settings` has its sensors, tasks, window and classes filled in."""

    settings: Settings
    split: Split
    initial: tuple[Model, Provenance] | None = None

    def __post_init__(self) -> None:
        self._check_model()
        if self.private:
            self._check_privacy()
        if self.initial:
            self._check_initial(*self.initial)
        elif self.settings.pretrain.objective == "distil":
            raise InputError("A student needs a teacher. Add --from RUN.")

    @property
    def private(self) -> bool:
        return self.settings.privacy.epsilon is not None

    @cached_property
    def cohorts(self) -> Cohorts:
        return Cohorts(self.split.train, self.settings.federation.cohort, self.settings.seed)

    @cached_property
    def spec(self) -> ModelSpec:
        """With linear heads and no projection: the stages that need more add it."""
        data, fatigue = self.settings.data, self.settings.fatigue
        assert data.sensors and data.window and data.tasks is not None
        window = self._samples("data.window", data.window)
        tired = None
        if "fatigue" in data.tasks:
            long = self._samples("fatigue.window", fatigue.window)
            tired = FatigueContract(window=long, cutoff=fatigue.cutoff, range=fatigue.range)
        contract = Contract(
            sensors=data.sensors,
            rate=data.rate,
            window=window,
            hop=max(1, round(window * (1 - data.overlap))),
            classes=(data.classes or ()) if "activity" in data.tasks else (),
            fatigue=tired,
        )
        architecture = self.settings.model.replace(hidden=0, projection=())
        return ModelSpec(contract=contract, architecture=architecture)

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
        return self.initial[1].subjects if self.initial and not self.settings.initial.public else {}

    def first_model(self) -> Model:
        model = Model.initial(self.spec, self.settings.seed)
        parts = ["scaling"] if self.teacher else ["scaling", "encoder"]
        return model.adopt(self.initial[0], parts) if self.initial else model

    @property
    def teacher(self) -> Model | None:
        distils = self.settings.pretrain.objective == "distil"
        return self.initial[0] if self.initial and distils else None

    def _samples(self, name: str, seconds: float) -> int:
        samples = round(seconds * self.settings.data.rate)
        if not MIN_WINDOW <= samples <= MAX_WINDOW:
            raise InputError(
                f"{name}: {seconds:g} s is {samples} samples, and a window has {MIN_WINDOW} to "
                f"{MAX_WINDOW}. Change it or data.rate."
            )
        return samples

    def _check_model(self) -> None:
        settings, contract = self.settings, self.spec.contract
        model, kind = settings.model, ENCODERS[settings.model.encoder]
        blank = torch.zeros(1, contract.window, channel_count(contract.sensors))
        shortest = min(
            Augmenter(stage.views, contract.sensors, np.random.default_rng(0))(blank).shape[1]
            for stage in (settings.pretrain, settings.finetune)
        )
        if len(contract.classes) == 1:
            raise InputError(
                f"{contract.classes[0]!r} is the only activity, so there is nothing to tell apart. "
                "Label another, or leave activity out of data.tasks."
            )
        if contract.fatigue and contract.fatigue.window < contract.window:
            raise InputError("fatigue.window is shorter than data.window. Lengthen it.")
        if shortest < kind.shortest:
            raise InputError(
                f"The {model.encoder} encoder needs {kind.shortest} samples, and the views leave "
                f"{shortest}. Lengthen data.window."
            )
        if model.inputs != "raw" and model.scaling == "channel":
            raise InputError('Scaling by channel hides gravity: it needs model.inputs = "raw".')
        if kind.width == 0 and not contract.tasks:
            raise InputError(
                "There is nothing to train: no labels and no encoder. To pretrain under DP, set "
                "privacy.shares.pretrain=1; otherwise name data.tasks."
            )
        features = fixed_features(blank, contract.sensors, contract.rate, model.features)
        if contract.classes and not (kind.width or features.shape[1]):
            raise InputError(
                "The activity head has no inputs. Add acc or gyro, an encoder, or "
                'model.features = "rich", or set data.tasks=fatigue.'
            )

    def _check_privacy(self) -> None:
        privacy = self.settings.privacy
        if privacy.unit == "segment" and self.spec.contract.fatigue:
            raise InputError(
                "A fatigue score spans many segments, so the segment unit does not hide it. "
                "Use --unit subject, or --set data.tasks=activity."
            )
        smallest = min(map(len, self.cohorts.census()))
        if privacy.trust == "distributed" and threshold(smallest) <= privacy.colluders:
            raise InputError(
                f"Too few subjects: a cohort of {smallest} cannot hide its noise from "
                f"{privacy.colluders} colluders. Add subjects, or use --trust local."
            )

    def _check_initial(self, model: Model, provenance: Provenance) -> None:
        run = self.settings.initial.run
        if not model.width:
            raise InputError(f"{run}: its model has no encoder. Start from a run that trained one.")
        has, wanted = (_encoder_of(s, alike=not self.teacher) for s in (model.spec, self.spec))
        if has != wanted:
            raise InputError(
                f"{run}: its encoder is for {has}, and this study asks for {wanted}. "
                "Leave those settings unset."
            )
        if self.settings.initial.public:
            return
        remedy = "If its subjects are other people, add --set initial.public=true."
        if seen := [
            s for s in (*self.split.test, *self.split.validation) if s in provenance.subjects
        ]:
            raise InputError(
                f"{run}: it trained on subject {seen[0]!r}, who would not be unseen. "
                f"Hold out the same subjects. {remedy}"
            )
        if self.private and not provenance.private:
            raise InputError(f"{run}: it was trained without DP, so no epsilon holds. {remedy}")


def _encoder_of(spec: ModelSpec, *, alike: bool) -> str:
    """What two models must share: their input, and if they are to be `alike`, their layers."""
    contract, model = spec.contract, spec.architecture
    signal = f"{'+'.join(contract.sensors)} at {contract.rate:g} Hz, scaled by {model.scaling}"
    return f"{signal} ({model.encoder}, {model.inputs} inputs)" if alike else signal
