"""A study for each ordered pair of views, as in the grids of Tang et al. 2020."""

from collections.abc import Sequence
from functools import cache
from itertools import product
from pathlib import Path

import tomli_w

from fedwear_common.errors import InputError
from fedwear_common.settings.applicability import why_unread
from fedwear_common.settings.layers import resolve
from fedwear_common.settings.names import by_full_names
from fedwear_common.settings.recipes import PAPER_VIEWS, SWEEP, Layer
from fedwear_common.settings.stored import stored_layer
from fedwear_common.storage import write_atomically
from fedwear_common.stored import MIB, read_toml, reading
from fedwear_server.reports.grid import Cell, Grid
from fedwear_server.results.classification import ClassificationScores
from fedwear_server.results.run_folder import check_unused, claimed
from fedwear_server.study.design import Design
from fedwear_server.study.progress import Progress, Silent
from fedwear_simulation.datasets.catalogue import open_dataset
from fedwear_simulation.hosts.pool import Pool, usual_workers
from fedwear_simulation.simulation import Simulation

PAGE_FILE, TABLE_FILE, SETTINGS_FILE = "sweep.html", "sweep.csv", "sweep.toml"
_VIEWS = "pretrain.views.apply"


def sweep(chosen: Layer, views: str | None, out: Path, resume: bool, progress: Progress) -> Grid:
    """Runs each pair into a folder in `out`. A view paired with itself is applied once."""
    chosen = _settings(chosen, views, out, resume)
    names, open_once = _views(chosen), cache(open_dataset)
    plans = {
        pair: Simulation.plan(
            _of_pair(chosen, pair), out / "-".join(pair), resume=resume, open_data=open_once
        )
        for pair in product(names, repeat=2)
    }
    leading = next(iter(plans.values()))
    target = _scored_target(leading.studies[0].design)
    settings = leading.config.settings.model_dump(exclude_none=True)
    settings["pretrain"]["views"]["apply"] = names
    cells: list[Cell] = []
    with claimed(out), Pool(usual_workers()) as pool:
        write_atomically(out / SETTINGS_FILE, tomli_w.dumps(settings))
        for (first, second), simulation in plans.items():
            scores = simulation.run(pool.link, Silent()).metrics.tasks.get(target)
            if not isinstance(scores, ClassificationScores):
                raise InputError("No held-out subject has a labelled window. Hold out others.")
            cells.append(Cell(first, second, scores.linear_f1_weighted, scores.f1_weighted))
            progress.note(f"{len(cells)}/{len(plans)} {first}, {second}: {scores.f1_weighted:.3f}")
    grid = Grid(names, cells, leading.config)
    write_atomically(out / TABLE_FILE, grid.csv())
    write_atomically(out / PAGE_FILE, grid.page())
    return grid


def _settings(chosen: Layer, views: str | None, out: Path, resume: bool) -> Layer:
    """Returns the sweep's settings. It stores its own, since a pair that has not begun has none."""
    if resume and (out / SETTINGS_FILE).exists():
        with reading(out / SETTINGS_FILE, MIB, "Restore it, or start a new sweep."):
            stored = stored_layer(read_toml(out / SETTINGS_FILE))
        settings = resolve(stored)  # The file holds every setting, read or not.
        read = {name: value for name, value in stored.items() if not why_unread(name, settings)}
        return {**read, **by_full_names(chosen), _VIEWS: views or settings.pretrain.views.apply}
    if resume and not chosen:
        raise InputError(f"{out}: there is no sweep to resume. Check --out.")
    check_unused(out)
    return {**({} if "recipe" in chosen else SWEEP), **chosen, _VIEWS: views or PAPER_VIEWS}


def _of_pair(chosen: Layer, pair: tuple[str, ...]) -> Layer:
    """Returns one pair's settings, without the strengths of views that only other pairs apply."""
    layer = {**by_full_names(chosen), _VIEWS: pair}
    whole, own = resolve(chosen), resolve(layer)
    return {n: v for n, v in layer.items() if why_unread(n, whole) or not why_unread(n, own)}


def _scored_target(design: Design) -> str:
    """Returns the first classification target, whose scores fill the grid."""
    pretrains = design.settings.pretrain.rounds and design.settings.model.encoder != "none"
    names = [t.name for t in design.spec.contract.targets if t.kind == "classification"]
    if not (pretrains and names and design.split.test):
        raise InputError(
            "A sweep pretrains, and then scores a classifier on held-out subjects. Check "
            "data.tasks, --test-subjects, model.encoder and pretrain.rounds."
        )
    return names[0]


def _views(chosen: Layer) -> Sequence[str]:
    settings = resolve(chosen)
    if settings.privacy.epsilon:
        raise InputError(
            "A sweep would spend the budget once for each pair. Run it without an epsilon, on "
            "public data."
        )
    if not settings.pretrain.views.apply:
        raise InputError("--views: there is none to pair. Name some, as in noise,rotation.")
    return settings.pretrain.views.apply
