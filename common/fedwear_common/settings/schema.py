"""Every setting of a study, with the defaults of the `fast` recipe."""

from itertools import pairwise
from math import pi
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from fedwear_common.plugins import PluginName
from fedwear_common.record import Record
from fedwear_common.signals.reading_options import DeviceName, ReadingOptions, StatedUnits, TimeZone
from fedwear_common.signals.sensors import SensorName
from fedwear_common.targets.kinds import MAX_CLASSES, MAX_TARGETS, Kind, TargetName

Unit = Literal["subject", "segment"]
Trust = Literal["distributed", "local"]
FeatureSet = Literal["wide", "rich", "compact", "motion", "physiology", "none"]
FeatureGroup = Literal["motion", "signed", "body", "personal"]
Inputs = Literal["raw", "gravity", "both"]
Precision = Literal["mixed", "full"]
RecipeName = Literal["fast", "quick", "paper", "multimodal", "student"]
INVARIANT_ENCODER = "invariant"
"""The one encoder that has public weights."""
_ITS_OWN = "gravity", "sensor"
_MOST_PROJECTION = 2**23


def _listed(value: object) -> object:
    """Reads a list that was typed as `a,b` or `none`, whose names may look like numbers."""
    if isinstance(value, str | int):
        value = [] if str(value).lower() in ("none", "") else str(value).split(",")
    if isinstance(value, list | tuple):
        return tuple(dict.fromkeys(str(item).strip() for item in value))
    return value


Listed = BeforeValidator(_listed)
Names = Annotated[tuple[str, ...], Listed]
Sensors = Annotated[tuple[SensorName, ...], Listed, Field(min_length=1)]
TargetNames = Annotated[tuple[TargetName, ...], Listed, Field(max_length=MAX_TARGETS)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Fraction = Annotated[float, Field(gt=0, le=1)]
Momentum = Annotated[float, Field(ge=0, lt=1)]
RoundCount = Annotated[int, Field(ge=0, le=10_000)]
Reach = Annotated[int, Field(ge=0, le=1000)]
Passes = Annotated[int, Field(ge=0, le=100)]
Width = Annotated[int, Field(ge=0, le=4096)]
Seconds = Annotated[float, Field(gt=0, le=600)]
Clip = Annotated[float, Field(ge=1e-6, le=1e6)]


class Data(Record):
    """Which recordings a study uses. What is unset follows from the data set."""

    source: str | None = None
    sensors: Sensors | None = None
    tasks: TargetNames | None = None
    rate: float | None = Field(default=None, ge=10, le=1000)
    lowest_rate: float | None = Field(default=None, gt=0, le=1000)
    window: Seconds | None = None
    overlap: float = Field(default=0.5, ge=0, le=0.95)
    test_subjects: Names | None = None
    validation_subjects: Names = ()
    folds: int | None = Field(default=None, ge=2, le=100)
    label_fraction: Fraction = 1.0
    timezone: TimeZone | None = None
    units: StatedUnits = {}
    device: DeviceName | None = None

    @property
    def reading(self) -> ReadingOptions:
        return ReadingOptions(timezone=self.timezone, units=self.units, device=self.device)


class TargetSettings(Record):
    """One target's settings. What is unset follows from its labels, or from the data set."""

    kind: Kind | None = None
    window: Seconds | None = None
    classes: Annotated[Names, Field(max_length=MAX_CLASSES)] | None = None
    display: Annotated[Names, Field(max_length=MAX_CLASSES)] | None = None
    range: tuple[float, float] | None = None
    cutoff: float | None = None
    hidden: Width | None = None

    @field_validator("range")
    @classmethod
    def _ascends(cls, limits: tuple[float, float] | None) -> tuple[float, float] | None:
        if limits and limits[0] >= limits[1]:
            raise ValueError("give the lowest score, then the highest")
        return limits

    @property
    def stated_kind(self) -> Kind | None:
        """The kind that these settings name or imply."""
        numeric = self.range is not None or self.cutoff is not None
        return self.kind or (
            "classification" if self.classes else "regression" if numeric else None
        )


class Architecture(Record):
    """How a model is built. Stored models rely on these defaults; a study has those below.

    Attributes:
        sensors: What the encoder sees, or all of the study's sensors if unset.
        personal: A classification with long windows also gets its physiological features
            standardised on each person's own recordings.
    """

    encoder: PluginName = "strided"
    sensors: Sensors | None = None
    inputs: Inputs = "gravity"
    scaling: Literal["sensor", "channel"] = "sensor"
    features: FeatureSet = "rich"
    personal: bool = False
    projection: tuple[Annotated[Width, Field(gt=0)], ...] = Field(default=(128, 64), max_length=4)

    @field_validator("projection")
    @classmethod
    def _fits(cls, widths: tuple[int, ...]) -> tuple[int, ...]:
        """Only here do two free widths multiply. So no spec, sent or stored, builds a model of
        more than about 50 MB, and every update fits a vector."""
        if sum(a * b for a, b in pairwise(widths)) > _MOST_PROJECTION:
            raise ValueError(f"its layers have over {_MOST_PROJECTION} weights; narrow them")
        return widths


class ModelSettings(Architecture):
    """A study's model.

    Attributes:
        start: Whether the encoder begins with the public weights, or with random ones.
        public_file: A file of public weights to use in place of the shipped one.
        hidden: The hidden width that classification heads get for fine-tuning.
    """

    encoder: PluginName = INVARIANT_ENCODER
    features: FeatureSet = "wide"
    personal: bool = True
    start: Literal["public", "random"] = "public"
    public_file: str | None = None
    hidden: Width = 0

    @property
    def starts_public(self) -> bool:
        return self.start == "public" and self.encoder == INVARIANT_ENCODER

    def architecture(self) -> Architecture:
        return Architecture(**{name: getattr(self, name) for name in Architecture.model_fields})


class Views(Record):
    """The views to apply, in order, and how strong each one is."""

    apply: Annotated[tuple[PluginName, ...], Listed, Field(max_length=32)] = ("speed", "amplitude")
    noise: float = Field(default=0.05, ge=0)
    scaling: float = Field(default=0.1, ge=0)
    rotation: float = Field(default=pi, ge=0)
    cuts: int = Field(default=4, ge=1, le=64)
    knots: int = Field(default=4, ge=1, le=64)
    warp: float = Field(default=0.2, ge=0)
    mask: Share = 0.15
    crop: Fraction = 0.64
    speed: float = Field(default=1.2, ge=1)
    amplitude: float = Field(default=1.4, ge=1)


class Training(Record):
    """Rounds of local training. `steps` caps a round's batches, whatever a subject recorded."""

    rounds: RoundCount = 20
    epochs: int = Field(default=1, ge=1, le=1000)
    steps: int = Field(default=12, ge=1, le=100_000)
    batch_size: int = Field(default=48, ge=2, le=8192)
    optimiser: Literal["adam", "sgd"] = "adam"
    learning_rate: Positive = 2e-3
    schedule: Literal["cosine", "constant"] = "cosine"
    server_momentum: Momentum = 0.6

    def shared(self) -> "Training":
        """Returns the settings that every stage has."""
        return Training(**{name: getattr(self, name) for name in Training.model_fields})


class EncoderTraining(Training):
    precision: Precision = "mixed"
    views: Views = Views()


class Pretraining(EncoderTraining):
    objective: PluginName = "simclr"
    temperature: Positive = 0.3
    neighbours: Reach = 3
    rounds: RoundCount = 8
    steps: int = Field(default=4, ge=1, le=100_000)
    learning_rate: Positive = 1e-3


class Linear(Training):
    """How linear heads are fitted. The training settings apply only to `method = "sgd"`.

    Attributes:
        discriminant: A closed-form classifier is linear discriminant analysis, with calibrated
            confidence. Otherwise it is least squares on one-hot labels.
        ridge: A classifier's penalty. If unset, it is chosen by leaving subjects out.
    """

    method: Literal["closed", "sgd"] = "closed"
    discriminant: bool = True
    ridge: Positive | None = None
    self_training: Passes = 3
    rounds: RoundCount = 50
    batch_size: int = Field(default=200, ge=2, le=8192)
    optimiser: Literal["adam", "sgd"] = "sgd"
    learning_rate: Positive = 0.03
    schedule: Literal["cosine", "constant"] = "constant"


class Finetuning(EncoderTraining):
    """With `refit`, the heads train on the embedding alone, and are then fitted again, in closed
    form, beside the fixed features; before that, the encoder moves `blend` of the way back to its
    pretrained weights. `tasks` names the targets that train the encoder, or their kind. The other
    heads are always fitted again."""

    rounds: RoundCount = 0
    tasks: TargetNames = ("classification",)
    frozen_layers: int = Field(default=0, ge=0)
    encoder_rate: Fraction = 1.0
    smoothing: Momentum = 0.05
    refit: bool = True
    blend: Share = 0.5


class FederationSettings(Record):
    cohort: int | None = Field(default=None, ge=3, le=100_000)
    secure_sum: bool = True
    aggregation: Literal["peers", "helper"] | None = None
    availability: Literal["always", "nightly", "daily", "weekly"] = "always"


class PrivateTraining(Record):
    """Rounds of one noisy step each. `sample_rate` applies to the segment unit."""

    rounds: RoundCount = 30
    clip: Clip = 1.0
    learning_rate: Positive = 1.0
    momentum: Momentum = 0.5
    average: Share = 0.4
    sample_rate: Fraction = 1.0


class PrivatePretraining(PrivateTraining):
    """`group` is the mean number of segments that are contrasted with each other."""

    group: int = Field(default=8, ge=2, le=1024)


class PrivateHeads(PrivateTraining):
    """How linear heads are fitted under DP.

    With `components`, they learn on public components of their inputs in `rounds` releases between
    them, and the other settings do not apply. With `sgd`, each takes `rounds` steps of DP-SGD.
    """

    method: Literal["components", "sgd"] = "components"
    rounds: RoundCount = 8


class Shares(Record):
    """How the budget is divided, in proportion. A stage with no share is skipped."""

    statistics: float = Field(default=0.1, ge=0)
    pretrain: float = Field(default=0.0, ge=0)
    linear: float = Field(default=0.9, ge=0)
    finetune: float = Field(default=0.0, ge=0)


class Privacy(Record):
    """A study's differential privacy, which it has only if `epsilon` is set.

    Attributes:
        insist: The study runs even if public numbers show that its model will be mostly noise.
        count_first: A share for statistics starts with a count of the usable devices.
    """

    epsilon: float | None = Field(default=None, ge=0.05, le=100)
    delta: float = Field(default=1e-5, ge=1e-10, le=0.01)
    unit: Unit = "subject"
    trust: Trust = "distributed"
    colluders: int = Field(default=1, ge=0)
    insist: bool = False
    count_first: bool = True
    shares: Shares = Shares()
    pretrain: PrivatePretraining = PrivatePretraining()
    linear: PrivateHeads = PrivateHeads()
    finetune: PrivateTraining = PrivateTraining()


class Initial(Record):
    """An earlier run whose encoder this one starts from. `public`: it trained on other people."""

    run: str | None = None
    public: bool = False


class Settings(Record):
    recipe: RecipeName = "fast"
    seed: int = Field(default=0, ge=0, lt=2**63)
    data: Data = Data()
    targets: dict[TargetName, TargetSettings] = Field(default={}, max_length=MAX_TARGETS)
    model: ModelSettings = ModelSettings()
    pretrain: Pretraining = Pretraining()
    linear: Linear = Linear()
    finetune: Finetuning = Finetuning()
    federation: FederationSettings = FederationSettings()
    privacy: Privacy = Privacy()
    initial: Initial = Initial()

    @model_validator(mode="after")
    def _agree(self) -> Self:
        privacy, masked = self.privacy, self.federation.secure_sum
        if self.data.folds and self.data.test_subjects is not None:
            raise ValueError("folds choose the test subjects: give --folds or --test-subjects")
        if privacy.epsilon and privacy.trust == "distributed" and not masked:
            raise ValueError("distributed noise needs the secure sum: keep it on, or trust local")
        if privacy.epsilon is None and privacy != Privacy():
            raise ValueError("privacy settings do nothing without a budget: add --epsilon")
        model = self.model
        if model.encoder == INVARIANT_ENCODER and (model.inputs, model.scaling) != _ITS_OWN:
            raise ValueError(
                f"the {model.encoder} encoder makes its own inputs: to choose model.inputs or "
                "model.scaling, name another in model.encoder"
            )
        if self.pretrain.objective == "transformations" and not self.pretrain.views.apply:
            raise ValueError("pretrain.views.apply: name the views that are to be told apart")
        return self

    def target(self, name: str) -> TargetSettings:
        return self.targets.get(name, TargetSettings())
