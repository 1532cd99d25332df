from math import log

import numpy as np
import pytest
import torch

from fedwear_common.errors import InputError
from fedwear_common.learning import per_sample
from fedwear_common.learning.model import Model, flatten
from fedwear_common.learning.model_file import load_model
from privacy import rig

SOUND = ["conv_gru", "convolutions", "attention", "timefirst"]
BRIEF = {"data.window": 2, "model.features": "none"}
SEGMENT = {
    "privacy.epsilon": 8,
    "privacy.unit": "segment",
    "privacy.shares.finetune": 1,
    "privacy.finetune.rounds": 1,
}


@pytest.mark.parametrize("encoder", SOUND)
def test_each_row_is_the_gradient_of_its_own_window(encoder):
    model = rig.model(encoder).requires_grad_(True)
    weights = model.trainable(rig.FINETUNE.loss)
    model.projection.requires_grad_(False)
    # Five windows of five steps, so that mistaking time for the batch would raise no error.
    windows, labels = torch.randn(5, rig.ROWS, 3), torch.arange(5) % 3

    def losses(at=slice(None)):
        return model.heads["activity"].losses(model.inputs("activity", windows[at]), labels[at], 0)

    rows = torch.cat(per_sample.per_sample_gradients(model, weights, losses), 1)
    for index, row in enumerate(rows):
        alone = flatten(torch.autograd.grad(losses([index]).sum(), weights))
        assert (row - alone).norm() < 1e-4 * alone.norm()


def test_convolutions_and_a_gru_go_through_the_samplers_of_opacus(monkeypatch):
    seen = set()
    for kind, sampler in per_sample._SAMPLERS.items():
        noting = lambda layer, *rest, own=sampler: seen.add(type(layer)) or own(layer, *rest)  # noqa: E731
        monkeypatch.setitem(per_sample._SAMPLERS, kind, noting)
    model = rig.model("conv_gru").requires_grad_(True)
    losses = lambda: model.embed(torch.randn(4, rig.ROWS, 3)).sum(1)  # noqa: E731
    per_sample.per_sample_gradients(model, list(model.encoder.parameters()), losses)
    assert {kind.__name__ for kind in seen} == {"Conv1d", "GroupNorm", "RNNLinear"}


@pytest.mark.parametrize("encoder", SOUND)
def test_a_device_sends_a_gradient_for_each_segment_and_not_noise_alone(tmp_path, encoder):
    instruction = rig.asking(rig.FINETUNE, "segment", on=rig.model(encoder), multiplier=0.01)
    device = rig.device(tmp_path, rig.recorded(rig.alike(40)), rig.OPEN)
    assert np.linalg.norm(rig.sent(device, instruction)) > 38 * instruction.noise.clip


def test_the_example_trains_every_layer_and_comes_back_from_its_file(study, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    results = study(BRIEF | {"model.encoder": "conv_gru", "pretrain.views.apply": "quieter"})
    trained = load_model(results.folder)[0]
    first = Model.initial(trained.spec, 0)
    assert not any(map(torch.equal, first.encoder.parameters(), trained.encoder.parameters()))
    assert results.metrics.tasks.activity.f1_weighted > 0.6


def test_under_privacy_a_random_encoder_is_trained_before_its_heads_are_fitted(study):
    chosen = SEGMENT | {"model.encoder": "convolutions", "privacy.shares.finetune": None}
    results = study(BRIEF | chosen)
    trained = load_model(results.folder)[0]
    first = Model.initial(trained.spec, 0)
    assert not any(map(torch.equal, first.encoder.parameters(), trained.encoder.parameters()))
    assert [row.stage for row in results.histories[0]][-9:] == ["finetune", *["linear"] * 8]
    assert results.metrics.tasks.activity.f1_weighted > 0.5


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"model.encoder": "batch_norm"}, "BatchNorm1d mixes .* GroupNorm"),
        ({"model.encoder": "centred"}, "mixes the windows"),
        ({"model.encoder": "detached"}, "no gradient"),
        ({"model.encoder": "unpooled"}, r"\(batch, width\)"),
        ({"model.encoder": "missing"}, "cannot be loaded"),
        ({"model.encoder": "resnet"}, "not among the encoders: .*conv_gru"),
        ({"model.encoder": "own_encoder:ConvGRU"}, "model.encoder"),
        ({"finetune.views.apply": "mixup"}, "a view mixes"),
        ({"pretrain.objective": "constant"}, "no gradient"),
        ({"pretrain.objective": "masked", "model.encoder": "conv_gru"}, "only built-in encoders"),
    ],
)
def test_what_cannot_learn_privately_is_refused_before_any_charge(study, tmp_path, chosen, message):
    with pytest.raises(InputError, match=message):
        study(BRIEF | SEGMENT | chosen, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("unit", [None, "subject", "segment"])
def test_the_objective_in_the_docs_trains_with_and_without_privacy(study, caplog, unit):
    chosen = {"pretrain.objective": "arrow", "data.tasks": "none", "data.window": 2}
    if unit:
        chosen |= {"privacy.epsilon": 8, "privacy.unit": unit}
        chosen |= {"privacy.pretrain.rounds": 1}
    rows = [row for row in study(chosen).histories[0] if row.stage == "pretrain"]
    assert rows and not caplog.records  # Under DP, a loss that fails shows only in the log.
    assert unit or 0 < rows[-1].loss < log(2) + 0.1
