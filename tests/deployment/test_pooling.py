from statistics import mean
from types import SimpleNamespace

import pytest

from fedwear import simulate
from fedwear_common.errors import StudyError
from fedwear_common.flower.internals import LARGEST_MESSAGE
from fedwear_server.aggregation.federation import Federation, RoundLost
from fedwear_server.deployment.federation import check_size
from fedwear_server.deployment.peer_rounds import PeerFederation
from fedwear_server.deployment.status import StudyFolder, StudyStatus
from fedwear_server.deployment.tracker import Tracker
from fedwear_server.study.progress import Silent
from privacy.rig import asking


def test_a_score_that_came_is_kept_and_only_a_lost_one_is_asked_for_again(monkeypatch, tmp_path):
    asked = []

    def each(_, instruction):
        asked.append(instruction.cohort)
        if "a" not in instruction.cohort:
            raise RoundLost("no device shared a score")
        return {"a": 1}

    monkeypatch.setattr(Federation, "each", each)
    nobody = SimpleNamespace(cards={}, roster={}, refresh=lambda **_: None)
    design = SimpleNamespace(split=SimpleNamespace(train=()))
    tracker = Tracker(StudyFolder(tmp_path), StudyStatus(run=""), Silent())
    federation = PeerFederation(nobody, nobody, design, tracker)
    assert federation.each(asking(cohort=("a", "b"))) == {"a": 1}
    assert asked == [("a", "b"), ("b",)] and federation.unscored == {"b"}


@pytest.mark.parametrize(
    "large", [{"weights": bytes(LARGEST_MESSAGE - 100)}, {"dimension": LARGEST_MESSAGE // 8 - 100}]
)
def test_a_round_that_its_notes_and_framing_make_too_large_is_refused(large):
    with pytest.raises(StudyError, match=r"over 32 MB.*smaller model"):
        check_size(asking(cohort=("a", "b", "c")).replace(**large))


def test_without_noise_a_pooled_score_is_the_mean_of_the_subjects_own(tmp_path, monkeypatch):
    monkeypatch.setattr(Federation, "pooling", lambda _, subjects: tuple(subjects))
    settings = ["model.encoder=none"]
    metrics = simulate("synthetic:6", tmp_path, test_subjects="4,5,6", settings=settings).metrics
    scores = [own.f1_weighted for own in metrics.tasks.activity.per_subject.values()]
    shares = [e.mae / (e.mae + e.baseline_mae) for e in metrics.tasks.fatigue.per_subject.values()]
    assert metrics.pooled["activity"].mean == pytest.approx(mean(scores), abs=1e-5)
    assert metrics.pooled["fatigue"].mean == pytest.approx(mean(shares), abs=1e-5)
    assert "mean over 3 test devices" in (tmp_path / "report.html").read_text()
