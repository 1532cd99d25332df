"""What a device counts when it scores a model, and how those counts travel as one vector.

Every score in `metrics.json` follows from these sums, so no window's answer leaves a device.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import add
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedwear_common.arrays import Floats

_CONFIDENCE_BINS = 15  # As in Guo et al. 2017, who made the expected calibration error usual.
_TRUTH_BINS = 64
# Edges in log-odds, dense near 0, so that timid and overconfident models are both resolved.
_ODDS_EDGES = np.sinh(np.linspace(-1, 1, 255) * np.arcsinh(300)) / 10
_ODDS_BINS = len(_ODDS_EDGES) + 1
_SUMS = (
    "windows", "absolute", "squared", "baseline_absolute", "baseline_squared",
    "hits", "false_alarms", "misses", "baseline_right",
)  # fmt: skip
_POWERS = np.array([0, 1, 2, 1, 2, 0, 0, 0, 0])  # Of the labels' unit, in each of those sums.


def _histogram(bins: NDArray[np.int64], size: int, *weights: ArrayLike) -> Floats:
    """Returns each bin's count, and then its sum of each of the weights: (1 + weights, size)."""
    rows = [np.bincount(bins, np.asarray(own, np.float64), size) for own in weights]
    return np.array([np.bincount(bins, minlength=size), *rows], np.float64)


def _bin(shares: Floats, size: int) -> NDArray[np.int64]:
    return (np.nan_to_num(shares) * size).clip(0, size - 1).astype(np.int64)


@dataclass(frozen=True, eq=False)
class Confusion:
    """A classifier's answers on labelled windows.

    Attributes:
        counts: (classes + 1, classes). Rows are the truth, and the last is for classes that the
            model does not know.
        confidence: (3, bins). By the probability of the model's answer: the windows, the right
            answers, and the sum of that probability.
        odds: (2, bins). With two classes, the windows of each by the log-odds of the second.
    """

    classes: tuple[str, ...]
    counts: NDArray[np.int64]
    confidence: Floats = field(default_factory=lambda: np.zeros((3, _CONFIDENCE_BINS)))
    odds: Floats = field(default_factory=lambda: np.zeros((2, _ODDS_BINS)))

    @classmethod
    def empty(cls, classes: tuple[str, ...]) -> Self:
        return cls(classes, np.zeros((len(classes) + 1, len(classes)), np.int64))

    @classmethod
    def of(cls, classes: tuple[str, ...], truth: ArrayLike, probabilities: ArrayLike) -> Self:
        """Counts the answers on some windows.

        Args:
            truth: (windows,) indices of `classes`, or `len(classes)` for any other class.
            probabilities: (windows, classes).
        """
        true, chances = np.asarray(truth, np.int64), np.asarray(probabilities, np.float64)
        chances, count = np.nan_to_num(chances), len(classes)
        answers, top = chances.argmax(1), chances.max(1)
        counts = np.bincount(true * count + answers, minlength=(count + 1) * count)
        confidence = _histogram(_bin(top, _CONFIDENCE_BINS), _CONFIDENCE_BINS, answers == true, top)
        tally = cls(classes, counts.reshape(-1, count), confidence)
        if count == 2:
            first, second = np.log(chances[true < 2].clip(min=1e-300)).T
            np.add.at(tally.odds, (true[true < 2], _ODDS_EDGES.searchsorted(second - first)), 1)
        return tally

    @staticmethod
    def size(classes: int) -> int:
        """Returns the length of the vector for that many classes."""
        return (classes + 1) * classes + 3 * _CONFIDENCE_BINS + 2 * _ODDS_BINS * (classes == 2)

    def vector(self) -> Floats:
        parts = self.counts.ravel(), self.confidence.ravel(), self.odds.ravel()
        return np.concatenate(parts, dtype=np.float64)[: self.size(len(self.classes))]

    @classmethod
    def from_vector(cls, classes: tuple[str, ...], vector: ArrayLike) -> Self:
        cells = (len(classes) + 1) * len(classes)
        values = np.asarray(vector, np.float64).clip(min=0)
        counts, confidence, odds = np.split(values, [cells, cells + 3 * _CONFIDENCE_BINS])
        whole = counts.round().astype(np.int64).reshape(-1, len(classes))
        tally = cls(classes, whole, confidence.reshape(3, -1))
        return replace(tally, odds=odds.round().reshape(2, -1)) if len(odds) else tally

    @property
    def windows(self) -> int:
        return int(self.counts.sum())

    def among(self, classes: tuple[str, ...]) -> "Confusion":
        """Returns the same tally over more classes, or over the same ones in another order."""
        if classes == self.classes:
            return self
        wider, places = Confusion.empty(classes), [classes.index(name) for name in self.classes]
        wider.counts[np.ix_([*places, -1], places)] = self.counts
        odds = self.odds[::-1, ::-1] if len(classes) == 2 else wider.odds
        return replace(wider, confidence=self.confidence, odds=odds)

    def __add__(self, other: "Confusion") -> "Confusion":
        """Matches classes by name, since folds may know different ones."""
        classes = tuple(dict.fromkeys(self.classes + other.classes))
        a, b = self.among(classes), other.among(classes)
        return Confusion(classes, a.counts + b.counts, a.confidence + b.confidence, a.odds + b.odds)


@dataclass(frozen=True, eq=False)
class Errors:
    """A regression's sums over labelled windows, beside those of a constant baseline.

    The hits, false alarms, misses and `baseline_right` treat 0.5 and over as a yes.

    Attributes:
        truths: (3, bins). By the true value, in equal bins between the target's limits: the
            windows, the sum of the values and the sum of their squares. Zeros without limits.
    """

    SIZE: ClassVar[int] = len(_SUMS) + 3 * _TRUTH_BINS

    windows: float = 0
    absolute: float = 0
    squared: float = 0
    baseline_absolute: float = 0
    baseline_squared: float = 0
    hits: float = 0
    false_alarms: float = 0
    misses: float = 0
    baseline_right: float = 0
    truths: Floats = field(default_factory=lambda: np.zeros((3, _TRUTH_BINS)))

    @classmethod
    def of(
        cls,
        truth: ArrayLike,
        answers: ArrayLike,
        baseline: float,
        limits: tuple[float, float] | None,
    ) -> Self:
        """Sums the errors on some windows. `truth` and `answers` are (windows,)."""
        true, given = np.asarray(truth, np.float64), np.asarray(answers, np.float64)
        error, naive, yes, called = given - true, baseline - true, true >= 0.5, given >= 0.5
        sizes = np.ones_like(error), abs(error), error**2, abs(naive), naive**2
        calls = yes & called, ~yes & called, yes & ~called, yes == (baseline >= 0.5)
        tally = cls(*np.sum([*sizes, *calls], 1).tolist())
        if limits is None:
            return tally
        bins = _bin((true - limits[0]) / (limits[1] - limits[0]), _TRUTH_BINS)
        return replace(tally, truths=_histogram(bins, _TRUTH_BINS, true, true**2))

    def vector(self, scale: float = 1) -> Floats:
        """Multiplies the labels' unit by `scale`, so that errors of any size fit a sum's grid."""
        values = np.append([getattr(self, name) for name in _SUMS], self.truths)
        return values * self._factors(scale)

    @classmethod
    def from_vector(cls, vector: ArrayLike, scale: float = 1) -> Self:
        sums, truths = np.split(np.asarray(vector, np.float64) / cls._factors(scale), [len(_SUMS)])
        return replace(cls(*sums.tolist()), truths=truths.reshape(3, -1))

    @staticmethod
    def _factors(scale: float) -> Floats:
        powers = np.append(_POWERS, np.arange(3).repeat(_TRUTH_BINS))
        return np.asarray(float(scale) ** powers, np.float64)

    def __add__(self, other: "Errors") -> "Errors":
        return Errors.from_vector(self.vector() + other.vector())

    def against(self, constant: float) -> Self:
        """Returns the same tally with a baseline that always answers `constant`.

        Its absolute error is exact but for the one bin that holds the constant, where errors of
        opposite signs cancel. That can only favour the baseline.
        """
        windows, total, squares = self.truths
        yes = self.hits + self.misses
        return replace(
            self,
            baseline_absolute=float(abs(total - constant * windows).sum()),
            baseline_squared=max(
                float(sum(squares - 2 * constant * total + constant**2 * windows)), 0
            ),
            baseline_right=yes if constant >= 0.5 else self.windows - yes,
        )


Tally = Confusion | Errors
Tallies = dict[str, dict[str, Tally]]
"""By target, and then by subject."""


def pool_confusions(parts: Collection[Confusion]) -> Confusion:
    return reduce(add, parts, Confusion.empty(()))


def pool_errors(parts: Iterable[Errors]) -> Errors:
    return reduce(add, parts, Errors())
