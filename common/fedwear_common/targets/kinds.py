"""A target is what a model predicts: a name, a kind, a window, and its classes or range."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from fedwear_common.record import Record

MIN_WINDOW, MAX_WINDOW = 8, 60_000
MAX_CLASSES, MAX_TARGETS = 200, 32
# A target's answers are a column of its name, beside these.
_RESERVED = (
    "start", "end", "time", "status", "subject", "recording", "confidence", "window",
    "unfamiliarity", "period", "minutes", "none",
)  # fmt: skip

Kind = Literal["classification", "regression"]
Samples = Annotated[int, Field(ge=MIN_WINDOW, le=MAX_WINDOW)]
Hop = Annotated[int, Field(ge=1, le=MAX_WINDOW)]


def _unreserved(name: str) -> str:
    if name in _RESERVED:
        raise ValueError(f"{name!r} is a column of every prediction; name the target otherwise")
    return name


TargetName = Annotated[
    str,
    Field(pattern=r"^[a-z][a-z0-9_-]{0,39}$"),
    BeforeValidator(lambda name: name.lower() if isinstance(name, str) else name),
    AfterValidator(_unreserved),
]


class Classification(Record):
    """A target whose answer is one of some classes. Lengths are in samples.

    `display` holds a name for people to read for each class, or nothing.
    """

    kind: Literal["classification"] = "classification"
    name: TargetName
    window: Samples
    hop: Hop
    classes: tuple[str, ...] = Field(min_length=1, max_length=MAX_CLASSES)
    display: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _one_name_a_class(self) -> Self:
        if self.display and len(self.display) != len(self.classes):
            raise ValueError("display needs one name for each class")
        return self

    @property
    def outputs(self) -> int:
        return len(self.classes)

    @property
    def display_names(self) -> dict[str, str]:
        """Maps each class to the name that people are shown."""
        return dict(zip(self.classes, self.display or self.classes, strict=True))


class Regression(Record):
    """A target whose answer is a number. Lengths are in samples.

    With a `cutoff`, the answer is the probability that the number is at least that.
    """

    kind: Literal["regression"] = "regression"
    name: TargetName
    window: Samples
    hop: Hop
    range: tuple[float, float] | None = None
    cutoff: float | None = None

    @property
    def outputs(self) -> int:
        return 1

    @property
    def limits(self) -> tuple[float, float] | None:
        """The lowest and the highest answer, where they are known."""
        return self.range if self.cutoff is None else (0.0, 1.0)


Target = Annotated[Classification | Regression, Field(discriminator="kind")]
