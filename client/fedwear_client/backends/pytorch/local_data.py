"""A subject's windows and labels, kept in memory from round to round."""

import hashlib
import hmac
from functools import partial

import numpy as np
from numpy.typing import NDArray

from fedwear_client.backends.pytorch.examples import Examples, WindowCache, draw_by_class
from fedwear_client.backends.pytorch.spill import Spill
from fedwear_client.core.backend import Load
from fedwear_client.recordings.prepared import Prepared
from fedwear_client.recordings.windows import Indices, Windows
from fedwear_common.privacy.randomness import RandomStream
from fedwear_common.protocol.instruction import Instruction


def seeded(subject: str, *numbers: int) -> np.random.Generator:
    """Returns a generator that is the same on any node, whatever else that node hosts."""
    return np.random.default_rng(
        [*numbers, int.from_bytes(hashlib.sha256(subject.encode()).digest())]
    )


def _draw(
    subject: str, seed: int, fraction: float, anchor: bool, classes: Indices
) -> NDArray[np.bool_]:
    return draw_by_class(classes, fraction, seeded(subject, seed), anchor=anchor)


def _toss(secret: bytes, fraction: float, classes: Indices) -> NDArray[np.bool_]:
    return RandomStream(hmac.digest(secret, b"label coins", "sha256")).coins(len(classes), fraction)


class LocalData:
    """Holds the examples of one study at a time. Targets with the same windows share features.

    Nothing in it refers back to it, so a device that is dropped frees its signal at once.
    """

    def __init__(self, subject: str, load: Load, secret: bytes, spill: Spill | None = None) -> None:
        self._subject, self._secret, self._spill = subject, secret, spill
        self._load = spill.lazily(load) if spill else load
        self._study: object = None
        self._prepared: Prepared | None = None
        self._caches: dict[tuple[int, int], WindowCache] = {}
        self._labelling: object = None
        self._examples: dict[str | None, Examples] = {}

    def examples(self, instruction: Instruction, name: str | None) -> Examples:
        """Returns the examples of a target, or with None, the unlabelled ones of pretraining."""
        contract, labelling = instruction.spec.contract, instruction.labelling
        unit = instruction.noise.unit if instruction.noise else None
        if self._prepared is None or self._study != (contract, unit):
            self._prepared, self._caches, self._examples = None, {}, {}
            self._prepared = self._load(instruction.preparation)
            self._study = contract, unit
        keeping = labelling.fraction if unit else (labelling, instruction.seed)
        if self._labelling != keeping:
            self._labelling, self._examples = keeping, {}
        if (framing := contract.framing(name)) not in self._caches:
            windows = Windows.cut(self._prepared, *framing)
            self._caches[framing] = WindowCache(
                windows, all_at_once=unit is not None, spill=self._spill
            )
        if name not in self._examples:
            target = None if name is None else contract.target(name)
            keep = partial(_toss, self._secret, labelling.fraction)
            if unit is None:
                scores = target is not None and target.kind == "regression"
                anchor = scores or self._subject in labelling.anchors
                keep = partial(_draw, self._subject, instruction.seed, labelling.fraction, anchor)
            self._examples[name] = Examples(self._caches[framing], target, keep)
        return self._examples[name]
