"""The default private study: what it learns, what it asks, and when it stops."""

from collections import Counter

import numpy as np
import pytest
import torch

from fedwear_client.core.ledger import Ledger
from fedwear_common.errors import InputError
from fedwear_common.learning.head_statistics import UnitWindows, block, read_sum, scatter_matrix
from fedwear_common.learning.model_file import load_model
from fedwear_common.privacy.accounting import Guarantee, epsilon
from fedwear_common.protocol.instruction import Instruction
from fedwear_common.protocol.tasks import HeadStatistic
from fedwear_server.study.stages.usable import UsableCount
from privacy import rig

PRIVATE = {"data.source": "synthetic:24", "privacy.epsilon": 8, "privacy.insist": False}
SEGMENT = {"data.source": "synthetic:5", "privacy.epsilon": 8, "privacy.unit": "segment"}
WRONG = {"data.classes": "sit,wlk"}


def noting(instructions):
    def through(link):
        def carry(request):
            if request.instruction and (sent := Instruction.unpack(request.instruction)).noise:
                instructions.append(sent)
            return link(request)

        return carry

    return through


def test_everyone_is_asked_eight_times_for_all_the_targets(study):
    sent, both = [], {"data.tasks": None, "data.sensors": "acc,ppg,eda", "privacy.epsilon": 20}
    results = study(PRIVATE | both, through=noting(sent))
    asked = Counter(subject for instruction in sent for subject in instruction.cohort)
    assert len(asked) == 20 and set(asked.values()) == {8}
    tasks = results.metrics.tasks
    assert tasks.activity.f1_weighted > 0.8
    assert tasks.fatigue.mae < 0.7 * tasks.fatigue.baseline_mae
    assert 19.9 < results.privacy.epsilon <= 20 and results.privacy.public_sources


def test_many_units_repay_a_release_of_the_scatter_and_more_components(study):
    def chosen(settings):
        sent = []
        results = study(settings, through=noting(sent))
        components = load_model(results.folder)[0].heads["activity"].components
        return sent[0].task.of, int(components.matrix.any(0).sum()), results

    few = chosen({"privacy.epsilon": 8})
    many = chosen(SEGMENT)
    assert few[0] == "gradient" and few[1] < 30
    assert many[:2] == ("scatter", 192)
    assert many[2].metrics.tasks.activity.f1_weighted > 0.8


@pytest.mark.parametrize(
    "chosen",
    [PRIVATE | {"privacy.epsilon": 12}, SEGMENT, SEGMENT | {"privacy.linear.method": "sgd"}],
    ids=["subject", "segment", "sgd"],
)
def test_classes_that_no_device_has_stop_the_study_early(study, tmp_path, chosen):
    chosen = chosen | WRONG
    for resume in False, True:  # Resuming it spends nothing more.
        with pytest.raises(InputError, match=r"noised count.*sit, wlk.*data\.classes"):
            study(chosen, out=tmp_path, resume=resume)
        events = Ledger(tmp_path / "devices" / "1.sqlite").events()
        guarantee = Guarantee(events[0].unit, "distributed", 1e-5, 4.0, colluders=1)
        assert 0 < epsilon(events, guarantee) < chosen["privacy.epsilon"] / 2
    assert not (tmp_path / "model.safetensors").exists()


@pytest.mark.parametrize(("people", "noise"), [(4, 1.75), (19, 1.75), (19, 4), (2000, 11)])
def test_noise_almost_never_stops_a_sound_study(people, noise):
    first, second = np.random.default_rng(0).normal(people, [[noise / 0.5], [noise]], (2, 100_000))
    stopped = 0
    for one, other in zip(first, second, strict=True):
        found = UsableCount(one, people, noise / 0.5)
        confirmed = found.suspicious and found.joined(UsableCount(other, people, noise)).too_low
        stopped += found.needs_no_second_look(noise) or confirmed
    assert stopped <= 18  # At one in 10,000 there would be 10, give or take 3.


def test_a_hopeless_plan_spends_nothing_unless_the_user_insists(study, tmp_path):
    chosen = {"privacy.epsilon": 2, "privacy.linear.rounds": 1}
    with pytest.raises(InputError, match=r"4 training subjects are too few.*privacy\.insist=true"):
        study(chosen | {"privacy.insist": False}, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
    assert study(chosen | {"privacy.insist": True}).privacy.epsilon <= 2


@pytest.mark.parametrize("of", ["count", "centre", "scatter", "gradient"])
@pytest.mark.parametrize("windows", [1, 30])
def test_a_units_vector_fits_the_clip_so_that_none_of_it_is_cut(of, windows):
    model, task = rig.model("invariant", components=True), HeadStatistic(of=of, count_share=0.3)
    blocks = []
    for name, head in model.heads.items():
        inputs, labels = 5 * torch.randn(7, windows, head.width), torch.randint(3, (7, windows))
        own = UnitWindows(inputs, labels, torch.ones(7, windows))
        blocks.append(block(task, model, name, own, by_segment=windows == 1))
    vectors = torch.cat(blocks, 1)
    assert vectors.norm(dim=1).min() > 0.6 and vectors.norm(dim=1).max() <= 1 + 1e-5
    released = read_sum(task, model, vectors.sum(0), 0)["activity"]
    assert released.usable == pytest.approx(7)
    if of == "scatter" and windows == 1:
        assert scatter_matrix(released.statistic, 193).trace() == pytest.approx(7, rel=1e-4)
