import pandas as pd
import pytest

import fedwear
from fedwear_common.errors import InputError

FATIGUE = {
    "data.source": "synthetic:15",
    "data.sensors": "acc,ppg,eda",
    "data.tasks": "fatigue",
    "pretrain.rounds": 0,
}


def test_fatigue_comes_from_physiology(study):
    every = study(FATIGUE).metrics.tasks.fatigue
    motion = study(FATIGUE | {"data.sensors": "acc"}).metrics.tasks.fatigue
    assert every.mae < every.baseline_mae / 2
    assert every.beats_baseline
    assert 1.5 * every.mae < motion.mae < 1.2 * motion.baseline_mae


def test_a_cutoff_makes_it_fatigued_or_not(study):
    fatigue = study(FATIGUE | {"fatigue.cutoff": 5}).metrics.tasks.fatigue
    assert fatigue.accuracy > 0.8 > fatigue.baseline_accuracy


def test_a_score_cannot_be_hidden_by_segment(study):
    with pytest.raises(InputError, match="spans many segments"):
        study(FATIGUE | {"privacy.epsilon": 1, "privacy.unit": "segment"})


@pytest.mark.parametrize("recipe", ["fast", "multimodal"])
def test_subjects_without_a_sensor_or_labels_take_part(study, write_cohort, tmp_path, recipe):
    def lacking(name, table):
        return table.drop(columns="ppg") if name == "subject_02" else table

    folder = write_cohort(tmp_path, 7, ("acc", "ppg", "eda"), lacking)
    for task in "activity", "fatigue":
        labels = pd.read_csv(path := folder / "train" / f"{task}_labels.csv")
        partly = (labels.subject == "subject_04") & (labels[task] != labels[task][0])
        labels[(labels.subject != "subject_03") & ~partly].to_csv(path, index=False)
    unset = {"data.sensors": None, "data.tasks": None}
    results = study(unset | {"data.source": str(folder), "recipe": recipe})
    assert results.config.settings.data.sensors == ("acc", "ppg", "eda")
    assert {row.subjects for row in results.histories[0]} == {6}
    assert results.metrics.tasks.activity.f1_weighted > 0.7
    predicted = fedwear.predict(results.folder, folder / "raw" / "subject_05.csv")
    assert predicted.fatigue[predicted.end > 30].notna().all()


def test_a_test_subject_without_labels_is_named(study, write_cohort, tmp_path):
    labels = pd.read_csv(path := write_cohort(tmp_path) / "train" / "activity_labels.csv")
    labels[labels.subject != "subject_04"].to_csv(path, index=False)
    results = study({"data.source": str(tmp_path), "data.test_subjects": "subject_04,subject_05"})
    assert "with these sensors: subject_04." in (results.folder / "report.html").read_text()


def test_under_privacy_nothing_about_labels_is_read_from_the_data(study, write_cohort, tmp_path):
    with pytest.raises(InputError, match=r"data\.classes.*data\.window"):
        study({"data.source": str(write_cohort(tmp_path)), "privacy.epsilon": 8})


@pytest.fixture(scope="module")
def rescored(study, write_cohort, tmp_path_factory):
    """Runs a fatigue study on scores that a function has changed."""
    folder = write_cohort(tmp_path_factory.mktemp("scores"), 5, ("eda",))
    labels = pd.read_csv(path := folder / "train" / "fatigue_labels.csv")

    def run(change, settings=()):
        labels.assign(fatigue=change(labels.fatigue)).to_csv(path, index=False)
        return study(FATIGUE | {"data.source": str(folder), "data.sensors": "eda"} | dict(settings))

    return run


@pytest.mark.parametrize(("scale", "offset"), [(1e5, 0), (1e-3, 0), (1, 1e4)])
def test_errors_follow_the_scale_of_the_scores(rescored, scale, offset):
    usual = rescored(lambda scores: scores).metrics.tasks.fatigue
    results = rescored(lambda scores: scores * scale + offset)
    found = results.metrics.tasks.fatigue
    assert found.mae / scale == pytest.approx(usual.mae, rel=0.01)
    assert found.mse / scale**2 == pytest.approx(usual.mse, rel=0.01)
    assert found.baseline_mae / scale == pytest.approx(usual.baseline_mae, rel=0.01)
    assert "<b>0.00</b>" not in (results.folder / "report.html").read_text()


@pytest.mark.parametrize(
    ("scale", "settings", "message"),
    [
        (0, {}, "nothing to learn"),
        (1, {"fatigue.cutoff": 50}, "one side of fatigue.cutoff"),
        (1, {"fatigue.range": (0, 1)}, "beyond fatigue.range"),
    ],
)
def test_scores_that_would_give_a_meaningless_result_are_refused(
    rescored, scale, settings, message
):
    with pytest.raises(InputError, match=message):
        rescored(lambda scores: scores * scale, settings)


def test_a_sensor_that_would_not_reach_a_head_is_refused(study):
    with pytest.raises(InputError, match="ppg would not reach the activity head"):
        study({"data.sensors": "acc,ppg", "privacy.epsilon": 8, "model.features": "motion"})
