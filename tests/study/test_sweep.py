import json

import pandas as pd
import pytest

from fedwear.sweeping import sweep
from fedwear_common.errors import InputError
from fedwear_server.progress import Silent

SHORT = {
    "data.source": "synthetic:5",
    "data.sensors": "acc",
    "data.tasks": "activity",
    "data.window": 1,
    "data.overlap": 0,
    "pretrain.rounds": 1,
    "pretrain.steps": 2,
}


def test_a_sweep_runs_each_ordered_pair_and_resumes(tmp_path):
    grid = sweep(SHORT, "noise,flip", tmp_path, False, Silent())
    table = pd.read_csv(tmp_path / "sweep.csv")
    pairs = (table["first"] + "-" + table["second"]).tolist()
    assert pairs == ["noise-noise", "noise-flip", "flip-noise", "flip-flip"]
    page = (tmp_path / "sweep.html").read_text()
    for pair, score in zip(pairs, table.linear_f1_weighted, strict=True):
        own = json.loads((tmp_path / pair / "metrics.json").read_text())["tasks"]["activity"]
        assert own["linear_f1_weighted"] == pytest.approx(score)
        assert f">{score:.3f}</td>" in page
    assert table.linear_f1_weighted.nunique() > 1
    assert table.synthetic.all() and "synthetic" in page

    with pytest.raises(InputError, match="--resume"):
        sweep(SHORT, "noise,flip", tmp_path, False, Silent())
    assert sweep(SHORT, "noise,flip", tmp_path, True, Silent()).cells == grid.cells


@pytest.mark.parametrize(
    ("changes", "views", "cause"),
    [
        ({}, "noise,blur", "blur"),
        ({}, "none", "none to pair"),
        ({"privacy.epsilon": 8}, "noise", "once for each pair"),
        ({"data.test_subjects": "none"}, "noise", "held-out"),
    ],
)
def test_a_sweep_that_would_mean_nothing_is_refused(tmp_path, changes, views, cause):
    with pytest.raises(InputError, match=cause):
        sweep(SHORT | changes, views, tmp_path / "out", False, Silent())
    assert not (tmp_path / "out").exists()
