"""A subject's examples, kept warm from round to round."""

import hashlib
import hmac
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from fedwear_client.backends.examples import Examples, draw_by_class
from fedwear_client.recordings.prepared import Prepared
from fedwear_client.recordings.windows import Indices, Windows
from fedwear_common.learning.spec import Contract
from fedwear_common.privacy.randomness import Stream
from fedwear_common.protocol.instruction import Instruction, Labelling
from fedwear_common.settings.schema import TaskName, Unit
from fedwear_common.signals.sensors import Preparation

Load = Callable[[Preparation], Prepared]


def seeded(subject: str, *numbers: int) -> np.random.Generator:
    """The same on any node, whatever else it hosts."""
    return np.random.default_rng(
        [*numbers, int.from_bytes(hashlib.sha256(subject.encode()).digest())]
    )


class LocalData:
    """`secret` never leaves the device. Under DP it fixes which labels are kept."""

    def __init__(self, subject: str, load: Load, secret: bytes) -> None:
        # Nothing here refers back to `self`, so a dropped device frees its signal at once.
        cut = partial(_cut, subject, lru_cache(maxsize=1)(load), secret)
        self._examples = lru_cache(maxsize=2)(cut)

    def examples(self, instruction: Instruction, task: TaskName) -> Examples:
        unit = instruction.noise.unit if instruction.noise else None
        seed = 0 if unit else instruction.seed
        return self._examples(instruction.spec.contract, task, unit, instruction.labelling, seed)


def _cut(
    subject: str,
    load: Load,
    secret: bytes,
    contract: Contract,
    task: TaskName,
    unit: Unit | None,
    labelling: Labelling,
    seed: int,
) -> Examples:
    def keep(classes: Indices) -> NDArray[np.bool_]:
        if unit is None:
            anchor = subject in labelling.anchors or task == "fatigue"
            rng = seeded(subject, seed)
            return draw_by_class(classes, labelling.fraction, rng, anchor=anchor)
        key = hmac.digest(secret, b"label coins", "sha256")
        return Stream(key).coins(len(classes), labelling.fraction)

    prepared = load(contract.preparation(segments=unit == "segment"))
    windows = Windows.cut(prepared, *contract.framing(task))
    return Examples(windows, contract, task, keep, sealed=unit == "segment")
