"""What each version stored still opens, and says what it said then."""

import io
import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

from fedwear_client.core.ledger import Ledger
from fedwear_client.deployment.folder import DeviceFolder
from fedwear_common.errors import Refusal
from fedwear_common.learning.model_file import load_model
from fedwear_common.protocol.secure_aggregation.roster import public_identity
from stored.make import ANSWERS, STORED, add_keys, fedwear, simulate

VERSIONS = sorted(STORED.glob("[0-9]*"))


@pytest.fixture(autouse=True, params=VERSIONS, ids=lambda folder: folder.name)
def copy(request, tmp_path, monkeypatch):
    add_keys(shutil.copytree(request.param, tmp_path, dirs_exist_ok=True))
    monkeypatch.chdir(tmp_path)


def assert_same_predictions(command, name, tolerance=0.005):
    now, then = pd.read_csv(io.StringIO(fedwear(command))), pd.read_csv(Path("answers", name))
    assert len(then) == 10
    pd.testing.assert_frame_equal(now[then.columns], then, atol=tolerance, rtol=tolerance)


def leaves(value, path=""):
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(inner, f"{path}/{key}")
    elif not re.search("/notes/|/seconds$", path):
        yield path, value


def assert_still_says(now, then):
    """A later version may say more, and may word its notes otherwise."""
    now, then = (dict(leaves(json.loads(text))) for text in (now, then))
    close = {p: pytest.approx(v, rel=0.01) if isinstance(v, float) else v for p, v in then.items()}
    assert {path: now.get(path) for path in then} == close


@pytest.mark.parametrize("name", ANSWERS)
def test_the_answers_are_those_that_were_stored(name):
    if name.endswith(".json"):
        assert_still_says(fedwear(ANSWERS[name]), Path("answers", name).read_text())
    else:  # Processors differ in their int8 arithmetic.
        assert_same_predictions(ANSWERS[name], name, 0.1 if "int8" in name else 0.005)


def test_a_stored_run_exports():
    fedwear("export run --out again")
    assert_same_predictions("predict again recording.csv", "bundle.csv")


@pytest.mark.parametrize("run", ["run", "private"])
def test_a_finished_run_resumes_to_its_own_model_and_scores(run):
    weights, metrics = load_model(Path(run))[0].weights(), Path(run, "metrics.json")
    scores = metrics.read_text()
    simulate(run, {}, resume=True)
    assert load_model(Path(run))[0].weights() == weights
    assert_still_says(metrics.read_text(), scores)
    assert Path(run, "report.html").exists()


def test_a_stopped_run_resumes_to_the_spend_of_an_unbroken_one():
    spent = json.loads(Path("answers/stopped.json").read_text())["epsilon"]
    assert spent < simulate("stopped", {}, resume=True).privacy.epsilon <= 4
    now = json.loads(fedwear("budget show stopped --json"))
    unbroken = json.loads(Path("answers/private.json").read_text())
    # A later version may share a round's noise out differently, at the same price.
    for key in ("epsilon", "stages"):
        assert_still_says(json.dumps([now[key]]), json.dumps([unbroken[key]]))
    assert now["subjects"].keys() == unbroken["subjects"].keys()


def test_a_stored_device_shows_its_status_and_keeps_its_budget():
    status, device = " ".join(fedwear("device status device").split()), DeviceFolder(Path("device"))
    assert "epsilon 6" in status and "localhost:8443" in status
    assert public_identity(device.keys()[1]).hex() == device.card().identity
    assert device.policy() == device.consent().policy
    shared = device.ledger.count_plain(own_score=True)
    assert f"Shared so far: {shared}" in Path("answers/device.json").read_text()
    # A ledger with an exact score takes no charge, so the budget is tried on its twin.
    ledger = Ledger(Path("private/devices/1.sqlite"))
    assert device.ledger.events() == ledger.events()
    event = ledger.events()[-1].replace(steps=1)
    with pytest.raises(Refusal, match="past 6"):
        for charged in range(20):  # noqa: B007
            ledger.charge(event, device.policy().guarantee, 6)
    assert charged > 0
    if shared:
        with pytest.raises(Refusal, match="score"):
            device.ledger.charge(event, device.policy().guarantee, 6)


def test_a_stored_server_writes_the_invitation_that_its_device_approved():
    Path("server/invitation.json").unlink()
    fedwear("server enrol server device/card.json")
    assert "nothing new" in fedwear("device approve device server/invitation.json")


def test_nothing_stored_holds_a_private_key_or_a_path():
    for file in (file for folder in VERSIONS for file in folder.rglob("*") if file.is_file()):
        assert file.suffix != ".key" and file.name != "secret"
        found = re.search(rb"PRIVATE KEY|/(tmp|home|Users|root|work|var)/", file.read_bytes())
        assert not found, file
