"""Finished runs side by side, as a DataFrame."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from fedwear_server.results import comparison

RunPath = str | Path


def compare(*runs: RunPath | Iterable[RunPath]) -> pd.DataFrame:
    """Returns a row for each target of each run. It is `fedwear compare`.

    Args:
        runs: The folders of two or more finished runs, one by one or in a list.

    Returns:
        The columns `run`, `target`, `measure`, `score`, its 95% interval `low` and `high`,
        `baseline`, `subjects`, `windows`, `epsilon` and `unit`, and the target's other scores. For
        a run that shares test subjects with an earlier one, `reference` names that one, and
        `difference`, `difference_low` and `difference_high` are paired over `shared_subjects`.

    Raises:
        InputError: A folder holds no finished run.
    """
    groups = ([run] if isinstance(run, str | Path) else run for run in runs)
    compared = comparison.compare([Path(run).expanduser() for group in groups for run in group])
    privacy = {run.name: {"epsilon": run.epsilon, "unit": run.unit} for run in compared.runs}
    rows = []
    for own in compared.scores:
        paired, unknown = own.paired, (float("nan"), float("nan"))
        low, high = own.interval or unknown
        difference_low, difference_high = (paired and paired.interval) or unknown
        rows.append(
            own.model_dump(include={"run", "target", "measure", "score"})
            | {"low": low, "high": high}
            | own.model_dump(include={"baseline", "subjects", "windows"})
            | privacy[own.run]
            | {
                "reference": paired.reference if paired else None,
                "shared_subjects": paired.subjects if paired else 0,
                "difference": paired.difference if paired else float("nan"),
                "difference_low": difference_low,
                "difference_high": difference_high,
            }
            | own.others
        )
    return pd.DataFrame(rows)
