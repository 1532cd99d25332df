"""Lists of devices in words."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

_MOST_NAMED = 20


def listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def described(reasons: Mapping[str, str]) -> str:
    """Groups the names by their reason, as in "a, b: not connected; c: revoked"."""
    groups: defaultdict[str, list[str]] = defaultdict(list)
    for name, why in reasons.items():
        groups[why].append(name)
    return "; ".join(f"{listed(names)}: {why}" for why, names in groups.items())
