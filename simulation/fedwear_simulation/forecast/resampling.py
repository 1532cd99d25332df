"""A study of any number of subjects, each of whom is a copy of one of a pilot's people."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fedwear_client.backends.pytorch.backend import TorchBackend
from fedwear_client.core.release import clipped_sum
from fedwear_client.recordings.prepared import Prepared
from fedwear_common.errors import Refusal
from fedwear_common.privacy.randomness import RandomStream
from fedwear_common.protocol.instruction import Instruction
from fedwear_common.signals.sensors import Preparation
from fedwear_server.aggregation.federation import Federation, RoundLost, Total
from fedwear_server.aggregation.helper_sum import local_helper
from fedwear_server.aggregation.responses import BeforeAsking
from fedwear_server.study.design import Design
from fedwear_simulation.datasets.dataset import Dataset, Layout, Protocols


@dataclass(frozen=True)
class Resampled:
    """A `Dataset` whose subjects stand for a pilot's.

    Attributes:
        pilot_layout: That of all the pilot's people, since finding it reads their files.
        originals: Whom each subject stands for.
    """

    pilot: Dataset
    pilot_layout: Layout
    originals: Mapping[str, str]

    @classmethod
    def of(
        cls, pilot: Dataset, layout: Layout, train: Sequence[str], size: int, test: Sequence[str]
    ) -> Self:
        """Deals `size` training subjects from `train` in turn. Nobody in `test` is copied."""
        dealt = enumerate(islice(cycle(train), size))
        copies = {name if n < len(train) else f"{name}\0{n}": name for n, name in dealt}
        return cls(pilot, layout, copies | {name: name for name in test})

    @property
    def location(self) -> str:
        return self.pilot.location

    @property
    def name(self) -> str:
        return self.pilot.name

    @property
    def synthetic(self) -> bool:
        return self.pilot.synthetic

    @property
    def subjects(self) -> tuple[str, ...]:
        return tuple(self.originals)

    @property
    def protocols(self) -> Protocols:
        return self.pilot.protocols

    def fingerprint(self, *, public: bool) -> str:
        return ""  # No run is stored.

    def layout(self, subjects: Sequence[str]) -> Layout:
        return self.pilot_layout

    def load(self, subject: str, preparation: Preparation) -> Prepared:
        return self.pilot.load(self.originals[subject], preparation)


class PilotDevices:
    """Computes the vectors of a pilot's people, and keeps their features from study to study."""

    def __init__(self, pilot: Dataset) -> None:
        self._pilot = pilot
        self._backends: dict[tuple[str, bool], TorchBackend] = {}

    def backend(self, person: str, instruction: Instruction) -> TorchBackend:
        # A backend holds one cut of the data, and a person both trains with noise and is tested.
        key = person, instruction.noise is None
        if key not in self._backends:
            load = partial(self._pilot.load, person)
            self._backends[key] = TorchBackend(person, load, secret=person.encode())
        return self._backends[key]

    def vector(self, person: str, instruction: Instruction) -> Tensor:
        """Returns what the person's device would send, clipped but without noise or masks."""
        mechanism, units = instruction.mechanism, self.backend(person, instruction).compute
        try:
            return torch.from_numpy(clipped_sum(units(instruction), mechanism) * mechanism.grid)
        except Refusal as refusal:
            raise RoundLost(str(refusal)) from refusal


class ResampledFederation(Federation):
    """Gives the sums that devices would give if all answered, at the cost of the pilot's people.

    Each person's vector is computed once and counted for each of their copies. The noise of all the
    devices is drawn in one piece, and masks are left out since they cancel.
    """

    def __init__(
        self, design: Design, original: Callable[[str], str], devices: PilotDevices
    ) -> None:
        # The helper is never asked. Having one gives a round its terms, and so its noise.
        helper = local_helper({})[0] if design.aggregation == "helper" else None
        super().__init__(lambda _: iter(()), {}, helper)
        self._original, self._devices = original, devices

    def sum(
        self,
        instruction: Instruction,
        upcoming: Sequence[str] = (),
        before_asking: BeforeAsking | None = None,
    ) -> Total:
        instruction = self.prepare(instruction)
        cohort, mechanism, devices = instruction.cohort, instruction.mechanism, self._devices
        if before_asking:
            before_asking(cohort)
        copies, variance = Counter(map(self._original, cohort)), mechanism.variance(len(cohort))
        total = torch.zeros(mechanism.dimension, dtype=torch.float64)
        for person, count in copies.items():
            total.add_(devices.vector(person, instruction), alpha=count)
        if variance:
            total += torch.from_numpy(
                np.sqrt(variance) * RandomStream().normal(mechanism.dimension)
            )
        segments = {}
        if mechanism.by_segment:
            held = {p: devices.backend(p, instruction).count_segments(instruction) for p in copies}
            segments = {subject: held[self._original(subject)] for subject in cohort}
        return Total(total, cohort, segments, variance)

    def each(self, instruction: Instruction) -> dict[str, Tensor]:
        vector = self._devices.vector
        return {name: vector(self._original(name), instruction) for name in instruction.cohort}
