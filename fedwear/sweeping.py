"""A study for each ordered pair of views, as in the grids of Tang et al. 2020."""

import csv
import io
from collections.abc import Sequence
from itertools import product
from pathlib import Path

from fedwear_common.errors import InputError
from fedwear_common.layers import resolve
from fedwear_common.recipes import PAPER_VIEWS, SWEEP, Layer
from fedwear_common.storage import write_atomically
from fedwear_server.presentation.grid import Cell, Grid
from fedwear_server.progress import Progress, Silent
from fedwear_server.run_folder import check_unused
from fedwear_simulation.hosts.pool import Pool, usual_workers
from fedwear_simulation.simulation import Simulation

PAGE_FILE, TABLE_FILE = "sweep.html", "sweep.csv"


def sweep(chosen: Layer, views: str | None, out: Path, resume: bool, progress: Progress) -> Grid:
    """Each pair is a run folder in `out`. A view paired with itself is applied once."""
    chosen = chosen if "recipe" in chosen else {**SWEEP, **chosen}
    names = _views(chosen, views or PAPER_VIEWS)
    if not resume:
        check_unused(out)
    plans = {
        pair: Simulation.plan(
            {**chosen, "pretrain.views.apply": pair}, out / "-".join(pair), resume=resume
        )
        for pair in product(names, repeat=2)
    }
    cells: list[Cell] = []
    design = next(iter(plans.values())).studies[0].design
    if not (design.spec.contract.classes and design.split.test and design.settings.pretrain.rounds):
        raise InputError(
            "A sweep pretrains, and then scores activities on held-out subjects. Check data.tasks, "
            "--test-subjects and pretrain.rounds."
        )
    with Pool(usual_workers()) as pool:
        for (first, second), simulation in plans.items():
            scores = simulation.run(pool.link, Silent()).metrics.tasks.activity
            if scores is None:
                raise InputError("No held-out subject has a labelled window. Hold out others.")
            cells.append(Cell(first, second, scores.linear_f1_weighted, scores.f1_weighted))
            progress.note(f"{len(cells)}/{len(plans)} {first}, {second}: {scores.f1_weighted:.3f}")
    grid = Grid(names, cells, simulation.config)
    table = io.StringIO()
    rows = [(*cell, grid.config.origin.synthetic) for cell in cells]
    csv.writer(table).writerows([(*Cell._fields, "synthetic"), *rows])
    write_atomically(out / TABLE_FILE, table.getvalue())
    write_atomically(out / PAGE_FILE, grid.page())
    return grid


def _views(chosen: Layer, views: str | Sequence[str]) -> Sequence[str]:
    settings = resolve({**chosen, "pretrain.views.apply": views})
    if settings.privacy.epsilon:
        raise InputError(
            "A sweep would spend the budget once for each pair. Run it without an epsilon, on "
            "public data."
        )
    if not settings.pretrain.views.apply:
        raise InputError("--views: there is none to pair. Name some, as in noise,rotation.")
    return settings.pretrain.views.apply
