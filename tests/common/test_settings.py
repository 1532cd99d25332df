import re
from contextlib import suppress
from pathlib import Path

import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st

from fedwear_common.errors import InputError
from fedwear_common.settings.applicability import check_applies
from fedwear_common.settings.layers import parse_assignment, read_layer, resolve
from fedwear_common.settings.names import dotted
from fedwear_common.settings.options import chosen_settings
from fedwear_common.settings.recipes import RECIPES
from fedwear_common.settings.schema import Settings
from fedwear_common.settings.stored import settings_table

NAMES = list(dotted(Settings().model_dump()))


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("privacy", [{}, {"privacy.epsilon": 2, "privacy.unit": "segment"}])
def test_written_settings_read_back_the_same(tmp_path, recipe, privacy):
    settings = resolve({"recipe": recipe, **privacy})
    (tmp_path / "s.toml").write_text(tomli_w.dumps(settings_table(settings)))
    assert resolve(read_layer(tmp_path / "s.toml")) == settings


def test_flags_beat_overrides_which_beat_the_file_which_beats_the_recipe(tmp_path):
    file = tmp_path / "study.toml"
    file.write_text('recipe = "paper"\nseed = 1\n[pretrain]\nrounds = 2\nbatch = 9', "utf-8-sig")
    settings = resolve(chosen_settings({"seed": 7}, file, ["seed=5", "pretrain.rounds=3"]))
    pretrain = settings.pretrain
    assert (settings.seed, pretrain.rounds, pretrain.batch_size, pretrain.learning_rate) == (
        7,
        3,
        9,
        0.1,
    )


@pytest.mark.parametrize(
    ("typed", "subjects"),
    [("1,6", ("1", "6")), ("[1, 6]", ("1", "6")), ("7", ("7",)), ("007", ("007",)), ("none", ())],
)
def test_lists_are_read_as_people_type_them(typed, subjects):
    assert resolve(parse_assignment(f"data.test_subjects={typed}")).data.test_subjects == subjects


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"pretrain.round": 1}, "Did you mean pretrain.rounds"),
        ({"pretrain.rate": -1}, "pretrain.rate = -1"),
        ({"privacy.epsilon": float("nan")}, "privacy.epsilon"),
        ({"model.projection": [4096, 4096]}, "model.projection.*narrow"),
        ({"recipe": "slow"}, "recipe"),
        ({"privacy.unit": "segment"}, "add --epsilon"),
        ({"privacy.epsilon": 1, "federation.secure_sum": False}, "needs the secure sum"),
        ({"data.folds": 5, "data.test_subjects": "1"}, "--folds or --test-subjects"),
    ],
)
def test_a_bad_setting_is_named(chosen, message):
    with pytest.raises(InputError, match=message):
        resolve(chosen)


@given(
    st.sampled_from(NAMES),
    st.text(max_size=12) | st.sampled_from(["[[1]]", "{a=1}", "inf", "0", "true"]),
)
def test_any_assignment_gives_settings_or_one_clear_error(name, value):
    with suppress(InputError):
        assert isinstance(resolve(parse_assignment(f"{name}={value}")), Settings)


@pytest.mark.parametrize("form", ["seed={{{}=1}}", "seed=1\n{}=1", "{}=1"])
def test_a_huge_dotted_key_is_refused_before_it_is_parsed(form):
    with pytest.raises(InputError, match="dots") as refusal:
        parse_assignment(form.format("a." * 60_000 + "a"))
    assert len(str(refusal.value)) < 200


def test_a_deeply_nested_file_is_refused(tmp_path):
    (tmp_path / "deep.toml").write_text("a = " + "[" * 100_000)
    with pytest.raises(InputError, match=r"deep\.toml"):
        read_layer(tmp_path / "deep.toml")


def test_every_setting_is_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs" / "settings.md").read_text()
    shared = re.compile(r"^(privacy\.)?(pretrain|linear|finetune)\.(views\.(?!apply))?")
    assert [n for n in NAMES if n not in manual and f"`{shared.sub('', n)}`" not in manual] == []


@pytest.mark.parametrize(
    "flags", [{}, {"epsilon": 8}, {"epsilon": 8, "unit": "segment"}, {"recipe": "paper"}]
)
def test_a_runs_own_file_takes_the_defaults_of_a_new_recipe_or_budget(tmp_path, flags):
    typed = ["pretrain.rounds=3", "data.sensors=acc"]
    table = settings_table(resolve(chosen_settings({}, None, typed)))
    (file := tmp_path / "config.toml").write_text(tomli_w.dumps(table | {"run": {"format": 1}}))
    chosen = chosen_settings(flags, file)
    check_applies(chosen, resolve(chosen))
    read = typed[1:] if "epsilon" in flags else typed  # A private study would not read the first.
    assert resolve(chosen) == resolve(chosen_settings(flags, None, read))


@pytest.mark.parametrize(
    ("before", "added", "same_as"),
    [
        ("pretrain.objective=masked", "privacy.epsilon=8", ["pretrain.objective=masked"]),
        ("pretrain.objective=transformations", "pretrain.objective=simclr", []),
        ("recipe=student", "recipe=fast", []),
    ],
)
def test_a_runs_own_file_takes_the_defaults_of_its_objective(tmp_path, before, added, same_as):
    table = settings_table(resolve(parse_assignment(before)))
    (file := tmp_path / "config.toml").write_text(tomli_w.dumps(table | {"run": {"format": 1}}))
    expected = resolve(chosen_settings({}, None, [*same_as, added]))
    assert resolve(chosen_settings({}, file, [added])) == expected


def test_folds_displace_a_files_test_subjects(tmp_path):
    (file := tmp_path / "study.toml").write_text("data.test_subjects = [1, 2]")
    data = resolve(chosen_settings({"folds": 3}, file)).data
    assert (data.folds, data.test_subjects) == (3, None)


@pytest.mark.parametrize(
    ("chosen", "method", "encoder"),
    [
        ({}, "components", "invariant"),
        ({"privacy.shares.finetune": 1}, "components", "invariant"),
        ({"privacy.linear.clip": 1}, "sgd", "none"),
        ({"model.features": "compact"}, "sgd", "none"),
        ({"recipe": "paper"}, "sgd", "paper"),
        ({"model.encoder": "separable"}, "sgd", "separable"),
    ],
)
def test_under_privacy_an_encoder_is_public_or_trained(chosen, method, encoder):
    settings = resolve({"privacy.epsilon": 8} | chosen)
    assert (settings.privacy.linear.method, settings.model.encoder) == (method, encoder)
    assert bool(settings.privacy.shares.pretrain) == ("recipe" in chosen)
    tuned = chosen.keys() & {"model.encoder", "privacy.shares.finetune"}
    assert bool(settings.privacy.shares.finetune) == bool(tuned)


PRIVATE = {"privacy.epsilon": 8}


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        (
            PRIVATE | {"pretrain.rounds": 500},
            "pretrain.rounds does nothing.*privacy.shares.pretrain",
        ),
        (PRIVATE | {"privacy.finetune.clip": 2}, "privacy.shares.finetune"),
        (PRIVATE | {"privacy.shares.finetune": 1, "finetune.rate": 1}, "privacy.finetune settings"),
        (PRIVATE | {"privacy.linear.sample_rate": 0.5}, "--unit segment"),
        ({"linear.rounds": 5}, "linear.method=sgd"),
        ({"pretrain.views.noise": 0.2}, "views.apply lacks noise"),
        ({"model.encoder": "none", "finetune.rounds": 3}, "no encoder"),
        ({"data.tasks": "mood", "fatigue.window": 60}, "Add fatigue to data.tasks"),
        ({"targets.mood.kind": "classification", "targets.mood.cutoff": 1}, "is a classification"),
        ({"initial.public": True}, "--from"),
    ],
)
def test_a_setting_that_the_study_would_not_read_is_refused(chosen, message):
    with pytest.raises(InputError, match=message):
        check_applies(chosen, resolve(chosen))


@pytest.mark.parametrize("name", ["privacy.linear.group", "privacy.finetune.group", "targets.a.b"])
def test_a_setting_that_nothing_reads_does_not_exist(name):
    with pytest.raises(InputError, match="no setting"):
        resolve(PRIVATE | {name: 4})


def test_both_spellings_of_a_setting_mean_the_same():
    short = {"pretrain.rate": 0.1, "finetune.batch": 9, "data.classes": "a,b", "fatigue.window": 9}
    full = {"pretrain.learning_rate": 0.1, "finetune.batch_size": 9}
    full |= {"targets.Activity.classes": "a,b", "targets.fatigue.window": 9}
    assert resolve(short) == resolve(full) != resolve({})


def test_a_changed_copy_is_validated():
    with pytest.raises(ValueError, match="seed"):
        Settings().replace(seed=-1)
