"""The noise in real sums, and where randomness comes from."""

from collections import Counter

import numpy as np
import pytest
import torch
from scipy import stats

from fedwear_client.backends.pytorch import gradients
from fedwear_common.privacy.mechanism import Mechanism, Noise
from fedwear_common.privacy.randomness import RandomStream
from fedwear_common.protocol.instruction import Labelling
from fedwear_common.protocol.secure_aggregation.notes import DeviceNote
from fedwear_common.protocol.secure_aggregation.roster import threshold
from fedwear_server.aggregation.federation import RoundLost
from privacy import rig
from privacy.rig import FINETUNE, PRETRAIN, alike, asking, recorded


def is_standard_normal(values):
    """With 60,000 values, 2% is seven standard errors."""
    return abs(values.std() - 1) < 0.02 and stats.kstest(values, "norm").pvalue > 1e-9


@pytest.mark.parametrize(
    ("task", "unit", "clips", "colluders", "present"),
    [
        (FINETUNE, "subject", 1, 1, 7),
        (FINETUNE, "subject", 1, 1, 9),
        (FINETUNE, "subject", 1, 2, 10),
        (FINETUNE, "segment", 1, 0, 7),
        (PRETRAIN, "segment", 2, 2, 7),
    ],
)
def test_exactly_the_declared_noise_is_unknown_at_each_level_of_attendance(
    tmp_path, monkeypatch, task, unit, clips, colluders, present
):
    draws, draw = [], Mechanism.draw

    def watched(mechanism, part, seed=None):
        draws.append((seed, draw(mechanism, part, seed)))
        return draws[-1][1]

    monkeypatch.setattr(Mechanism, "draw", watched)
    fleet = rig.Fleet(tmp_path, 10)
    fleet.silent = fleet.cohort[present:]
    instruction = asking(
        task, unit, cohort=fleet.cohort, trust="distributed", colluders=colluders, clip=0.5
    )
    total, mechanism = fleet.sum(instruction), rig.mechanism(instruction)
    (event,) = fleet.devices["s0"].ledger.events()
    uses = Counter(seed for seed, _ in draws)  # The server draws again what it takes out.
    theirs = draws[: colluders * len(mechanism.parts)]
    known = sum(noise for seed, noise in theirs if seed is None or uses[seed] == 1)
    unknown = total.vector.numpy() - known * mechanism.grid
    assert len(total.subjects) == present
    assert is_standard_normal(unknown / (event.noise_multiplier * clips * 0.5 * 1.006))
    assert is_standard_normal(total.vector.numpy() / total.variance**0.5)


def test_the_noise_that_stays_is_enough_for_any_survivors_and_little_more():
    for size in (*range(3, 40), 100, 256):
        for colluders in {0, 1, 2, threshold(size) - 1}:
            noise = Noise(unit="subject", trust="distributed", multiplier=1, clip=1)
            by = Mechanism(10, size, noise.replace(colluders=colluders))
            unknown = [by.variance(n) * (n - colluders) / n for n in range(by.fewest, size + 1)]
            assert min(unknown) >= by.sensitivity**2 * (1 - 1e-12)
            assert unknown[-1] == pytest.approx(by.sensitivity**2)
            assert len(by.parts) <= 3


def test_local_noise_is_all_in_the_devices_own_vector(tmp_path):
    instruction = asking(FINETUNE, cohort=tuple("abcdefg"))
    own = rig.sent(rig.device(tmp_path, recorded(alike(0))), instruction)
    assert is_standard_normal(own / (10 * rig.mechanism(instruction).sensitivity))


def test_no_seed_or_retry_repeats_noise(tmp_path):
    device, vectors = rig.device(tmp_path, recorded(alike(0))), []
    for _ in range(2):
        torch.manual_seed(0)
        np.random.seed(0)  # noqa: NPY002
        vectors.append(rig.sent(device, asking(FINETUNE).replace(seed=7, draw=7)))
    assert abs(np.corrcoef(vectors)[0, 1]) < 0.03


def test_no_seed_repeats_a_sample_groups_or_views(tmp_path, monkeypatch):
    loss, seen = gradients.pretraining_loss, []

    def watched(goal, context, members):
        seen[-1].append((tuple(members), context.rng.random()))
        return loss(goal, context, members)

    monkeypatch.setattr(gradients, "pretraining_loss", watched)
    device = rig.device(tmp_path, recorded(alike(400)))
    for _ in range(2):
        seen.append([])
        rig.sent(device, asking(PRETRAIN, "segment", sample_rate=0.25, group=32).replace(seed=7))
    for first, second in zip(*(zip(*each, strict=True) for each in seen), strict=True):
        assert not set(first) & set(second)
    assert 45 < sum(len(members) for members, _ in seen[0]) < 160
    assert device.ledger.events()[0].sample_rate == 0.25


def test_labels_are_kept_by_secret_coins_that_a_seed_does_not_move(tmp_path):
    fleet, kept = rig.Fleet(tmp_path, 2, load=recorded(alike(200))), []
    for name, seed in ("s0", 1), ("s0", 2), ("s1", 1):
        labelling = Labelling(fraction=0.5, anchors=("s0",) * seed)
        context = fleet.devices[name].backend.context(
            asking().replace(seed=seed, labelling=labelling)
        )
        kept.append(context.examples("activity").labelled.tolist())
    assert kept[0] == kept[1] != kept[2]


def test_a_retried_round_has_new_keys_and_is_charged_again(tmp_path):
    fleet = rig.Fleet(tmp_path, 4)
    instruction = asking(cohort=fleet.cohort, trust="distributed")
    fleet.silent = fleet.cohort[2:]
    with pytest.raises(RoundLost):
        fleet.sum(instruction)
    fleet.silent = ()
    fleet.sum(instruction)
    replies = [
        DeviceNote.unpack(note) for response in fleet.heard for note in response.notes.values()
    ]
    keys = [key for r in replies if r.advert for key in dict(r.advert).values()]
    assert len(set(keys)) == len(keys) == 2 * 4 * 4
    assert [rig.steps(device.ledger) for device in fleet.devices.values()] == [2, 2, 1, 1]


def test_the_samplers_tail_keeps_its_precision(monkeypatch):
    """A run of zero bits goes further into the tail instead of stopping at 53 bits."""
    draws = iter([[2**63], [0], [2**62]])
    monkeypatch.setattr(RandomStream, "words", lambda *_: np.array(next(draws), np.uint64))
    assert RandomStream().normal(1) == pytest.approx(stats.norm.ppf(2.0**-128), rel=1e-14)
