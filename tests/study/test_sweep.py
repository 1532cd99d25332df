import json
import shlex
import sys

import pandas as pd
import pytest

from fedwear.cli import main
from fedwear.sweeping import sweep
from fedwear_common.errors import InputError
from fedwear_server.reports.terminal import TerminalProgress
from fedwear_server.results.run_folder import Config
from fedwear_server.study.progress import Silent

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
    grid = sweep(SHORT | {"pretrain.views.noise": 0.2}, "noise,flip", tmp_path, False, Silent())
    assert Config.read(tmp_path / "flip-noise").settings.pretrain.views.noise == 0.2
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


def test_an_interrupted_sweep_says_how_to_resume_with_its_own_settings(
    tmp_path, monkeypatch, capsys
):
    def run(*words):
        monkeypatch.setattr(sys, "argv", list(words))
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, capsys.readouterr().err

    def interrupt(*_):
        raise KeyboardInterrupt

    out, flags = tmp_path / "a b", [f"--set={name}={value}" for name, value in SHORT.items()]
    with monkeypatch.context() as patch:
        patch.setattr(TerminalProgress, "note", interrupt)
        code, said = run("fedwear", "sweep", "--views=noise,flip", f"--out={out}", *flags)
    assert code == 130 and not (out / "flip-flip").exists()

    # Were the settings lost, the other pairs would take this in place of a download.
    monkeypatch.setenv("FEDWEAR_DATA", str(tmp_path / "nothing"))
    code, said = run(*shlex.split(said.partition("Continue with: ")[2]))
    assert code == 0, said
    first, last = (Config.read(out / pair).settings for pair in ("noise-noise", "flip-flip"))
    assert last.pretrain.views.apply == ("flip",)
    assert last.replace(pretrain=last.pretrain.replace(views=first.pretrain.views)) == first
    assert len(pd.read_csv(out / "sweep.csv")) == 4

    code, said = run("fedwear", "sweep", "--resume", f"--out={tmp_path / 'typo'}")
    assert code == 2 and "no sweep to resume" in said


@pytest.mark.parametrize(
    ("changes", "views", "cause"),
    [
        ({}, "noise,blur", "blur"),
        ({}, "none", "none to pair"),
        ({"privacy.epsilon": 8}, "noise", "once for each pair"),
        ({"data.test_subjects": "none"}, "noise", "held-out"),
        ({"model.encoder": "none", "model.features": "rich"}, "noise", "model.encoder"),
    ],
)
def test_a_sweep_that_would_mean_nothing_is_refused(tmp_path, changes, views, cause):
    with pytest.raises(InputError, match=cause):
        sweep(SHORT | changes, views, tmp_path / "out", False, Silent())
    assert not (tmp_path / "out").exists()
