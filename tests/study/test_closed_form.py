"""What a study's cross-validation decides, through real devices."""

import numpy as np
import pandas as pd
import pytest
import torch

from fedwear_common.errors import InputError
from fedwear_common.learning.discriminant import input_groups
from fedwear_common.learning.model_file import load_model
from fedwear_server.study.rounds import Rounds
from fedwear_simulation.datasets.catalogue import open_dataset

QUICK = {"recipe": "quick"} | dict.fromkeys(
    ("pretrain.rounds", "pretrain.steps", "finetune.rounds", "finetune.steps")
)


@pytest.fixture(scope="module")
def quick(study):
    """A study by the recipe `quick`, and the kind of each task that it summed."""
    kinds, ask = [], Rounds._sum

    def noting(rounds, instruction, *rest):
        kinds.append(instruction.task.kind)
        return ask(rounds, instruction, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Rounds, "_sum", noting)
        return study(QUICK), kinds


def uses(folder, group):
    model = load_model(folder)[0]
    chosen = np.flatnonzero(np.array(input_groups(model, "activity")) == group)
    return bool(model.heads["activity"].layers[0].weight[:, chosen].any())


def test_quick_takes_three_sums_and_names_its_public_sources(quick):
    results, kinds = quick
    assert kinds == ["moments", "gram", "cross_validate"]
    assert results.metrics.tasks.activity.f1_weighted > 0.7
    assert "Weiss" in (results.folder / "report.html").read_text()


def test_a_new_way_of_moving_is_unfamiliar_and_ordinary_ones_are_not(quick):
    model = load_model(quick[0].folder)[0]
    contract = model.spec.contract
    signal = open_dataset("synthetic:5").load("1", contract.preparation()).signal
    ordinary = torch.tensor(signal[: 100 * contract.window]).view(100, contract.window, 3)
    shaken = ordinary + 2 * torch.randn(ordinary.shape, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        scores = [
            model.unfamiliarity("activity", model.inputs("activity", w)) for w in (ordinary, shaken)
        ]
    assert (scores[0] > 1).float().mean() < 0.05 and (scores[1] > 1).float().mean() > 0.9


def write(folder, signal):
    """Saves five people, each with bouts of two classes that `signal` gives the columns of."""
    rng = np.random.default_rng(0)
    for person in range(5):
        (folder / f"p{person}").mkdir(parents=True)
        table = pd.concat(
            pd.DataFrame(signal(rng, person, index % 2)).assign(activity="ab"[index % 2])
            for index in range(4)
        )
        table.insert(0, "timestamp", np.arange(len(table)) / 20)
        table.to_csv(folder / f"p{person}" / "day.csv", index=False, float_format="%.4f")
    return QUICK | {"data.source": str(folder), "data.sensors": None}


def lying(rng, rows, side):
    noise = rng.normal(0, 0.02, (3, rows))
    return {"acc_x": side * 0.9 + noise[0], "acc_y": 0.3 + noise[1], "acc_z": 0.3 + noise[2]}


def test_signs_count_only_where_the_classes_differ_by_them(study, quick, tmp_path):
    results = study(write(tmp_path, lambda rng, _, left: lying(rng, 1200, 2 * left - 1)))
    assert results.metrics.tasks.activity.f1_weighted > 0.95
    assert uses(results.folder, "signed") and not uses(quick[0].folder, "signed")


def test_slow_classes_get_long_windows_and_each_persons_own_baseline(study, tmp_path):
    def aroused(rng, person, stressed):
        level = (0.3, 9, 1, 20, 3)[person] * (1 + 0.3 * stressed)
        return lying(rng, 3000, 1) | {"eda": level * rng.normal(1, 0.01, 3000)}

    results = study(write(tmp_path, aroused) | {"data.overlap": 0.5})
    assert results.config.settings.targets["activity"].window == 30
    assert results.metrics.tasks.activity.f1_macro > 0.8 and uses(results.folder, "personal")


def test_the_segment_unit_refuses_a_personal_baseline(study):
    with pytest.raises(InputError, match="ties a person's segments together"):
        study({"privacy.epsilon": 8, "privacy.unit": "segment", "model.personal": True})
