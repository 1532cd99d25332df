"""Linear discriminant analysis from a summed Gram matrix, which equals the pooled fit.

A device can take its own rows out of the sum. So subjects are left out in turn with no more than
one further sum, which chooses the penalty and the inputs, and calibrates confidence.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from fedwear_common.learning.familiarity import class_distances
from fedwear_common.learning.model import Model
from fedwear_common.protocol.tasks import HeadCandidate
from fedwear_common.settings.schema import FeatureGroup

TEMPERATURES = torch.logspace(-0.3, 3.3, 37)
DISTANCES = torch.logspace(-1, 2, 121)
_LEAST_VARIANCE = 0.03  # Of a standardised input within classes, for distances.
_SIGNED_PENALTY = 6.0  # Times the usual. Signs also show each person's habit of wearing the device.
_ABSENT = -1e4  # The logit of a class that has no windows.


def input_groups(model: Model, target: str) -> list[FeatureGroup]:
    """Returns the group of each of a head's inputs."""
    embedding: list[FeatureGroup] = ["motion"] * model.width
    return embedding + [column.group for column in model.fixed[target].columns]


@dataclass(frozen=True)
class ClassStatistics:
    """Each class's count, (classes,), and mean, (classes, width), and their shared covariance."""

    counts: Tensor
    means: Tensor
    covariance: Tensor

    @classmethod
    def of(cls, gram: Tensor, width: int) -> Self:
        """Reads AᵀA, where A's rows are `width` inputs, 1, and a one-hot label."""
        counts, sums = gram[width, width + 1 :].round(), gram[width + 1 :, :width]
        means = sums / counts.clamp(min=1)[:, None]
        scatter = gram[:width, :width].addmm(means.T, sums, alpha=-1)
        return cls(counts.float(), means.float(), scatter.float() / max(float(counts.sum()), 1))

    @property
    def log_priors(self) -> Tensor:
        """Priors in the root of the counts: half way to counting a rare class as any other."""
        return (self.counts.log() / 2).clamp(min=_ABSENT)

    def discriminant(
        self, groups: Sequence[FeatureGroup], candidate: HeadCandidate
    ) -> tuple[Tensor, Tensor]:
        """Returns the weights, (width, classes), and biases of the classes' log likelihoods."""
        penalty, used = candidate
        at = torch.tensor(
            [index for index, group in enumerate(groups) if group in used], dtype=torch.long
        )
        system = self.covariance.index_select(0, at).index_select(1, at)
        caution = [_SIGNED_PENALTY if groups[index] == "signed" else 1.0 for index in at.tolist()]
        system.diagonal().add_(torch.tensor(caution), alpha=penalty)
        means = self.means[:, at].T
        factor, failed = torch.linalg.cholesky_ex(system)
        weights = torch.zeros_like(self.means.T)
        if failed:  # Rounding has outweighed a tiny penalty.
            weights[at] = torch.linalg.solve(system.double(), means.double()).float()
        else:
            weights[at] = torch.cholesky_solve(means, factor)
        biases = -(weights.T * self.means).sum(1) / 2
        return weights - weights.mean(1, keepdim=True), biases - biases.mean()

    def familiar(self) -> tuple[Tensor, Tensor]:
        """Returns the arguments of `class_distances`. An empty class borrows the largest's mean."""
        means = self.means.where(self.counts[:, None] > 0, self.means[self.counts.argmax()])
        return means, 1 / (self.covariance.diagonal() + _LEAST_VARIANCE)


@dataclass(frozen=True)
class HeldOut:
    """Sums over the windows of subjects who were each left out of the fit that scored them.

    Attributes:
        brier: The Brier score of each candidate at each of `TEMPERATURES`.
        errors: The wrong answers, likewise (candidates, temperatures).
        nearer: The windows whose class distance is under each of `DISTANCES`, and then all.
    """

    brier: Tensor
    errors: Tensor
    nearer: Tensor

    @staticmethod
    def size(candidates: int) -> int:
        return 2 * candidates * len(TEMPERATURES) + len(DISTANCES) + 1

    @classmethod
    def measure(
        cls,
        others: ClassStatistics,
        groups: Sequence[FeatureGroup],
        candidates: Sequence[HeadCandidate],
        inputs: Tensor,
        labels: Tensor,
    ) -> Self:
        """Scores one subject's `inputs`, (windows, width), by the statistics of the `others`."""
        known = others.counts[labels] > 0
        inputs, labels = inputs[known], labels[known]
        truth = functional.one_hot(labels, len(others.counts))
        brier, errors = torch.zeros(2, len(candidates), len(TEMPERATURES))
        for index, candidate in enumerate(candidates if len(labels) else ()):
            weights, biases = others.discriminant(groups, candidate)
            logits = (inputs @ weights + biases) / TEMPERATURES[:, None, None] + others.log_priors
            brier[index] = (logits.softmax(2) - truth).square().sum((1, 2))
            errors[index] = (logits.argmax(2) != labels).sum(1)
        nearer = (class_distances(inputs, *others.familiar())[:, None] < DISTANCES).sum(0)
        return cls(brier, errors, functional.pad(nearer, (0, 1), value=len(labels)))

    def vector(self) -> Tensor:
        return torch.cat([part.double().flatten() for part in vars(self).values()])

    @classmethod
    def from_vector(cls, vector: Tensor) -> Self:
        scores, nearer = vector.tensor_split([-len(DISTANCES) - 1])
        brier, errors = scores.view(2, -1, len(TEMPERATURES))
        return cls(brier, errors, nearer)

    @property
    def windows(self) -> int:
        return round(float(self.nearer[-1]))

    def distance_below(self, share: float) -> float:
        """Returns the class distance that this share of the windows stays under."""
        return float(
            DISTANCES[min(int((self.nearer[:-1] < share * self.windows).sum()), len(DISTANCES) - 1)]
        )
