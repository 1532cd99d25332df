import os
import shutil

import pytest

from fedwear_common.errors import InputError
from fedwear_common.learning.model_file import load_model

BRIEF = {"pretrain.rounds": 1, "finetune.rounds": 1, "model.encoder": "separable"}


def stopping(link):
    def stop(request):
        raise KeyboardInterrupt

    return stop


@pytest.mark.parametrize("split", [{}, {"data.source": "synthetic:6", "data.folds": 2}])
def test_a_run_resumes_when_the_run_that_it_started_from_has_gone(study, tmp_path, split):
    earlier = study(BRIEF | split | {"data.tasks": "none"}).folder
    chosen = BRIEF | split | {"initial.run": str(earlier), "pretrain.rounds": None}
    unbroken = study(chosen).folder
    with pytest.raises(KeyboardInterrupt):
        study(chosen, out=tmp_path / "stopped", through=stopping)
    shutil.rmtree(earlier)
    moved = (tmp_path / "stopped").rename(tmp_path / "moved")

    with pytest.raises(InputError, match=r"it ran with initial\.run"):
        study(chosen | {"initial.run": str(unbroken)}, out=moved, resume=True)
    study(chosen, out=moved, resume=True)
    for fold in ["fold-1", "fold-2"] if split else [""]:
        assert load_model(moved / fold)[0].weights() == load_model(unbroken / fold)[0].weights()
    study(chosen | {"initial.run": None}, out=moved, resume=True)


@pytest.mark.parametrize("size", [20, 10 << 30])
@pytest.mark.parametrize("name", ["2.sqlite", "secret"])
def test_a_private_run_does_not_resume_with_a_damaged_device(study, tmp_path, name, size):
    chosen = {"privacy.epsilon": 8, "pretrain.rounds": None, "finetune.rounds": None}
    with pytest.raises(KeyboardInterrupt):
        study(chosen, out=tmp_path, through=stopping)
    assert (tmp_path / "devices/secret").stat().st_mode & 0o777 == 0o600
    os.truncate(tmp_path / "devices" / name, size)
    with pytest.raises(InputError, match=f"devices/{name}: "):
        study(chosen, out=tmp_path, resume=True)
