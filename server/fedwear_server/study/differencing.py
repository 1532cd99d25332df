"""Keeps sums without noise from showing one person when they are subtracted from each other.

Two sums of like statistics whose contributors differ by one subject show that subject's own. So the
subjects who have contributed are kept in groups of at least three, each of which has been wholly in
or wholly out of every sum. No combination of the sums can then split a group.
"""

from collections.abc import Collection, Sequence

from fedwear_common.protocol.secure_aggregation.roster import MIN_COHORT

Groups = tuple[tuple[str, ...], ...]


def safe_cohort(present: Sequence[str], groups: Groups) -> tuple[str, ...]:
    """Returns as many of those present as can be in a new sum without leaving a group too small."""
    available = set(present)
    newcomers = available.difference(*groups)
    chosen = newcomers if len(newcomers) >= MIN_COHORT else set()
    for group in groups:
        inside = [subject for subject in group if subject in available]
        if len(inside) < len(group):
            inside = inside[: max(0, len(group) - MIN_COHORT)]
        if len(inside) >= MIN_COHORT:
            chosen.update(inside)
    return tuple(subject for subject in present if subject in chosen)


def regroup(groups: Groups, contributors: Collection[str]) -> Groups:
    """Returns the groups after a sum of exactly these contributors."""
    summed = set(contributors)
    parts = [tuple(sorted(summed.difference(*groups)))]
    for group in groups:
        parts += (tuple(s for s in group if (s in summed) == side) for side in (True, False))
    return tuple(sorted(part for part in parts if part))
