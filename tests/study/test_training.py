import gc
import json
import shutil
from functools import cached_property

import pandas as pd
import pytest
import torch

from fedwear_client.backends.pytorch.examples import Examples
from fedwear_client.core.admission import ReceivedInstruction
from fedwear_client.recordings.windows import Windows
from fedwear_common.errors import InputError, StudyError
from fedwear_common.learning.dimensions import gram_side
from fedwear_common.learning.model import Model, flatten
from fedwear_common.learning.model_file import load_model
from fedwear_common.learning.ridge import unpack_gram
from fedwear_common.protocol.instruction import Instruction


def weights(results):
    return load_model(results.folder)[0].weights()


def encoder(results):
    return flatten(list(load_model(results.folder)[0].encoder.parameters()))


def test_a_study_learns_and_fills_its_folder(usual):
    stored = json.loads((usual.folder / "metrics.json").read_text())
    activity = stored["tasks"]["activity"]
    assert stored["synthetic"] is True
    assert activity["f1_weighted"] > 0.7 > 0.2 > activity["baseline_f1_weighted"]
    assert list(activity["per_subject"]) == ["5"]
    assert json.loads((usual.folder / "privacy.json").read_text())["epsilon"] is None
    history = pd.read_csv(usual.folder / "history.csv")
    assert history.dropna(subset="loss").stage.tolist() == ["pretrain"] * 2 + ["finetune"] * 2
    assert {"config.toml", "report.html"} < {path.name for path in usual.folder.iterdir()}


def test_the_seed_fixes_the_model_and_masks_do_not_change_it(study, usual):
    assert weights(study({"federation.secure_sum": False})) == weights(usual)
    assert weights(study({"seed": 1})) != weights(usual)


def test_pretraining_lowers_its_loss(study):
    results = study({"pretrain.rounds": 10, "pretrain.steps": 3, "data.tasks": "none"})
    losses = [row.loss for row in results.histories[0] if row.stage == "pretrain"]
    assert losses[-1] < losses[0] - 0.3


def test_test_subjects_recordings_and_labels_do_not_shape_the_model(study, write_cohort, tmp_path):
    def spoil(name, table):
        return (
            table.assign(acc_x=table.acc_z, acc_z=-table.acc_x, temp=30.0)[:9000]
            if name == "subject_05"
            else table
        )

    one, two = write_cohort(tmp_path / "one"), write_cohort(tmp_path / "two", edit=spoil)
    for task, value in ("activity", "swimming"), ("fatigue", 99):
        labels = pd.read_csv(path := two / "train" / f"{task}_labels.csv")
        labels.loc[labels.subject == "subject_05", task] = value
        labels.to_csv(path, index=False)
    unset = {"data.tasks": None, "data.sensors": None}
    first, second = (study(unset | {"data.source": str(folder)}) for folder in (one, two))
    assert weights(first) == weights(second)
    assert second.metrics.tasks.activity.accuracy == 0 < first.metrics.tasks.activity.accuracy


def test_pretraining_reads_no_label(study, write_cohort, tmp_path, monkeypatch):
    folder = write_cohort(tmp_path / "data")
    chosen = {
        "data.source": str(folder),
        "data.window": 4,
        "finetune.rounds": 0,
        "data.tasks": None,
    }
    labelled = study(chosen)
    shutil.rmtree(folder / "train")
    monkeypatch.delattr(Windows, "classes")
    monkeypatch.delattr(Windows, "scores")
    unlabelled = study(chosen)
    assert torch.equal(encoder(labelled), encoder(unlabelled))
    assert unlabelled.metrics.tasks.activity is None


def test_heads_can_be_trained_later(study, usual):
    earlier = study({"data.tasks": "none"})
    later = study({"initial.run": str(earlier.folder), "pretrain.rounds": None})
    assert "pretrain" not in {row.stage for row in later.histories[0]}
    assert weights(later) == weights(usual)
    with pytest.raises(InputError, match="would not be unseen"):
        study({"initial.run": str(earlier.folder), "data.test_subjects": "1"})
    with pytest.raises(InputError, match="without DP"):
        study({"initial.run": str(earlier.folder), "privacy.epsilon": 8})


def test_frozen_layers_stay_and_a_lower_rate_moves_the_encoder_less(study):
    before = load_model(study({"finetune.rounds": 0}).folder)[0].encoder.layers()

    def moved(rate):
        tuned = study({"finetune.frozen_layers": 2, "finetune.encoder_rate": rate})
        layers = zip(before, load_model(tuned.folder)[0].encoder.layers(), strict=True)
        return [(new.weight - old.weight).norm().item() for old, new in layers]

    full, slow = moved(1), moved(0.1)
    assert full[:2] == slow[:2] == [0, 0]
    assert 0 < slow[3] < full[3] / 5


def test_the_paper_recipe_trains_the_published_network_and_keeps_the_best_round(study):
    small = {"pretrain.rounds": 1, "pretrain.steps": 1, "pretrain.batch": 8, "linear.rounds": 2}
    results = study(
        small
        | {
            "recipe": "paper",
            "data.window": 2,
            "finetune.rounds": 4,
            "data.validation_subjects": "1",
        }
    )
    model = load_model(results.folder)[0]
    assert [layer.weight.numel() for layer in model.encoder.layers()] == [
        3 * 24 * 32,
        32 * 16 * 64,
        64 * 8 * 96,
    ]
    best = max(row.validation for row in results.histories[0] if row.validation is not None)
    assert results.metrics.validation.activity.f1_weighted == pytest.approx(best)


def test_a_student_is_small_and_follows_its_teacher(study):
    usual = study({"model.features": "rich"})  # The bank is too large for a student to have.
    student = study({"recipe": "student", "initial.run": str(usual.folder), "pretrain.rounds": 4})
    losses = [row.loss for row in student.histories[0] if row.stage == "pretrain"]
    assert losses[-1] < losses[0]
    assert len(weights(student)) < len(weights(usual)) / 4
    assert (
        student.metrics.tasks.activity.f1_weighted > usual.metrics.tasks.activity.f1_weighted - 0.1
    )


def test_folds_pool_every_subject_once(study):
    results = study({"data.folds": 5, "pretrain.rounds": 0, "finetune.rounds": 0})
    folds = [json.loads(path.read_text()) for path in results.folder.glob("fold-*/metrics.json")]
    activity = results.metrics.tasks.activity
    assert sorted(activity.per_subject) == list("12345")
    assert activity.windows == sum(fold["tasks"]["activity"]["windows"] for fold in folds)


def test_a_tiny_share_of_labels_still_has_every_class(study):
    results = study({"data.label_fraction": 1e-4, "pretrain.rounds": 0, "finetune.rounds": 0})
    head = load_model(results.folder)[0].heads["activity"].layers[0]
    assert (head.weight.norm(dim=1) > 0).all()
    assert results.metrics.tasks.activity.f1_weighted > 0.3


@pytest.mark.parametrize("objective", ["transformations", "masked"])
@pytest.mark.parametrize("encoder", ["strided", "paper", "pooled", "separable"])
def test_the_other_objectives_move_every_layer_of_each_encoder(study, objective, encoder):
    chosen = {"model.encoder": encoder, "data.tasks": "none", "data.window": 2}
    short = {"pretrain.objective": objective, "pretrain.rounds": 1, "pretrain.batch": 16}
    trained = load_model(study(chosen | short).folder)[0]
    first = Model.initial(trained.spec, 0)
    layers = zip(first.encoder.layers(), trained.encoder.layers(), strict=True)
    assert not any(torch.equal(old.weight, new.weight) for old, new in layers)


@pytest.mark.parametrize("objective", ["transformations", "masked"])
def test_the_other_objectives_lower_their_loss(study, objective):
    longer = {"pretrain.rounds": 6, "pretrain.steps": 4, "pretrain.batch": 32}
    results = study(longer | {"pretrain.objective": objective, "data.tasks": "none"})
    losses = [row.loss for row in results.histories[0] if row.stage == "pretrain"]
    assert losses[-1] < 0.85 * losses[0]


def test_heads_guess_only_while_labels_are_scarce(study):
    def passes(changes):
        results = study({"pretrain.rounds": 0, "finetune.rounds": 0} | changes)
        return sum(row.stage == "linear" for row in results.histories[0]), weights(results)

    guessing, plain = passes({}), passes({"linear.self_training": 0})
    assert (guessing[0], plain[0], passes({"data.overlap": 0.8})[0]) == (4, 1, 1)
    assert guessing[1] != plain[1]


def test_a_pass_of_self_training_sends_no_labelled_window_again(study):
    """Else a device that left between two passes would show as the difference of their sums."""
    counts = []

    def counting(link):
        def carry(request):
            (response,) = link(request)
            order = ReceivedInstruction.unpack(request.instruction)
            if (task := order.instruction.task).kind == "gram":
                upper = torch.from_numpy(order.mechanism.decode(response.words))
                model = Model(order.instruction.spec)
                width, side = model.heads["activity"].width, gram_side(model, task.target)
                counts.append(unpack_gram(upper, side)[width, width].item())
            return [response]

        return carry

    chosen = {"pretrain.rounds": 0, "finetune.rounds": 0, "federation.secure_sum": False}
    study(chosen, through=counting)
    labelled, *guessed = counts
    assert len(guessed) == 3 and 0 < min(guessed) <= max(guessed) < labelled / 2


def test_views_that_leave_an_encoder_too_little_are_refused(study):
    """Each crop rounds: 75 samples become 58, and then 45."""
    views = {"pretrain.views.apply": "crop,speed", "pretrain.views.crop": 0.78}
    with pytest.raises(InputError, match="views leave 45"):
        study({"recipe": "paper", "data.window": 1.5} | views)


def test_guesses_read_no_withheld_label(study, monkeypatch):
    chosen = {"pretrain.rounds": 0, "finetune.rounds": 0, "data.label_fraction": 0.1}
    honest, thin = study(chosen), Examples.labelled.func

    def thin_and_spoil(examples):
        kept = thin(examples)
        examples.labels = examples.labels.where(torch.from_numpy(kept), 0)
        return kept

    spoiling = cached_property(thin_and_spoil)
    spoiling.__set_name__(Examples, "labelled")
    monkeypatch.setattr(Examples, "labelled", spoiling)
    assert weights(study(chosen)) == weights(honest)


def test_the_encoder_ends_between_its_pretrained_and_fine_tuned_weights(study, usual):
    pretrained, tuned = (encoder(study(c)) for c in ({"finetune.rounds": 0}, {"finetune.blend": 0}))
    assert not torch.equal(pretrained, tuned)
    torch.testing.assert_close(encoder(usual), (pretrained + tuned) / 2)


def test_a_study_of_one_activity_is_refused(study):
    with pytest.raises(InputError, match="nothing to tell apart"):
        study({"data.classes": "walking"})


def test_a_large_population_is_sampled(study):
    asked = []

    def watching(link):
        def carry(request):
            if request.instruction and Instruction.unpack(request.instruction).stage == "pretrain":
                asked.append(set(request.contributors))
            return link(request)

        return carry

    study(
        {"data.source": "synthetic:15", "federation.cohort": 4, "data.tasks": "none"},
        through=watching,
    )
    assert [len(cohort) for cohort in asked] == [4, 4]
    assert not asked[0] & asked[1]


def test_a_diverging_study_stops_and_says_why(study):
    with pytest.raises(StudyError, match="not finite"):
        study({"pretrain.rate": 1e30})
    gc.collect()
    assert torch.is_grad_enabled()


def test_a_collapsed_representation_stops_the_study(study, write_cohort, tmp_path):
    folder = write_cohort(tmp_path, edit=lambda _, t: t.assign(acc_x=0.0, acc_y=0.0, acc_z=-1.0))
    with pytest.raises(StudyError, match="collapsed"):
        study({"data.source": str(folder), "pretrain.rounds": 5})


@pytest.mark.parametrize("fault", ["silent", "short", "garbage"])
def test_one_bad_round_is_asked_again_and_changes_nothing(study, usual, fault):
    seen = []

    def faulty(link):
        def carry(request):
            (response,) = link(request)
            seen.extend([1] * bool(response.total))
            if not response.total or len(seen) != 4:
                return [response]
            total = {"short": response.total[:8], "garbage": b"\x80" * len(response.total)}
            return [response.replace(total=total[fault])] if fault in total else []

        return carry

    assert weights(study(through=faulty)) == weights(usual)


def test_classes_that_miss_the_labels_are_pointed_out(study, usual):
    results = study({"data.classes": "walking,sit", "pretrain.rounds": 0, "finetune.rounds": 0})
    assert "has no class for" in (results.folder / "report.html").read_text()
    assert "has no class for" not in (usual.folder / "report.html").read_text()
