"""What a simulation settles before its first round."""

import numpy as np
import pytest

from fedwear_common.errors import InputError
from fedwear_server.results.run_folder import Config
from fedwear_server.study.progress import Silent
from fedwear_simulation.datasets.folder import Folder
from fedwear_simulation.simulation import Simulation


@pytest.fixture
def plan(tmp_path):
    (data := tmp_path / "data").mkdir()
    for subject in range(1, 7):
        rows = (f"{t:.2f},0,0,-1,{'sit' if t < 10 else 'lie'}\n" for t in np.arange(1000) / 50)
        (data / f"{subject}.csv").write_text("time,acc_x,acc_y,acc_z,activity\n" + "".join(rows))
    return lambda chosen, **how: Simulation.plan(
        {"data.source": str(data)} | chosen, tmp_path / "run", **how
    )


@pytest.mark.parametrize(
    "chosen", [{"fatigue.range": (0, 10)}, {"data.tasks": "none", "privacy.shares.pretrain": 1}]
)
def test_under_dp_a_study_without_activities_gets_a_public_window(plan, chosen):
    assert plan({"privacy.epsilon": 8} | chosen).config.settings.data.window == 4


@pytest.mark.parametrize(
    ("chosen", "remedy"),
    [
        ({}, r"For activity, add .*classes.*window.* For fatigue, add .* data.tasks=none.$"),
        ({"data.classes": "sit,lie"}, r"data. For activity, add --set data.window=SECONDS.$"),
        ({"data.tasks": "fatigue"}, r"data. For fatigue, add --set .fatigue.range=.0,10...$"),
    ],
)
def test_under_dp_the_refusal_names_what_each_task_lacks(plan, chosen, remedy):
    with pytest.raises(InputError, match=remedy):
        plan({"privacy.epsilon": 8} | chosen)


def test_folds_check_each_subject_once_and_store_what_they_agree_on(plan, monkeypatch):
    def stop(population):
        raise KeyboardInterrupt

    simulation, loaded, load = plan({"data.folds": 3}), [], Folder.load
    monkeypatch.setattr(Folder, "load", lambda *given: loaded.append(given[1]) or load(*given))
    with pytest.raises(KeyboardInterrupt):
        simulation.run(stop, Silent())
    assert sorted(loaded) == list("123456")
    assert simulation.folder.stat().st_mode & 0o777 == 0o700
    data = Config.read(simulation.folder).settings.data
    assert (data.sensors, data.tasks, data.folds) == (("acc",), ("activity",), 3)
    assert plan({}, resume=True).config == simulation.config
