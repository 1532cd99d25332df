"""How far a run has come, and how long the rest will take."""

from collections import Counter
from collections.abc import Sequence

from fedwear_server.study.progress import Phase

_ENOUGH = 0.03  # The share of one study that is timed before any estimate is given.


class Pace:
    """Estimates the time that is left.

    A phase that has been timed, in this fold or an earlier one, is expected to go on as it
    did. The others are expected at their guessed cost, scaled by all that has been timed.
    """

    def __init__(self) -> None:
        self._phases: list[tuple[int, Phase]] = []
        self._studies = self._after = 0
        self._place: tuple[int, int] | None = None
        self._then = 0.0
        self._seconds: dict[tuple[int, Phase], float] = {}
        self._rounds: Counter[tuple[int, Phase]] = Counter()
        self._warm = False

    def plan(self, phases: Sequence[Phase], studies_after: int, now: float) -> None:
        if self._place:
            self.advance(len(self._phases), 0, now)
        self._phases, self._place = list(enumerate(phases)), None
        self._after, self._studies = studies_after, max(self._studies, studies_after + 1)

    def advance(self, phase: int, rounds_done: int, now: float) -> None:
        """Time counts only between two places, so what a resumed study skips is not timed."""
        if self._place:
            key, before = self._phases[self._place[0]], self._place[1]
            rounds = (rounds_done if phase == key[0] else key[1].rounds) - before
            if rounds and self._warm:  # The very first round also waits for devices to start.
                self._seconds[key] = self._seconds.get(key, 0) + now - self._then
                self._rounds[key] += rounds
            self._warm |= rounds > 0
        self._place, self._then = (phase, rounds_done), now

    @property
    def fraction(self) -> float:
        left = sum(rounds * phase.cost for (_, phase), rounds in self._left().items())
        return max(0, 1 - left / (self._studies * self._cost))

    @property
    def seconds_left(self) -> float | None:
        """The estimate, or None until enough has been timed."""
        timed = sum(rounds * phase.cost for (_, phase), rounds in self._rounds.items())
        if timed < _ENOUGH * self._cost or self._rounds.total() < 3:
            return None
        scale = sum(self._seconds.values()) / timed
        return sum(
            rounds
            * (
                self._seconds[key] / self._rounds[key]
                if key in self._rounds
                else scale * key[1].cost
            )
            for key, rounds in self._left().items()
        )

    @property
    def _cost(self) -> float:
        return sum(phase.rounds * phase.cost for _, phase in self._phases)

    def _left(self) -> dict[tuple[int, Phase], int]:
        current, done = self._place or (0, 0)
        return {
            (i, phase): phase.rounds * (self._after + (i >= current)) - done * (i == current)
            for i, phase in self._phases
        }
