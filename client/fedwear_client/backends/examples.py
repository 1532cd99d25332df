"""A subject's windows for one task, with the labels that the study keeps."""

import hashlib
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedwear_client.recordings.windows import UNLABELLED, Indices, Windows
from fedwear_common.learning.model import Model, flatten
from fedwear_common.learning.spec import Contract
from fedwear_common.settings.schema import TaskName

Keep = Callable[[Indices], NDArray[np.bool_]]
"""From each window's class, or UNLABELLED, to whether its label is kept."""

_CHUNK_ROWS = 32_000  # Samples through the encoder at once: activations stay in cache.


def chunks(indices: Indices, size: int) -> Iterator[Indices]:
    return (indices[first : first + size] for first in range(0, len(indices), size))


def draw_by_class(
    classes: Indices, fraction: float, rng: np.random.Generator, *, anchor: bool
) -> NDArray[np.bool_]:
    """Keeps `fraction` of each class, rounded at random so that the cohort's share is right."""
    kept = np.zeros(len(classes), bool)
    for index in np.unique(classes[classes != UNLABELLED]):
        members = rng.permutation(np.flatnonzero(classes == index))
        kept[members[: max(int(fraction * len(members) + rng.random()), anchor)]] = True
    return kept


class _Memo:
    """Rows that are computed once, when first asked for."""

    def __init__(self, key: object, count: int) -> None:
        self.key, self._slot = key, np.full(count, -1)
        self._rows: Tensor | None = None
        self._used = 0

    def rows(self, indices: Indices, compute: Callable[[Indices], Tensor]) -> Tensor:
        missing = indices[self._slot[indices] < 0]
        if len(missing):
            fresh = compute(missing)
            if self._rows is None:  # Pages that are never written take no memory.
                self._rows = fresh.new_empty(len(self._slot), fresh.shape[1])
            self._slot[missing] = self._used + np.arange(len(missing))
            self._rows[self._used : self._used + len(missing)] = fresh
            self._used += len(missing)
        assert self._rows is not None
        return self._rows[self._slot[indices]]


class Examples:
    """Labels are read only when `targets` or `labelled` is.

    If `sealed`, what is remembered is computed for all windows at once, so that its rounding cannot
    depend on which of them were asked for.
    """

    def __init__(
        self, windows: Windows, contract: Contract, task: TaskName, keep: Keep, sealed: bool = False
    ) -> None:
        self.windows, self._contract, self._task, self._keep = windows, contract, task, keep
        self.everything, self._sealed = np.arange(len(windows)), sealed
        self._memos: dict[str, _Memo] = {}

    @cached_property
    def targets(self) -> Tensor:
        """A class, or a fatigue score. Meaningful only for `labelled` windows."""
        if self._task == "activity" or self._contract.fatigue is None:
            return torch.from_numpy(self.windows.activities(self._contract.classes))
        scores, cutoff = self.windows.scores(), self._contract.fatigue.cutoff
        if cutoff is not None:
            scores = np.where(np.isnan(scores), np.nan, scores >= cutoff)
        return torch.from_numpy(scores).float()

    @cached_property
    def classes(self) -> Indices:
        """For drawing labels. Fatigue is one class."""
        targets = self.targets.numpy()
        return targets if self._task == "activity" else np.where(np.isnan(targets), UNLABELLED, 0)

    @cached_property
    def foreign(self) -> NDArray[np.bool_]:
        """The windows of an activity that the study leaves out."""
        return self.classes >= (len(self._contract.classes) if self._task == "activity" else 1)

    @cached_property
    def labelled(self) -> NDArray[np.bool_]:
        """The windows to learn from."""
        classes = np.where(self.foreign, UNLABELLED, self.classes)
        return np.asarray((classes != UNLABELLED) & self._keep(classes))

    def take(self, model: Model, indices: Indices) -> Tensor:
        return self.windows.take(indices).to(model.scaling.centre.device)

    def features(self, model: Model, indices: Indices) -> Tensor:
        key = model.spec.architecture.features
        return self._remembered("features", key, model, indices, model.features)

    def inputs(self, model: Model, indices: Indices) -> Tensor:
        """What the head takes from a frozen encoder."""
        weights = flatten([*model.scaling.buffers(), *model.encoder.parameters()])
        key = model.spec.architecture.inputs, hashlib.sha256(weights.cpu().numpy().data).digest()
        embedded = self._remembered("embedding", key, model, indices, lambda _, w: model.embed(w))
        return torch.cat([embedded, self.features(model, indices)], 1)

    @torch.no_grad()
    def _remembered(
        self,
        name: str,
        key: object,
        model: Model,
        indices: Indices,
        compute: Callable[[TaskName, Tensor], Tensor],
    ) -> Tensor:
        size = max(1, _CHUNK_ROWS // self.windows.length)

        def in_chunks(missing: Indices) -> Tensor:
            return torch.cat(
                [compute(self._task, self.take(model, chunk)) for chunk in chunks(missing, size)]
            )

        if name not in self._memos or self._memos[name].key != key:
            memo = _Memo(key, len(self.windows))
            if self._sealed:
                memo.rows(self.everything, in_chunks)
            self._memos[name] = memo
        return self._memos[name].rows(indices, in_chunks)
