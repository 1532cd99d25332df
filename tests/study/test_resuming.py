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
