"""The order of subjects' and recordings' names."""

import re


def natural(name: str) -> tuple[list[str | int], str]:
    """Returns a sort key under which s2 comes before s10."""
    parts = re.split(r"([0-9]{1,18})", name.casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], name
