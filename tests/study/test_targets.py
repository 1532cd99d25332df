"""Studies of targets and sensors that no preset names."""

import json

import numpy as np
import pandas as pd
import pytest

from fedwear_common.errors import InputError
from fedwear_common.learning.model_file import load_model
from fedwear_common.learning.trial import invented_windows

HEADS = {"pretrain.rounds": 0, "finetune.rounds": 0, "data.sensors": None}
PRIVATE = {"privacy.epsilon": 50, "data.window": 4}
POSTURES = {"sitting": "Seated", "standing": "Upright"}


@pytest.fixture(scope="module")
def folder(write_cohort, tmp_path_factory):
    """`posture` is a column of text, and `mood` is a file of numbers."""
    folder = write_cohort(tmp_path_factory.mktemp("targets"), 10, ("acc", "eda"))
    activities = pd.read_csv(folder / "train" / "activity_labels.csv")
    for name, own in activities.groupby("subject"):
        table = pd.read_csv(path := folder / "raw" / f"{name}.csv")
        doing = own.activity.to_numpy()[np.searchsorted(own.start, table.timestamp, "right") - 1]
        table.assign(posture=[POSTURES.get(a, "Moving") for a in doing]).to_csv(path, index=False)
    scores = folder / "train" / "fatigue_labels.csv"
    pd.read_csv(scores).rename(columns={"fatigue": "mood"}).to_csv(scores, index=False)
    scores.rename(scores.with_name("mood_labels.csv"))
    return {"data.source": str(folder)}


def test_label_files_are_found_and_columns_are_named(study, folder):
    found = study(HEADS | folder | {"data.tasks": None})
    assert found.config.settings.data.tasks == ("activity", "mood")
    results = study(folder | {"data.tasks": "posture,mood,activity", "data.sensors": None})
    tasks = json.loads((results.folder / "metrics.json").read_text())["tasks"]
    assert tasks.keys() == {"activity", "mood", "posture"}
    assert tasks["posture"]["classes"] == ["Moving", "Seated", "Upright"]
    assert tasks["posture"]["f1_weighted"] > 0.8
    assert tasks["mood"]["mae"] < tasks["mood"]["baseline_mae"]
    assert all(name in (results.folder / "report.html").read_text() for name in tasks)


def test_numbers_can_be_classes(study, folder):
    results = study(HEADS | folder | {"data.tasks": "mood", "targets.mood.kind": "classification"})
    assert load_model(results.folder)[0].spec.contract.target("mood").kind == "classification"


@pytest.mark.parametrize("unit", ["subject", "segment"])
def test_classes_match_in_any_case_under_privacy(study, folder, unit):
    chosen = {"targets.posture.classes": "moving,SEATED,upright", "data.tasks": "posture"}
    results = study(HEADS | PRIVATE | folder | chosen | {"privacy.unit": unit})
    assert results.metrics.tasks["posture"].f1_weighted > 0.7


def test_under_privacy_a_target_must_be_described(study, folder):
    with pytest.raises(InputError, match=r"targets\.mood\.classes.*targets\.mood\.range"):
        study(HEADS | PRIVATE | folder | {"data.tasks": "mood"})


@pytest.mark.parametrize("changes", [{}, PRIVATE, PRIVATE | {"privacy.unit": "segment"}])
def test_every_sensor_of_a_study_changes_its_answers(study, changes):
    chosen = {"data.sensors": "acc,gyro,ppg,eda,temp,mag,hr,baro", "data.source": "synthetic:10"}
    model = load_model(study(HEADS | chosen | changes).folder)[0]
    assert_every_channel_counts(model)


def test_sensors_that_an_earlier_encoder_lacks_become_fixed_features(study, usual):
    model = load_model(
        study(HEADS | {"initial.run": str(usual.folder), "data.sensors": "acc,eda"}).folder
    )[0]
    assert (model.spec.contract.sensors, model.spec.encoder_sensors) == (("acc", "eda"), ("acc",))
    assert_every_channel_counts(model)


def assert_every_channel_counts(model):
    contract = model.spec.contract
    length = contract.target("activity").window
    windows, others = (invented_windows(contract, length, seed) for seed in (0, 1))
    before = model.heads["activity"](model.inputs("activity", windows))
    for channel in range(windows.shape[2]):
        changed = windows.clone()
        changed[..., channel] = others[..., channel]
        assert (model.heads["activity"](model.inputs("activity", changed)) != before).any()
