"""The scores of a sweep over pairs of views."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fedwear_server.reports.pages import page
from fedwear_server.reports.tables import Table
from fedwear_server.results.run_folder import Config


class Cell(NamedTuple):
    first: str
    second: str
    linear_f1_weighted: float
    f1_weighted: float


@dataclass(frozen=True)
class Grid:
    """A score for each ordered pair of views, row by row. `config` is that of any one cell."""

    views: Sequence[str]
    cells: Sequence[Cell]
    config: Config

    def tables(self) -> dict[str, Table]:
        measures = {"Linear head": "linear_f1_weighted"}
        if self.config.settings.finetune.rounds:
            measures["Fine-tuned"] = "f1_weighted"
        about = "weighted F1, on synthetic data" if self.config.origin.synthetic else "weighted F1"
        return {f"{name}: {about}": self._table(measure) for name, measure in measures.items()}

    @staticmethod
    def scores(table: Table) -> list[float]:
        return [float(score) for row in table.rows for score in row[1:]]

    def csv(self) -> str:
        text, synthetic = io.StringIO(), self.config.origin.synthetic
        rows = [(*Cell._fields, "synthetic"), *((*cell, synthetic) for cell in self.cells)]
        csv.writer(text, lineterminator="\n").writerows(rows)
        return text.getvalue()

    def page(self) -> str:
        return page("grid", grid=self, settings=self.config.settings, origin=self.config.origin)

    def _table(self, measure: str) -> Table:
        rows = [
            (view, *(f"{getattr(cell, measure):.3f}" for cell in self.cells if cell.first == view))
            for view in self.views
        ]
        # Eight whole names would not fit a terminal's 80 columns.
        return Table(("First view", *(view[:5] for view in self.views)), rows)
