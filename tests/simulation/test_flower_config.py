import re
import tomllib
from pathlib import Path

import pytest
from flwr.common.config import parse_config_args

from doc_lines import block, page, shell
from fedwear_common.errors import InputError
from fedwear_common.settings.layers import resolve
from fedwear_common.settings.options import OPTIONS
from fedwear_simulation.flower.run_config import Choice

PROJECT = tomllib.loads((Path(__file__).parents[2] / "simulation/pyproject.toml").read_text())
DEFAULTS = PROJECT["tool"]["flwr"]["app"]["config"]


def test_the_app_offers_every_option_and_installs_nothing():
    assert DEFAULTS.keys() == {*OPTIONS, "out", "config", "set", "resume"}
    assert PROJECT["project"]["dependencies"] == []


def test_the_manuals_examples_are_understood(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "study.toml").write_text("seed = 1")
    examples = re.findall(r"(?m)\| `(\w+=.*)` \|$", page("flower"))
    assert len(examples) == 8
    for example in examples:
        given = parse_config_args([example])
        choice = Choice.read(DEFAULTS | given, at_home=True)
        assert given.keys() <= DEFAULTS.keys() and (choice.settings or choice.resume)
        resolve(choice.settings)


def test_the_manual_stops_rays_outside_calls_as_the_tests_do(tmp_path):
    shown = shell(f"HOME=$PWD\n{block('flower', 'test -e')}\ncat ~/ray_*.yaml", tmp_path)
    assert shown == "{}\n"


def test_blank_is_unset_and_zero_is_not():
    assert Choice.read(DEFAULTS, at_home=True) == Choice({}, None, False)
    given = {"seed": 0, "set": "pretrain.rounds=2 'fatigue.range=[0, 10]'"}
    assert Choice.read(DEFAULTS | given, at_home=True).settings == {
        "seed": 0,
        "pretrain.rounds": 2,
        "fatigue.range": [0, 10],
    }


@pytest.mark.parametrize(
    "change",
    [
        {"data": ""},
        {"data": "recordings"},
        {"data": "", "set": "data.source=recordings"},
        {"out": ""},
        {"out": "~/run"},
        {"config": "study.toml"},
        {"from_run": "earlier"},
    ],
)
def test_without_the_caller_no_place_is_guessed(change):
    spelled_out = DEFAULTS | {"data": "synthetic:6", "out": "/runs/one"}
    assert Choice.read(spelled_out, at_home=False).out == Path("/runs/one")
    with pytest.raises(InputError, match="absolute path"):
        Choice.read(spelled_out | change, at_home=False)


@pytest.mark.parametrize("change", [{"resume": "no"}, {"set": "a='b"}, {"set": "rounds"}])
def test_a_malformed_value_is_bad_input(change):
    with pytest.raises(InputError):
        Choice.read(DEFAULTS | change, at_home=True)
