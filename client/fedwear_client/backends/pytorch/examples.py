"""A subject's windows for one target, with the labels that the study keeps."""

import hashlib
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from fedwear_client.backends.pytorch.spill import Spill
from fedwear_client.recordings.windows import UNLABELLED, Indices, Windows
from fedwear_common.learning.model import Model, flatten
from fedwear_common.signals.features import FixedFeatures
from fedwear_common.targets.kinds import Classification, Target

Keep = Callable[[Indices], NDArray[np.bool_]]
"""Says whether each window keeps its label, given its class or UNLABELLED."""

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


class WindowCache:
    """Windows, with their fixed features and their embedding under the latest frozen encoder.

    With `all_at_once`, those are computed for every window when any is first asked for. Neither
    their rounding nor the time taken can then depend on which windows have labels or are sampled.
    They are kept in the `spill`, if there is one, and otherwise in memory.
    """

    def __init__(
        self, windows: Windows, *, all_at_once: bool = False, spill: Spill | None = None
    ) -> None:
        self.windows, self._all_at_once, self._spill = windows, all_at_once, spill
        self._spilled: dict[str, tuple[object, Callable[[], Tensor] | None]] = {}
        self._memos: dict[str, _Memo] = {}
        self._baselines: dict[FixedFeatures, Tensor] = {}

    def take(self, model: Model, indices: Indices) -> Tensor:
        return torch.from_numpy(self.windows.rows(indices)).to(model.scaling.centre.device)

    def features(self, model: Model, target: str, indices: Indices) -> Tensor:
        """Returns the fixed features, with the baseline of all these windows if they need one."""
        fixed, kind = model.fixed[target], model.spec.contract.target(target).kind
        features = self._remembered(kind, fixed, model, indices, fixed)
        if fixed.personal_width and fixed not in self._baselines:
            every = np.arange(len(self.windows))
            physiology = self._remembered(kind, fixed, model, every, fixed)[
                :, -fixed.personal_width :
            ]
            terms = functional.pad(fixed.baseline_terms(physiology), (0, 1), value=1)
            self._baselines[fixed] = terms.double().sum(0).float()
        return fixed.with_baseline(features, self._baselines.get(fixed))

    def embedding(self, model: Model, indices: Indices) -> Tensor:
        weights = flatten([*model.scaling.buffers(), *model.encoder.state_dict().values()])
        architecture = model.spec.architecture
        digest = hashlib.sha256(weights.cpu().numpy().data).digest()
        key = architecture.encoder, architecture.inputs, architecture.sensors, digest
        return self._remembered("embedding", key, model, indices, model.embed)

    @torch.no_grad()
    def _remembered(
        self,
        name: str,
        key: object,
        model: Model,
        indices: Indices,
        compute: Callable[[Tensor], Tensor],
    ) -> Tensor:
        size = max(1, _CHUNK_ROWS // self.windows.length)

        def in_chunks(missing: Indices) -> Tensor:
            return torch.cat([compute(self.take(model, chunk)) for chunk in chunks(missing, size)])

        if self._spill and self._all_at_once and len(self.windows):
            stored_key, read = self._spilled.get(name, (None, None))
            if read and stored_key == key:
                return read()[indices]
            every = in_chunks(np.arange(len(self.windows)))
            self._spilled[name] = key, self._spill.store(every)
            return every[indices]
        if name not in self._memos or self._memos[name].key != key:
            memo = _Memo(key, len(self.windows))
            if self._all_at_once:
                memo.rows(np.arange(len(self.windows)), in_chunks)
            self._memos[name] = memo
        return self._memos[name].rows(indices, in_chunks)


class Examples:
    """The windows of one target, or of none. Labels are read only when they are asked for."""

    def __init__(self, cache: WindowCache, target: Target | None, keep: Keep) -> None:
        self.windows, self.take, self.everything = (
            cache.windows,
            cache.take,
            np.arange(len(cache.windows)),
        )
        self._cache, self._target, self._keep = cache, target, keep

    @property
    def target(self) -> Target:
        if self._target is None:
            raise ValueError("these windows have no target")
        return self._target

    @cached_property
    def _truth(self) -> NDArray[np.int64 | np.float64]:
        if isinstance(target := self.target, Classification):
            return self.windows.classes(target.name, target.classes)
        scores, cutoff = self.windows.scores(target.name), target.cutoff
        return scores if cutoff is None else np.where(np.isnan(scores), np.nan, scores >= cutoff)

    @cached_property
    def classes(self) -> Indices:
        """Each window's class, or UNLABELLED. All scores count as class 0."""
        if isinstance(self.target, Classification):
            return self._truth.astype(np.int64)
        return np.where(np.isnan(self._truth), UNLABELLED, 0)

    @cached_property
    def foreign(self) -> NDArray[np.bool_]:
        """Marks the windows of a class that the study leaves out."""
        return self.classes >= self.target.outputs

    @cached_property
    def labelled(self) -> NDArray[np.bool_]:
        """Marks the windows to learn from."""
        classes = np.where(self.foreign, UNLABELLED, self.classes)
        return np.asarray((classes != UNLABELLED) & self._keep(classes))

    @cached_property
    def labels(self) -> Tensor:
        """Each window's class or score. It is 0 where there is none that the model knows."""
        known = np.where((self.classes == UNLABELLED) | self.foreign, 0, self._truth)
        return torch.tensor(known) if known.dtype == np.int64 else torch.tensor(known).float()

    def features(self, model: Model, indices: Indices) -> Tensor:
        return self._cache.features(model, self.target.name, indices)

    def inputs(self, model: Model, indices: Indices) -> Tensor:
        """Returns what the head takes from a frozen encoder, (windows, width)."""
        return torch.cat([self._cache.embedding(model, indices), self.features(model, indices)], 1)
