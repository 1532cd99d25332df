"""Every setting of a study, with the defaults of the `fast` recipe."""

from itertools import pairwise
from math import pi
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from fedwear_common.protocol.secure_aggregation.roster import MAX_COHORT
from fedwear_common.record import Record
from fedwear_common.signals.sensors import SensorName

ViewName = Literal[
    "noise", "scaling", "rotation", "negation", "flip", "permutation", "warp", "shuffle",
    "mask", "crop", "speed", "amplitude",
]  # fmt: skip
TaskName = Literal["activity", "fatigue"]
Unit = Literal["subject", "segment"]
Trust = Literal["distributed", "local"]
EncoderName = Literal["strided", "paper", "pooled", "separable", "none"]
FeatureSet = Literal["rich", "compact", "physiology", "none"]
Inputs = Literal["raw", "gravity", "both"]
ObjectiveName = Literal["simclr", "transformations", "masked", "distil"]
Precision = Literal["mixed", "full"]
RecipeName = Literal["fast", "paper", "multimodal", "student"]

_MOST_PROJECTION = 2**23


def _listed(value: object) -> object:
    """Lists may be typed as `a,b` or `none`, and names may look like numbers."""
    if isinstance(value, str | int):
        value = [] if str(value).lower() in ("none", "") else str(value).split(",")
    if isinstance(value, list | tuple):
        return tuple(dict.fromkeys(str(item).strip() for item in value))
    return value


Listed = BeforeValidator(_listed)
Names = Annotated[tuple[str, ...], Listed]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Fraction = Annotated[float, Field(gt=0, le=1)]
Momentum = Annotated[float, Field(ge=0, lt=1)]
Rounds = Annotated[int, Field(ge=0, le=10_000)]
Reach = Annotated[int, Field(ge=0, le=1000)]
Passes = Annotated[int, Field(ge=0, le=100)]
Width = Annotated[int, Field(ge=0, le=4096)]
Seconds = Annotated[float, Field(gt=0, le=600)]
Clip = Annotated[float, Field(ge=1e-6, le=1e6)]


class Data(Record):
    """What is unset follows from the data set."""

    source: str | None = None
    sensors: Annotated[tuple[SensorName, ...], Listed, Field(min_length=1)] | None = None
    tasks: Annotated[tuple[TaskName, ...], Listed] | None = None
    rate: float = Field(default=50.0, ge=10, le=1000)
    window: Seconds | None = None
    overlap: float = Field(default=0.5, ge=0, le=0.95)
    classes: Annotated[Names, Field(max_length=200)] | None = None
    test_subjects: Names | None = None
    validation_subjects: Names = ()
    folds: int | None = Field(default=None, ge=2, le=100)
    label_fraction: Fraction = 1.0


class Architecture(Record):
    encoder: EncoderName = "strided"
    inputs: Inputs = "gravity"
    scaling: Literal["sensor", "channel"] = "sensor"
    features: FeatureSet = "rich"
    projection: tuple[Annotated[Width, Field(gt=0)], ...] = Field(default=(128, 64), max_length=4)
    hidden: Width = 0

    @field_validator("projection")
    @classmethod
    def _fits(cls, widths: tuple[int, ...]) -> tuple[int, ...]:
        """Only here do two free widths multiply. So no spec, sent or stored, builds a model of
        more than about 50 MB, and every update fits a vector."""
        if sum(a * b for a, b in pairwise(widths)) > _MOST_PROJECTION:
            raise ValueError(f"its layers have over {_MOST_PROJECTION} weights; narrow them")
        return widths


class Views(Record):
    """The views to apply, in order, and how strong each one is."""

    apply: Annotated[tuple[ViewName, ...], Listed] = ("speed", "amplitude")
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

    rounds: Rounds = 20
    epochs: int = Field(default=1, ge=1, le=1000)
    steps: int = Field(default=12, ge=1, le=100_000)
    batch: int = Field(default=48, ge=2, le=8192)
    optimiser: Literal["adam", "sgd"] = "adam"
    rate: Positive = 2e-3
    schedule: Literal["cosine", "constant"] = "cosine"
    server_momentum: Momentum = 0.6

    def shared(self) -> "Training":
        """Without what is particular to one stage."""
        return Training(**{name: getattr(self, name) for name in Training.model_fields})


class EncoderTraining(Training):
    precision: Precision = "mixed"
    views: Views = Views()


class Pretraining(EncoderTraining):
    objective: ObjectiveName = "simclr"
    temperature: Positive = 0.3
    neighbours: Reach = 3
    rounds: Rounds = 30
    batch: int = Field(default=64, ge=2, le=8192)


class Linear(Training):
    """With `method = "closed"`, only `ridge` and `self_training` apply."""

    method: Literal["closed", "sgd"] = "closed"
    ridge: Positive = 0.03
    self_training: Passes = 3
    rounds: Rounds = 50
    batch: int = Field(default=200, ge=2, le=8192)
    optimiser: Literal["adam", "sgd"] = "sgd"
    rate: Positive = 0.03
    schedule: Literal["cosine", "constant"] = "constant"


class Finetuning(EncoderTraining):
    """With `refit`, the heads train on the embedding alone, and are then fitted again, in closed
    form, beside the fixed features; before that, the encoder moves `blend` of the way back to its
    pretrained weights. Heads outside `tasks` are always fitted again."""

    tasks: Annotated[tuple[TaskName, ...], Listed] = ("activity",)
    frozen_layers: int = Field(default=0, ge=0)
    encoder_rate: Fraction = 1.0
    smoothing: Momentum = 0.05
    refit: bool = True
    blend: Share = 0.5


class Fatigue(Record):
    window: Seconds = 30.0
    cutoff: float | None = None
    range: tuple[float, float] | None = None
    hidden: Width = 0


class Federation(Record):
    cohort: int = Field(default=32, ge=3, le=100_000)
    secure_sum: bool = True


class PrivateTraining(Record):
    """Rounds of one noisy step each. `sample_rate` and `group` apply to the segment unit."""

    rounds: Rounds = 30
    clip: Clip = 1.0
    rate: Positive = 1.0
    momentum: Momentum = 0.5
    average: Share = 0.4
    sample_rate: Fraction = 1.0
    group: int = Field(default=8, ge=2, le=1024)


class Shares(Record):
    """How the budget is divided, in proportion. A stage with no share is skipped."""

    statistics: float = Field(default=0.1, ge=0)
    pretrain: float = Field(default=0.0, ge=0)
    linear: float = Field(default=0.9, ge=0)
    finetune: float = Field(default=0.0, ge=0)


class Privacy(Record):
    epsilon: float | None = Field(default=None, ge=0.05, le=100)
    delta: float = Field(default=1e-5, ge=1e-10, le=0.01)
    unit: Unit = "subject"
    trust: Trust = "distributed"
    colluders: int = Field(default=1, ge=0)
    shares: Shares = Shares()
    pretrain: PrivateTraining = PrivateTraining()
    linear: PrivateTraining = PrivateTraining()
    finetune: PrivateTraining = PrivateTraining()


class Initial(Record):
    """An earlier run whose encoder this one starts from. `public`: it trained on other people."""

    run: str | None = None
    public: bool = False


class Settings(Record):
    recipe: RecipeName = "fast"
    seed: int = Field(default=0, ge=0, lt=2**63)
    data: Data = Data()
    model: Architecture = Architecture()
    pretrain: Pretraining = Pretraining()
    linear: Linear = Linear()
    finetune: Finetuning = Finetuning()
    fatigue: Fatigue = Fatigue()
    federation: Federation = Federation()
    privacy: Privacy = Privacy()
    initial: Initial = Initial()

    @model_validator(mode="after")
    def _agree(self) -> Self:
        privacy, masked = self.privacy, self.federation.secure_sum
        if self.data.folds and self.data.test_subjects is not None:
            raise ValueError("folds choose the test subjects: give --folds or --test-subjects")
        if masked and self.federation.cohort > MAX_COHORT:
            raise ValueError(f"federation.cohort: the secure sum takes at most {MAX_COHORT}")
        if privacy.epsilon and privacy.trust == "distributed" and not masked:
            raise ValueError("distributed noise needs the secure sum: keep it on, or trust local")
        if privacy.epsilon is None and privacy != Privacy():
            raise ValueError("privacy settings do nothing without a budget: add --epsilon")
        if self.pretrain.objective == "transformations" and not self.pretrain.views.apply:
            raise ValueError("pretrain.views.apply: name the views that are to be told apart")
        if self.fatigue.range and self.fatigue.range[0] >= self.fatigue.range[1]:
            raise ValueError("fatigue.range: give the lowest score, then the highest")
        return self
