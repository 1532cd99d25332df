"""One server with a helper, shared in this order. Its devices join by link."""

import os
import signal
from contextlib import closing
from dataclasses import replace
from threading import Thread

import httpx
import numpy as np
import pytest

from deployment.rig import TRIAL, Site, assert_same_model, fedwear, needs_nginx, succeed, until
from fedwear_client.deployment.folder import DeviceFolder
from fedwear_common import https
from fedwear_common.protocol.joining import JoinLink, new_token
from fedwear_server.deployment.open_round import OpenRound
from fedwear_server.deployment.status import StudyFolder
from fedwear_server.helper.calls import MASKS
from ports import free_port

pytestmark = needs_nginx
STUDY = (
    *("--sensors=acc", "--set=data.window=4", "--set=data.rate=25"),
    *("--set=targets.posture.classes=lying,upright", "--set=targets.mood.range=[0,10]"),
)
RESUMER = "fedwear_server.deployment.resume"


def record(file, seed):
    """Writes a person's recording, with two targets that fedwear has no preset for."""
    times = np.arange(4000) / 25
    rows, upright = np.random.default_rng(seed).normal(0, 0.05, (len(times), 3)), times % 80 >= 40
    rows += np.where(upright[:, None], [0, -1, 0], [0, 0, -1])
    columns = [times, rows.round(3), np.where(upright, "upright", "lying"), seed + times // 40]
    file.parent.mkdir(exist_ok=True)
    header = "timestamp,acc_x,acc_y,acc_z,posture,mood"
    np.savetxt(file, np.column_stack(columns), "%s", ",", header=header, comments="")


def study(site, out, *flags):
    trial = [TRIAL] * any(flag.startswith("--epsilon") for flag in flags)
    return "server", "run", site.server.path, "--out", site.root / out, *STUDY, *flags, *trial


def join(site, name, *flags, link=None):
    link = link or succeed("server", "invite", site.server.path).split()[0]
    if not (file := site.root / f"people/{name}.csv").exists():
        record(file, int(name))
    words = "--name", name, "--data", file, "--yes", *flags
    return fedwear("device", "join", site.root / name, link, *words)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with closing(Site(tmp_path_factory.mktemp("site"))) as site:
        helper = site.root / "helper"
        succeed("helper", "init", helper, f"--address=127.0.0.1:{free_port()}")
        site.start("helper", "helper", "up", helper)
        site.up("server")
        site.pairing = succeed("helper", "invite", helper)
        until(lambda: all("Ready" in site.log(name) for name in ("helper", "server")))
        succeed("server", "pair", site.server.path, site.pairing)
        for name in "1234":
            assert "with a helper at" in join(site, name, "--allow-no-dp").text
        assert join(site, "5", "--share-score").status == 0
        yield site


def test_a_link_admits_one_device_to_the_server_that_it_pins(site):
    link = JoinLink.parse(succeed("server", "invite", site.server.path).split()[0])
    assert (site.server.path / f"invitations/{link.name}.png").read_bytes().startswith(b"\x89PNG")
    assert f"{link.name} invited" in succeed("server", "status", site.server.path)
    for wrong, reason in [
        (replace(link, pin="0" * 40), "does not have the keys"),
        (replace(link, token=new_token()), "has been used, or has expired"),
        (site.pairing, "for another command"),
        (site.server.invite(1, -1)[0], "has been used, or has expired"),
    ]:
        ran = join(site, "7", link=wrong)
        assert ran.status == 2 and reason in ran.text and not (site.root / "7").exists()
    assert join(site, "7", link=link).status == join(site, "7", link=link).status == 0
    # A cached check would let a server time which label tables the owner has.
    assert not list(DeviceFolder(site.root / "7").cache.glob("*/*"))
    assert "has been used" in join(site, "6", link=link).text
    succeed("device", "withdraw", site.root / "7", "--yes")
    assert site.server.devices().keys() == set("12345")


def test_the_helper_serves_its_one_server_alone(site, tmp_path):
    helper = site.server.site().helper
    with pytest.raises(https.Declined, match="not paired"):
        https.call(helper.address, https.trusting(helper.authority), MASKS, token="0" * 64)
    succeed("server", "init", tmp_path / "other", "--address=127.0.0.1:1")
    assert "has been used" in fedwear("server", "pair", tmp_path / "other", site.pairing).text
    assert "it has its server" in fedwear("helper", "invite", site.root / "helper").text
    assert "answers" in succeed(*study(site, "dry", "--epsilon=1", "--dry-run"))


def test_with_nobody_absent_it_gives_the_model_of_peers(site, tmp_path):
    short = ["pretrain.rounds=1", "model.features=rich", "model.encoder=separable"]
    site.host(*"1234")
    flags = "--test-subjects=5", "--seed=3", *(f"--set={each}" for each in short)
    assert "4 of 5 devices have the model" in succeed(*study(site, "plain", *flags))
    site.unhost(*"1234")
    for name in "67":
        (site.root / f"people/{name}.csv").unlink()
    peers = "--set=federation.aggregation=peers", "--set=data.tasks=mood,posture"
    succeed("simulate", "--data", site.root / "people", "--out", tmp_path, *STUDY, *flags, *peers)
    assert_same_model(site.root / "plain", tmp_path)
    assert 'aggregation = "helper"' in (site.root / "plain/config.toml").read_text()


def test_devices_that_are_never_up_together_finish_a_study_through_crashes(site):
    flags = "--epsilon=8", "--test-subjects=5", "--set=privacy.linear.rounds=2", "--keep-open=0"
    succeed(*study(site, "apart", *flags, "--detach"))
    folder = StudyFolder.current(site.server)
    until(lambda: site.status().awaited)

    def visit(*names):
        for name in names:
            before = site.releases(name)
            until(lambda: site.visit(name) or site.releases(name) > before)  # noqa: B023

    visit("1", "2")
    until(lambda: site.status().answered == ("1", "2"))
    said = succeed("server", "status", site.server.path)
    assert "Answered: 2, of the 3 that the round needs: 1, 2 Awaited: 3, 4: not connected" in said
    page = said.split()[-1]
    assert "3, 4: not connected" in httpx.get(page).text
    assert httpx.get(page.rpartition("/")[0]).status_code == 404

    # The study's process and the helper die while the round is open. Nobody pays again.
    opened = OpenRound.load(folder).helper
    [process] = site.children(RESUMER)
    os.kill(process.pid, signal.SIGKILL)
    site.stop("helper", signal.SIGKILL)
    until(lambda: site.log("server").count("Training on") == 2)
    site.visit("1")
    assert site.releases("1") == 1 and OpenRound.load(folder).helper == opened
    visit("3")
    until(lambda: "the helper cannot be reached" in site.log("server"))
    succeed("device", "withdraw", site.root / "2", "--yes")
    assert join(site, "6").status == 0
    site.start("helper", "helper", "up", site.root / "helper")
    until(lambda: site.status().events)
    assert "Spent: epsilon" in succeed("server", "status", site.server.path)

    visit("6", "4", "1")
    until(lambda: site.status().state == "finished" and not site.children(RESUMER))
    privacy = site.json("apart", "privacy")
    steps = {
        name: sum(e["steps"] for e in own["events"]) for name, own in privacy["subjects"].items()
    }
    assert all(site.releases(name) <= steps[name] for name in "12346") and privacy["epsilon"] <= 8
    rows = (site.root / "apart/history.csv").read_text().splitlines()[1:]
    assert [row.split(",")[2] for row in rows] == ["3", "3"]

    # The server scores the test device, and gives it the model, when it comes at last.
    assert site.status().unscored == ("5",)
    until(lambda: site.visit("5") or (site.root / "5/scores.json").exists())
    assert site.json("apart", "metrics")["tasks"]["mood"]["per_subject"].keys() == {"5"}
    said = succeed("device", "status", site.root / "5")
    assert "posture: f1_weighted" in said and "mood: mae" in said


def test_the_operator_can_stop_a_study(site):
    def stop():
        until(lambda: site.status().run.endswith("ended") and site.status().needed)
        StudyFolder.current(site.server).stop_file.touch()

    Thread(target=stop, daemon=True).start()
    ran = fedwear(*study(site, "ended", "--epsilon=1", "--test-subjects=5"))
    assert ran.status == 1 and "--resume" in ran.text
    assert "State: stopped. The study was stopped" in succeed("server", "status", site.server.path)
