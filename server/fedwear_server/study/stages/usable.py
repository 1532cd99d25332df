"""Stopping a private study early when its devices have no labels that it can use."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass
from typing import Self

from fedwear_common.errors import InputError
from fedwear_common.learning.head_statistics import Released, read_sum
from fedwear_common.learning.model import Model
from fedwear_common.protocol.tasks import HeadStatistic
from fedwear_common.settings.names import short_name
from fedwear_common.targets.kinds import Classification
from fedwear_server.aggregation.federation import Total
from fedwear_server.study.checkpoint import Cursor
from fedwear_server.study.design import Design
from fedwear_server.study.rounds import Rounds
from fedwear_server.study.stages.step import Step


@dataclass(frozen=True)
class UsableCount:
    """A noised count of the units that have a label of one target.

    Attributes:
        expected: The public number of units that would have one if all were well.
        noise: The standard deviation of the count.
    """

    count: float
    expected: float
    noise: float

    @classmethod
    def of(cls, released: Released, units: float, design: Design) -> Self:
        share = design.settings.data.label_fraction if design.by_segment else 1
        return cls(released.usable, units * share, released.usable_noise)

    def joined(self, other: "UsableCount") -> "UsableCount":
        """Returns the best estimate from two releases."""
        weight = other.noise**2 / (self.noise**2 + other.noise**2)
        count = weight * self.count + (1 - weight) * other.count
        return UsableCount(count, min(self.expected, other.expected), self.noise * weight**0.5)

    @property
    def suspicious(self) -> bool:
        """Whether it could be zero, and is unlikely to be all."""
        telling = self.expected > self.noise  # Else a second look would settle nothing either.
        return telling and self.count < min(3 * self.noise, self.expected - 2 * self.noise)

    @property
    def too_low(self) -> bool:
        """Noise says this of fewer than one in 10,000 studies whose units all have labels."""
        if self.expected < 2.5 * self.noise:  # No count could tell none from all.
            return False
        clearly_fewer = min(self.expected / 4, self.expected - 3.75 * self.noise)
        return self.count < min(3 * self.noise, clearly_fewer)

    def needs_no_second_look(self, full_noise: float) -> bool:
        """Says whether it is far too low even for a study in which half the units have labels.

        Args:
            full_noise: The noise of a release that holds nothing but the count.
        """
        return self.too_low and self.count < min(
            2 * full_noise, self.expected / 2 - 2.5 * self.noise
        )


def usable_counts(model: Model, cursor: Cursor) -> dict[str, UsableCount]:
    """Returns each target's count so far, or nothing before the first."""
    return {name: UsableCount(*own) for name, own in zip(model.heads, cursor.usable, strict=False)}


def with_counts(rounds: Rounds, released: Mapping[str, Released], total: Total) -> Cursor:
    """Returns the cursor with a release's counts, so that a resumed study stops for free."""
    cursor, usable = rounds.state.cursor, []
    earlier = usable_counts(rounds.model, cursor)
    for name, own in released.items():
        found = UsableCount.of(own, rounds.units(total), rounds.design)
        usable.append(astuple(earlier[name].joined(found) if earlier else found))
    return cursor.replace(usable=usable, counted=cursor.counted + 1)


def stop(design: Design, name: str, found: UsableCount) -> InputError:
    target, units = (
        design.spec.contract.target(name),
        "segments" if design.by_segment else "devices",
    )
    wanted = f"a {name} score"
    remedy = "Compare the labels that `fedwear data check` lists with data.tasks"
    if isinstance(target, Classification):
        wanted = f"one of the classes {', '.join(target.classes[:12])}"
        remedy += f", {short_name(f'targets.{name}.classes')}"
    return InputError(
        f"Too few {units} are usable: by a noised count, {max(found.count, 0):.0f} of "
        f"{found.expected:.0f} (give or take {found.noise:.0f}) have a window of "
        f"{target.window / design.spec.contract.rate:g} s labelled with {wanted}. The study has "
        f"stopped, with most of its budget left. {remedy} and data.window, and start a new run."
    )


def usable_steps(design: Design) -> list[Step]:
    """Plans a count of its own, for a study whose first release would not carry one."""
    privacy = design.settings.privacy
    wanted = privacy.count_first and privacy.shares.statistics and design.spec.contract.targets
    return [Step("statistics", _count, turns=1)] if design.private and wanted else []


def _count(rounds: Rounds) -> None:
    task = HeadStatistic(of="count")
    if not rounds.state.cursor.counted and (total := rounds.census("statistics", task, clip=1)):
        cursor = with_counts(
            rounds, read_sum(task, rounds.model, total.vector, total.variance**0.5), total
        )
        rounds.finish_round(rounds.record("statistics", 0, total), cursor)
    for name, found in usable_counts(rounds.model, rounds.state.cursor).items():
        if found.too_low:
            raise stop(rounds.design, name, found)
