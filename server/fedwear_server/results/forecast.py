"""What `fedwear budget forecast` finds."""

from typing import Literal

from fedwear_common.record import Record
from fedwear_common.settings.schema import Trust, Unit
from fedwear_server.results.intervals import Interval

MARGIN = 0.05
"""How near the score without DP is near enough: in weighted F1, or as a share of a baseline MAE."""


class Expected(Record):
    """The score of a study with that many training subjects. The interval is over pilot people."""

    subjects: int
    epsilon: float
    score: float
    interval: Interval | None
    f1_macro: float | None


class Enough(Record):
    """The fewest `subjects` tried that came within `MARGIN`, and the most that were `too_few`."""

    epsilon: float
    subjects: int | None
    too_few: int | None


class TargetForecast(Record):
    """The forecast of one target.

    Attributes:
        without_dp: The score of the pilot's own people, without noise.
        learnable: Whether that score is shown to beat the baseline.
        expected: Every study that was tried, also in the search for `enough`.
    """

    measure: Literal["f1_weighted", "mae"]
    without_dp: float
    without_dp_interval: Interval | None
    baseline: float
    learnable: bool
    expected: tuple[Expected, ...]
    enough: tuple[Enough, ...]


class Forecast(Record):
    """Scores to expect, from studies of a pilot's people. It names none of them.

    Attributes:
        pilot_subjects: How many of the pilot's people were used.
        subjects, epsilons: The sizes and budgets that were asked for.
        trains_encoder: Whether the studies, with DP and without, trained an encoder.
        public_sources: The public data sets that the starting encoder was trained on.
    """

    data: str
    synthetic: bool
    pilot_subjects: int
    folds: int
    unit: Unit
    trust: Trust
    delta: float
    subjects: tuple[int, ...]
    epsilons: tuple[float, ...]
    trains_encoder: bool
    public_sources: tuple[str, ...]
    targets: dict[str, TargetForecast]
