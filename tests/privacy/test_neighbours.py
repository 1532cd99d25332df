"""What a real device sends moves by no more than the declared sensitivity."""

from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from fedwear_client.backends.pytorch import gradients, statistics
from fedwear_client.backends.pytorch.context import TaskContext
from fedwear_client.backends.pytorch.losses import pretraining_loss
from fedwear_client.recordings.prepared import Spans
from fedwear_common.errors import InputError
from fedwear_common.learning.encoders import ENCODERS
from fedwear_common.learning.model import Model
from fedwear_common.learning.objectives import OBJECTIVES
from fedwear_common.learning.per_sample import per_sample_gradients
from fedwear_common.protocol.tasks import (
    Gradient,
    HeadStatistic,
    LossSpec,
    Moments,
    Score,
    Task,
)
from fedwear_common.settings.schema import Views
from fedwear_common.signals.views import VIEWS
from privacy import rig
from privacy.rig import FINETUNE, LINEAR, PRETRAIN, alike, asking, recorded

pytestmark = pytest.mark.usefixtures("same_coins")

COUNT, VICTIM = 80, 5
ODD = {
    "outlier": np.random.default_rng(1).normal(0, 2, (rig.ROWS, 3)),
    "huge": np.random.default_rng(2).choice([-3e38, 1e9, 3e38], (rig.ROWS, 3)),
    "nan": np.nan,
    "infinite": np.inf,
    "flat": 0,
}
BY_SEGMENT = {
    "squares": Moments(of="inputs", target="activity", moment="square", counted=True),
    "centres": Moments(of="inputs", target="activity", moment="mean"),
    "scales": Moments(of="inputs", target="activity", moment="absolute"),
    **{
        f"head {of}": HeadStatistic(of=of, count_share=0.2)
        for of in ("count", "centre", "scatter", "gradient")
    },
    "pretrain": PRETRAIN,
    "linear": LINEAR,
    "finetune": FINETUNE,
}
BY_SUBJECT = BY_SEGMENT | {
    "scores": Moments(of="scores", target="fatigue", moment="mean", counted=True),
    "fatigue": Gradient(loss=LossSpec(targets=("activity", "fatigue"), encoder=True)),
    "score": Score(target="activity"),
}


def asking_for(name, unit="subject"):
    """The private heads are asked for all their targets at once, and a segment has only classes."""
    if not name.startswith("head"):
        return asking(BY_SUBJECT[name], unit)
    spec = rig.model("invariant", components=True).spec
    targets = spec.contract.targets[: 1 if unit == "segment" else 2]
    model = Model.initial(spec.replace(contract=spec.contract.replace(targets=targets)), 0)
    for weight in model.head_list.parameters():
        torch.nn.init.normal_(weight, generator=torch.Generator().manual_seed(0))
    return asking(BY_SUBJECT[name], unit, on=model)


def holding(odd, label=1, count=COUNT, others=0):
    windows, labels = alike(count), np.full(count, float(others))
    windows[VICTIM], labels[VICTIM] = ODD[odd], label
    return recorded(windows, labels)


@pytest.fixture
def sent(tmp_path):
    """In units of the declared sensitivity. `absent` replaces the victim segment by nothing."""

    def send(instruction, load, absent=False):
        sample = TaskContext.sample
        with pytest.MonkeyPatch.context() as patch:
            if absent:
                patch.setattr(
                    TaskContext, "sample", lambda *a, **k: np.setdiff1d(sample(*a, **k), VICTIM)
                )
            vector = rig.sent(rig.device(tmp_path, load), instruction)
        return vector / rig.mechanism(instruction).sensitivity

    return send


def moved(sent, instruction, load):
    return np.linalg.norm(sent(instruction, load) - sent(instruction, load, absent=True))


def test_every_private_kind_of_task_is_tried():
    private = {kind for kind in get_args(get_args(Task)[0]) if "is_private" in vars(kind)}
    assert {type(task) for task in BY_SUBJECT.values()} == private


@pytest.mark.parametrize("task", BY_SUBJECT)
def test_a_subject_moves_any_task_by_at_most_the_sensitivity(sent, task):
    instruction = asking_for(task)
    nobody = sent(instruction, recorded(alike(0)))
    loads = [holding(odd, count=12) for odd in ODD]
    moves = [np.linalg.norm(sent(instruction, load) - nobody) for load in loads]
    assert 0.9 < max(moves) <= 1


@pytest.mark.parametrize("task", BY_SEGMENT)
def test_a_segment_moves_each_stage_by_at_most_the_sensitivity(sent, task):
    instruction = asking_for(task, "segment")
    absent = sent(instruction, holding("flat"), absent=True)
    loads = [holding(odd) for odd in ODD] + [holding("outlier", label) for label in (-1, 0, 2)]
    assert 0.4 < max(np.linalg.norm(sent(instruction, load) - absent) for load in loads) <= 1


def test_per_row_clipping_of_nt_xent_fails_the_same_test(sent, monkeypatch):
    def by_row(spec, context, weights):
        indices = context.sample(context.examples(None))
        views = per_sample_gradients(
            context.model,
            weights,
            lambda: pretraining_loss(spec, context, indices).value.expand(2 * len(indices)) / 2,
        )
        yield [block.unflatten(0, (2, -1)).sum(0) for block in views]

    instruction = asking(PRETRAIN, "segment", group=COUNT)
    assert moved(sent, instruction, holding("outlier")) <= 1
    monkeypatch.setattr(gradients, "_by_group", by_row)
    assert moved(sent, instruction, holding("outlier")) > 5


@pytest.mark.parametrize("task", [PRETRAIN, FINETUNE], ids=["pretrain", "finetune"])
def test_views_and_sampling_carry_nothing_to_another_segment(sent, task):
    every = Gradient(loss=task.loss.replace(views=Views(apply=tuple(VIEWS.built_in))))
    instruction = asking(every, "segment", sample_rate=0.9)
    move = np.linalg.norm(sent(instruction, holding("nan")) - sent(instruction, holding("outlier")))
    assert 0 < move <= (1 if task is PRETRAIN else 2)  # Replacing is removing, then adding.


@pytest.mark.parametrize("encoder", ENCODERS.built_in)
def test_every_encoder_gives_each_segment_its_own_gradient(sent, encoder):
    """One of them has dropout, whose masks would shift along with the segments."""
    task = FINETUNE if rig.model(encoder).width else LINEAR
    instruction = asking(task, "segment", on=rig.model(encoder))
    assert 0.9 < moved(sent, instruction, holding("outlier", count=24)) <= 1
    alone = recorded(ODD["outlier"][None].astype("f"), [1])
    if encoder != "paper":  # A lone segment is its subject, whose gradient is plain autograd's.
        whole = sent(asking(task, on=rig.model(encoder)), alone)
        assert np.linalg.norm(sent(instruction, alone) - whole) < 0.01


def pretraining(objective, unit, neighbours=3, **noise):
    """As the server asks for it, with the projection that the objective wants."""
    spec = PRETRAIN.loss.replace(
        objective=objective,
        views=Views(apply=("noise", "flip", "speed"), mask=0.5),
        neighbours=neighbours,
        teacher=rig.model("pooled").snapshot() if objective == "distil" else None,
    )
    model = rig.model("separable")
    widths = OBJECTIVES[objective].projection(model, spec, (32, 16))
    shape = model.spec.replace(architecture=model.spec.architecture.replace(projection=widths))
    return asking(Gradient(loss=spec), unit, on=Model.initial(shape, 0), **noise)


def unbroken(odd, count=COUNT):
    """As one stretch, so that every window has neighbours."""
    whole = Spans(np.array([0]), np.array([count * rig.ROWS]), np.zeros(1))
    return lambda preparation: replace(holding(odd, count=count)(preparation), stretches=whole)


@pytest.mark.parametrize("objective", OBJECTIVES.built_in)
def test_a_subject_moves_every_objective_by_at_most_the_sensitivity(sent, objective):
    instruction = pretraining(objective, "subject")
    nobody = sent(instruction, recorded(alike(0)))
    moves = [np.linalg.norm(sent(instruction, unbroken(odd, 12)) - nobody) for odd in ODD]
    assert 0.9 < max(moves) <= 1


@pytest.mark.parametrize("objective", OBJECTIVES.built_in)
def test_a_segment_moves_every_objective_by_at_most_the_sensitivity(sent, objective):
    """A segment is replaced, not removed, so that the other groups draw the same views."""
    instruction = pretraining(objective, "segment", clip=1e-4, group=4)
    first, *others = (sent(instruction, unbroken(odd, 40)) for odd in ODD)
    assert 0.1 < max(np.linalg.norm(other - first) for other in others) <= 1


@pytest.mark.parametrize("objective", OBJECTIVES.built_in)
def test_no_objective_sees_a_segment_that_was_not_drawn(sent, objective):
    instruction = pretraining(objective, "segment")
    one, other = (sent(instruction, unbroken(odd, 24), absent=True) for odd in ("flat", "outlier"))
    assert np.array_equal(one, other)


@pytest.mark.parametrize("unit", ["subject", "segment"])
def test_only_a_whole_subject_pairs_a_window_with_its_neighbours(sent, unit):
    own, near = (sent(pretraining("simclr", unit, n), unbroken("outlier", 24)) for n in (0, 3))
    assert np.array_equal(own, near) == (unit == "segment")


@pytest.mark.parametrize("unit", ["subject", "segment"])
@pytest.mark.parametrize("factor", [0, 1e-30, 1e4, 1e30, np.nan])
def test_odd_weights_keep_the_bound(sent, unit, factor):
    instruction = asking(FINETUNE, unit)
    weights = np.frombuffer(instruction.weights, "<f4") * np.float32(factor)
    instruction, load = instruction.replace(weights=weights.tobytes()), holding("outlier", count=12)
    other = (load, True) if unit == "segment" else (recorded(alike(0)),)
    assert np.linalg.norm(sent(instruction, load) - sent(instruction, *other)) <= 1


@pytest.mark.parametrize(
    ("task", "module", "name"),
    [
        ("centres", statistics, "_values"),
        ("linear", gradients, "head_losses"),
        ("pretrain", gradients, "pretraining_loss"),
    ],
)
def test_a_segment_that_fails_does_not_silence_the_others(sent, monkeypatch, task, module, name):
    compute = getattr(module, name)

    def brittle(*arguments):
        if VICTIM in arguments[-1]:
            raise RuntimeError("something in this segment")
        return compute(*arguments)

    monkeypatch.setattr(module, name, brittle)
    assert moved(sent, asking(BY_SEGMENT[task], "segment"), holding("outlier")) <= 1


@pytest.mark.parametrize("rate", [1, 0.4])
def test_weights_that_magnify_rounding_keep_the_bound(sent, rate):
    """Two huge logits differ by rounding alone, which depends on a row's place in its batch."""
    model, rng = Model.restore(rig.model().snapshot()), np.random.default_rng(3)
    weight = model.trainable(LINEAR.loss)[0].detach()
    weight[0] = torch.tensor(rng.random(weight.shape[1]) * 1e12)
    weight[1] = weight[0] * torch.tensor(1 + rng.normal(0, 1e-7, weight.shape[1]))
    load = recorded(alike(300), [2] * 300)
    instruction = asking(LINEAR, "segment", on=model, sample_rate=rate)
    assert 0.9 < moved(sent, instruction, load) <= 1


@pytest.mark.parametrize("rate", [1, 0.5, 0.01])
def test_each_sampled_segment_counts_once_however_it_is_batched(sent, monkeypatch, rate):
    chosen = np.flatnonzero(np.random.default_rng(4).random(700) < 0.3)
    windows = np.random.default_rng(5).normal(0, 1, (700, rig.ROWS, 3)).astype("f")
    task = BY_SEGMENT["squares"]
    expected = sent(asking(task, "segment"), recorded(windows[chosen]))
    monkeypatch.setattr(TaskContext, "sample", lambda *_, **__: chosen)
    found = sent(asking(task, "segment", sample_rate=rate), recorded(windows))
    assert np.linalg.norm(found - expected) < 0.01


@pytest.mark.parametrize(
    ("task", "unit"),
    [(task, "subject") for task in BY_SUBJECT] + [(task, "segment") for task in BY_SEGMENT],
)
def test_the_work_done_is_the_same_whatever_is_labelled(sent, task, unit):
    """Otherwise the time taken would show whether the owner has a label that the server chose."""
    instruction, work = asking_for(task, unit), []
    sent(instruction, holding("flat"))  # The first answer also tries the task on invented windows.
    for labels in [-1] * COUNT, [1] * 3 + [-1] * (COUNT - 3), [0] * COUNT:
        with FlopCounterMode(display=False) as counter:
            sent(instruction, recorded(alike(COUNT), labels))
        work.append(counter.get_total_flops())
    assert len(set(work)) == 1


@pytest.mark.parametrize("error", [InputError("a.csv: secret"), torch.OutOfMemoryError("secret")])
def test_a_subject_that_fails_answers_as_one_with_nothing(tmp_path, error):
    def broken(_):
        raise error

    responses = [
        rig.answer(rig.device(tmp_path, load), asking()) for load in (broken, recorded(alike(0)))
    ]
    assert responses[0] == responses[1] and responses[0].total


def test_only_the_vector_depends_on_values_or_labels(tmp_path):
    instruction = asking(LINEAR, "segment")
    loads = holding("nan", -1), holding("outlier"), recorded(alike(COUNT), [-1] * COUNT)
    responses = [rig.answer(rig.device(tmp_path, load), instruction) for load in loads]
    shapes = {(len(each.total), each.replace(total=b"").pack()) for each in responses}
    assert len(shapes) == 1 and responses[0].segments == {"a": COUNT}


@pytest.mark.parametrize("count", [1, 65])
def test_an_objective_never_gets_a_lone_window(sent, monkeypatch, count):
    compute, sizes = gradients.pretraining_loss, []
    monkeypatch.setattr(
        gradients, "pretraining_loss", lambda *a: sizes.append(len(a[-1])) or compute(*a)
    )
    sent(asking(PRETRAIN), recorded(alike(count)))
    assert sizes == ([33, 32] if count > 1 else [])
