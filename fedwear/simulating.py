"""A simulated study on this machine, without Ray."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from fedwear_common.settings.options import OPTIONS, chosen_settings
from fedwear_common.settings.recipes import Layer
from fedwear_server.results.results import Results
from fedwear_server.study.progress import Progress, Silent
from fedwear_simulation.hosts.pool import Pool, usual_workers
from fedwear_simulation.simulation import Simulation

Subjects = str | Sequence[str | int]


def simulate(
    data: str | Path | None = None,
    out: str | Path | None = None,
    *,
    recipe: str | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, object] | Iterable[str] = (),
    sensors: str | Sequence[str] | None = None,
    seed: int | None = None,
    label_fraction: float | None = None,
    test_subjects: Subjects | None = None,
    validation_subjects: Subjects | None = None,
    folds: int | None = None,
    resume: bool = False,
    from_run: str | Path | None = None,
    epsilon: float | None = None,
    delta: float | None = None,
    unit: str | None = None,
    trust: str | None = None,
    progress: Progress | None = None,
) -> Results:
    """Runs a study and fills its run folder. The arguments are those of `fedwear simulate`.

    `settings` takes any setting by its dotted name, as in `{"pretrain.rounds": 10}`.

    Raises:
        InputError: The data or the settings cannot be used.
        StudyError: The study could not go on.
    """
    options = {name: value for name, value in locals().items() if name in OPTIONS}
    return run(chosen_settings(options, config, settings), out, resume, progress or Silent())


def run(chosen: Layer, out: str | Path | None, resume: bool, progress: Progress) -> Results:
    with Pool(usual_workers()) as pool:  # Its workers start up while the data is read.
        simulation = Simulation.plan(chosen, None if out is None else Path(out), resume=resume)
        return simulation.run(pool.link, progress)
