"""The scores that a private study can expect, as a DataFrame."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import pandas as pd

from fedwear_common.settings.options import OPTIONS, chosen_settings
from fedwear_server.study.progress import Progress, Silent
from fedwear_simulation.forecast import forecasting


def forecast(
    data: str | Path | None,
    subjects: int | str | Iterable[int] = forecasting.USUAL_SUBJECTS,
    epsilon: float | str | Iterable[float] = forecasting.USUAL_EPSILONS,
    *,
    unit: str | None = None,
    trust: str | None = None,
    delta: float | None = None,
    recipe: str | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, object] | Iterable[str] = (),
    sensors: str | Sequence[str] | None = None,
    seed: int | None = None,
    label_fraction: float | None = None,
    folds: int | None = None,
    progress: Progress | None = None,
) -> pd.DataFrame:
    """Forecasts a private study from pilot data. It is `fedwear budget forecast`.

    The study's subjects are copies of the pilot's people, which flatters the forecast.

    Args:
        data: The pilot. The arguments after `epsilon` are those of `simulate`.
        subjects: The numbers of training subjects to try.
        epsilon: The budgets to try.

    Returns:
        A row for each target, budget and number of subjects. Its columns are `target`, `epsilon`,
        `subjects`, `measure`, `score`, its 95% interval `low` and `high`, `without_dp`,
        `baseline`, and `subjects_needed` to come within 0.05 of `without_dp` at that budget.

    Raises:
        InputError: The pilot or the settings cannot be used.
    """
    options = {n: value for n, value in locals().items() if n in OPTIONS and n != "epsilon"}
    chosen = chosen_settings(options, config, settings)
    found = forecasting.forecast(chosen, subjects, epsilon, progress or Silent())
    rows = []
    for name, target in found.targets.items():
        needed = {own.epsilon: own.subjects for own in target.enough if target.learnable}
        for own in target.expected:
            low, high = own.interval or (float("nan"), float("nan"))
            rows.append(
                {"target": name, "epsilon": own.epsilon, "subjects": own.subjects}
                | {"measure": target.measure, "score": own.score, "low": low, "high": high}
                | {"without_dp": target.without_dp, "baseline": target.baseline}
                | {"subjects_needed": needed.get(own.epsilon)}
            )
    frame = pd.DataFrame(rows).astype({"subjects_needed": "Int64"})
    return frame[frame.subjects.isin(found.subjects)].reset_index(drop=True)
