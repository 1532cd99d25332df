from statistics import mean
from types import SimpleNamespace

import pytest

from fedwear import simulate
from fedwear_common.errors import StudyError
from fedwear_common.flower.internals import LARGEST_MESSAGE
from fedwear_common.privacy.mechanism import Mechanism
from fedwear_server.aggregation.federation import Federation, RoundLost
from fedwear_server.deployment.federation import LiveFederation, Patience
from fedwear_server.study.progress import Silent
from privacy.rig import asking


def test_a_score_that_came_is_kept_and_only_a_lost_one_is_asked_for_again(monkeypatch):
    asked = []

    def each(_, instruction, mechanism):
        asked.append(instruction.cohort)
        if "a" not in instruction.cohort:
            raise RoundLost("no device shared a score")
        return {"a": 1}

    monkeypatch.setattr(Federation, "each", each)
    nobody = SimpleNamespace(cards={}, refresh=lambda **_: None)
    federation = LiveFederation(nobody, nobody, None, Patience(1, 1, None), Silent())
    assert federation.each(asking(cohort=("a", "b")), None) == {"a": 1}
    assert asked == [("a", "b"), ("b",)]


@pytest.mark.parametrize(
    ("weights", "values"), [(LARGEST_MESSAGE + 1, 1), (1, LARGEST_MESSAGE // 8 + 1)]
)
def test_a_round_too_large_for_devices_stops_before_any_is_asked(weights, values):
    nobody = SimpleNamespace(cards={})
    federation = LiveFederation(nobody, nobody, None, Patience(1, 1, None), Silent())
    instruction = asking(cohort=("a", "b", "c")).replace(weights=bytes(weights))
    with pytest.raises(StudyError, match=r"over 32 MB.*smaller model"):
        federation.sum(instruction, Mechanism(values, 3, None, False))


def test_without_noise_a_pooled_score_is_the_mean_of_the_subjects_own(tmp_path, monkeypatch):
    monkeypatch.setattr(Federation, "pooling", lambda _, subjects: tuple(subjects))
    settings = ["pretrain.rounds=0", "finetune.rounds=0", "model.encoder=none"]
    metrics = simulate("synthetic:6", tmp_path, test_subjects="4,5,6", settings=settings).metrics
    scores = [own.f1_weighted for own in metrics.tasks.activity.per_subject.values()]
    shares = [e.mae / (e.mae + e.baseline_mae) for e in metrics.tasks.fatigue.per_subject.values()]
    assert metrics.pooled["activity"].mean == pytest.approx(mean(scores), abs=1e-5)
    assert metrics.pooled["fatigue"].mean == pytest.approx(mean(shares), abs=1e-5)
    assert "mean over 3 test devices" in (tmp_path / "report.html").read_text()
