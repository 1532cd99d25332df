"""A person's time, divided into bouts of one class, or of a reason for giving none."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedwear_client.edge.answers import Answers
from fedwear_client.edge.status import Status
from fedwear_common.arrays import Floats

# The states that follow a target's classes. Time in no bout is `MISSING`.
REASONS = Status.not_worn, Status.unfamiliar, Status.faulty
MISSING = "missing"


@dataclass(frozen=True)
class Bouts:
    """Sorted, disjoint times in seconds. A state indexes the classes, followed by `REASONS`."""

    start: Floats
    end: Floats
    state: NDArray[np.int64]

    @classmethod
    def of(cls, answers: Answers, starts: Floats, rate: float) -> Self:
        """Joins windows that do not overlap. The last of a stretch lasts to the stretch's end."""
        windows, state = answers.windows, np.nan_to_num(answers.values).argmax(1)
        for index, reason in enumerate(REASONS, answers.target.outputs):
            state[answers.status == reason] = index
        crosses = np.r_[True, np.diff(windows.stretch) != 0]
        first = np.flatnonzero(crosses | np.r_[True, np.diff(state) != 0])
        to_the_end = (windows.prepared.stretches.stop[windows.stretch] - windows.first) / rate
        following = np.r_[starts[first[1:]], 0]
        ends = np.where(np.r_[crosses[first[1:]], True], (starts + to_the_end)[first], following)
        order = np.argsort(starts[first], kind="stable")
        return cls(starts[first][order], ends[order], state[first][order])

    def filled_from(self, other: Self) -> Self:
        """Adds the other's time that these do not cover, so that no second counts twice."""
        edges = np.unique(np.concatenate([self.start, self.end, other.start, other.end]))
        own = self._state_at(edges[:-1])
        state = np.where(own >= 0, own, other._state_at(edges[:-1]))
        first = np.flatnonzero(np.r_[True, np.diff(state) != 0])
        start, end, state = edges[first], edges[np.r_[first[1:], -1]], state[first]
        return type(self)(start[state >= 0], end[state >= 0], state[state >= 0])

    def seconds_between(self, edges: Floats, states: int) -> Floats:
        """Returns (periods, states): the time in each state between neighbouring edges."""
        times, totals = np.column_stack([self.start, self.end]).ravel(), []
        for state in range(states):
            lengths = (self.end - self.start) * (self.state == state)
            elapsed = np.column_stack([lengths.cumsum() - lengths, lengths.cumsum()]).ravel()
            totals.append(np.diff(np.interp(edges, times, elapsed)))
        return np.column_stack(totals)

    def _state_at(self, times: Floats) -> NDArray[np.int64]:
        bout = np.searchsorted(self.start, times, "right") - 1
        return np.where((bout >= 0) & (times < self.end[bout]), self.state[bout], -1)
