"""One deployment, shared in this order: studies first, then a device that joins and is revoked."""

import socket
import ssl
from contextlib import ExitStack, closing

import httpx
import psutil
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.app import Message, RecordDict

from deployment.rig import (
    STUDY,
    Site,
    assert_same_model,
    authority,
    fedwear,
    needs_nginx,
    succeed,
    until,
)
from fedwear import simulate
from fedwear_client.core.ledger import Ledger
from fedwear_common.flower.envelope import unwrap, wrap
from fedwear_common.flower.internals import LARGEST_MESSAGE, Rejected, SuperNode, Unreachable
from fedwear_common.learning.model_file import load_model
from fedwear_common.protocol.greeting import VERSION
from fedwear_server.flower.link import Post
from fedwear_server.study.checkpoint import Checkpoint

pytestmark = needs_nginx
TRAIN, TEST = ("1", "2", "3"), ("4", "5", "6", "7")
SHORT = ("pretrain.rounds=1",)
MARKER = "planted-7f3a9c"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with closing(Site(tmp_path_factory.mktemp("site"))) as site:
        # As in the first release, it has no enrolment key, and each owner approves a roster.
        site.server.site().replace(enrolment_key=None).write(site.server.path / "server.json")
        for name in TRAIN:
            site.add(name, "--allow-no-dp")
        site.add("4", "--share-score")
        site.add("5")
        site.add("6")
        site.add("7", data="synthetic:7")
        site.approve(*TRAIN, *TEST)
        site.up("server", *TRAIN)
        site.host(*TEST)
        until(lambda: site.connected(*TRAIN, *TEST))
        yield site


def test_a_private_study_pools_the_scores_that_stay_on_devices(site):
    study = site.study(
        "dp", "--test-subjects=4,5,6,7", "--epsilon=8", "--set=privacy.linear.rounds=2"
    )
    said = succeed(*study)
    assert "Training on 3 of 7 devices" in said and "7 of 7 devices have the model" in said
    metrics, privacy = site.json("dp", "metrics"), site.json("dp", "privacy")
    assert metrics["synthetic"] and not load_model(site.root / "dp")[1].partly_real
    assert metrics["tasks"]["activity"]["per_subject"].keys() == {"4"}
    assert privacy["stages"].keys() == {"linear"}
    pooled = metrics["pooled"]["activity"]
    assert pooled["subjects"] == list(TEST[1:]) and pooled["noise"] > 0
    for name in (*TRAIN, *TEST[1:]):
        claimed = privacy["subjects"][name]
        assert 7.9 < claimed["epsilon"] <= 8
        assert site.releases(name) == sum(event["steps"] for event in claimed["events"])
        model = (site.root / name / "model.safetensors").read_bytes()
        assert model == (site.root / "dp/model.safetensors").read_bytes()
    shared = metrics["tasks"]["activity"]["f1_weighted"]
    assert f"f1_weighted {shared:.3f}" in succeed("device", "status", site.root / "4")
    assert "f1_weighted" in succeed("device", "status", site.root / "5")

    assert not Checkpoint.load(site.root / "dp").scores

    ledger = Ledger(site.root / "4/ledger.sqlite")
    succeed(*study, "--resume")
    assert ledger.count_plain(own_score=True) == 1
    assert site.json("dp", "metrics")["tasks"] == metrics["tasks"]
    assert site.releases("5") == 1
    assert site.json("dp", "metrics")["pooled"] == metrics["pooled"]


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ([], "refused under their policy"),
        (["--epsilon=1", "--unit=segment"], "refused under their policy"),
        (["--epsilon=9"], "had too little privacy budget left"),
    ],
)
def test_a_default_policy_declines_before_anything_is_spent(site, flags, reason):
    before = site.releases("5")
    ran = fedwear(*site.study("declined", "--test-subjects=1,2,3,4", *flags))
    assert ran.status == 1 and f"5, 6, 7: {reason}" in ran.text
    assert site.releases("5") == before and not (site.root / "declined").exists()


def test_no_device_is_held_out_by_default_for_a_score_that_cannot_come(site):
    ran = fedwear(*site.study("fifth"))
    assert ran.status == 2 and "held out (5), and none would give a score" in ran.text
    assert not (site.root / "fifth").exists()


def test_without_dp_it_gives_the_simulations_model(site, tmp_path):
    flags = ["--test-subjects=4,5,6,7", "--seed=3", *(f"--set={each}" for each in SHORT)]
    assert "No score for 5, 6, 7" in succeed(*site.study("plain", *flags))
    settings = [*SHORT, "data.tasks=activity"]
    simulate("synthetic:7", tmp_path, sensors="acc", seed=3, test_subjects=TEST, settings=settings)
    assert_same_model(site.root / "plain", tmp_path)
    assert {f.name for f in (site.root / "plain").iterdir()} == {f.name for f in tmp_path.iterdir()}
    [earlier] = (site.root / "2/models").iterdir()
    assert earlier.read_bytes() == (site.root / "dp/model.safetensors").read_bytes()
    assert "No epsilon holds" in succeed("budget", "show", site.root / "1")


@pytest.mark.slow
def test_so_it_does_with_a_regression_validation_and_an_earlier_run(site, tmp_path):
    flags = [
        *("--from", site.root / "plain", "--set=finetune.rounds=1"),
        *("--test-subjects=5,6,7", "--validation-subjects=4", "--set=fatigue.range=[0,10]"),
    ]
    flags.append("--set=finetune.refit=false")  # So validation chooses the round too.
    ran = fedwear(*site.study("tired", *flags, "--set=finetune.rounds=20"))
    assert ran.status == 2 and "too few left: 4." in ran.text
    succeed(*site.study("tired", *flags))
    succeed("simulate", "--data=synthetic:7", "--out", tmp_path, *STUDY, *flags)
    assert_same_model(site.root / "tired", tmp_path)
    assert "fatigue: mae" in succeed("device", "status", site.root / "5")


def test_an_address_that_floods_is_refused_and_no_other(site):
    """Hundreds of connections queue calls, faster than the limit lets them through."""
    trust = ssl.create_default_context(cadata=site.server.authority())
    call = b"GET /v1/fleet/pull-messages HTTP/1.1\r\nHost: server\r\n"
    with ExitStack() as stack:

        def connect(source):
            plain = socket.create_connection(("127.0.0.1", site.port), 120, (source, 0))
            return stack.enter_context(trust.wrap_socket(plain, server_hostname="127.0.0.1"))

        flood, other = [connect("127.0.0.2") for _ in range(300)], connect("127.0.0.3")
        for each, calls in [*((each, 5) for each in flood), (other, 0)]:
            each.sendall((call + b"\r\n") * calls + call + b"Connection: close\r\n\r\n")
        assert b"HTTP/1.1 403" in other.recv(99)
        assert any(b"HTTP/1.1 429" in b"".join(iter(each.recv, b"")) for each in flood)


def test_only_the_fleet_calls_pass_the_proxy(site):
    trust = ssl.create_default_context(cadata=site.server.authority())
    with httpx.Client(base_url=f"https://127.0.0.1:{site.port}", verify=trust) as client:
        for path in (
            *("/v1/control/list-nodes", "/v1/control/start-run", "/v1/runtime/acquire-task"),
            *("/v1/fleet/get-fab", "/v1/fleet/register-node", "/docs", "/health"),
            "/v1/fleet/pull-messages/%2e%2e/%2e%2e/control/list-nodes",
        ):
            answer = client.post(path)
            assert answer.status_code == 404 and "nginx" in answer.text, path
        assert client.post("/v1/fleet/pull-messages", content=bytes(2**15)).status_code == 413
    listening = [c.laddr.ip for c in site.superlink().net_connections() if c.status == "LISTEN"]
    assert listening == ["127.0.0.1"]
    sockets = psutil.Process(site.processes["1"].pid).net_connections()
    assert all(each.status != "LISTEN" for each in sockets)


def test_a_page_from_another_origin_may_call(site):
    trust = ssl.create_default_context(cadata=site.server.authority())
    for path in ("/v1/fleet/pull-messages", "/v1/join/terms"):
        answer = httpx.options(f"https://127.0.0.1:{site.port}{path}", verify=trust)
        assert answer.status_code == 204 and answer.headers["access-control-allow-origin"] == "*"


def test_a_dry_run_hears_the_devices_and_spends_nothing(site):
    before = site.releases("2")
    said = succeed(*site.study("dry", "--test-subjects=4,5,6,7", "--epsilon=1", "--dry-run"))
    assert "3 of 3 devices agree to train" in said
    ran = fedwear(*site.study("dry", "--test-subjects=1,2,3,4", "--epsilon=1", "--dry-run"))
    assert ran.status == 1 and "5, 6, 7: had too little privacy budget left" in ran.text
    assert site.releases("2") == before and not (site.root / "dry").exists()


def test_neither_side_talks_to_a_stranger(site):
    address, key = f"127.0.0.1:{site.port}", ec.generate_private_key(ec.SECP256R1())
    with closing(SuperNode(address, site.server.authority(), key)) as node, pytest.raises(Rejected):
        node.connect()
    other = authority()
    with closing(SuperNode(address, other, key)) as node, pytest.raises(Unreachable, match="CERT"):
        node.connect()


def test_a_device_refuses_a_message_past_the_limit_and_goes_on(site):
    control, secret = site.server.control(), (site.server.path / "serverapp.key").read_bytes()
    node = control.nodes()[site.server.devices()["1"].node_key].node_id
    sessions = site.log("1").count("Connected")
    with closing(control.start_run(secret)) as grid:
        grid.push_messages([Message(wrap(model=bytes(LARGEST_MESSAGE)), node, "evaluate")])
        until(lambda: "its answer is over 32 MB" in site.log("1"))
    until(lambda: site.log("1").count("Connected") > sessions)


def test_a_changed_app_is_not_executed(site, tmp_path):
    trace, control = tmp_path / "executed", site.server.control()
    app = {"installed.py": f"open({str(trace)!r}, 'w')\nnothing = None".encode()}
    secret = (site.server.path / "serverapp.key").read_bytes()
    with pytest.raises(Rejected):
        control.start_run(b"not the server's secret")
    node = control.nodes()[site.server.devices()["1"].node_key].node_id
    with closing(control.start_run(secret, app)) as grid:
        for kind, content, code in [
            ("train", RecordDict(), b"protocol"),
            ("train.other", wrap(version=VERSION), b"protocol"),
            ("query", wrap(version=b"1"), b"version"),
        ]:
            [reply] = Post(grid, 0.05, 120)(kind, {node: content})
            assert unwrap(reply.content, "refusal") == code
    assert not trace.exists()


def test_a_newcomer_joins_by_link_leaks_no_detail_and_can_be_revoked(site, tmp_path, caplog):
    rows = "".join(f"{i / 50},0.1,{i % 7 / 5},9.8,walking\n" for i in range(1000))
    recording = tmp_path / f"{MARKER}.csv"
    recording.write_text(f"timestamp,acc_x,acc_y,acc_z,activity\n{rows}")
    link = site.server.invite(1, 1)[0]
    flags = "--name=8", "--data", tmp_path, "--allow-no-dp", "--yes"
    assert "Joined as 8" in succeed("device", "join", site.root / "8", link, *flags)
    site.host("8")
    until(lambda: site.connected("8"))
    brief = "--epsilon=1", "--set=privacy.linear.rounds=2", "--wait=0"
    study = site.study("marked", "--test-subjects=3,4,5,6,7", *brief)

    assert "8: owners must approve the newest invitation" in fedwear(*study).text
    sessions = {name: site.log(name).count("Connected") for name in "12"}
    site.approve(*sessions)
    until(lambda: all(site.log(n).count("Connected") > before for n, before in sessions.items()))

    ran = fedwear(*study, "--sensors=gyro")
    assert ran.status == 1 and "8: had no recording of the study's sensors" in ran.text
    intact = recording.read_text()
    recording.write_text(f"timestamp,acc_x,acc_y,acc_z\n{MARKER},{MARKER},1,1\n")
    ran = fedwear(*site.study("marked", "--test-subjects=3,4,5,6,7", "--wait=0"))
    assert ran.status == 1 and "8: could not read their recordings" in ran.text
    assert MARKER in caplog.text and site.releases("8") == 0
    kept = [file.read_bytes() for file in site.server.path.rglob("*") if file.is_file()]
    assert not any(MARKER.encode() in text for text in (*kept, site.log("server").encode()))

    recording.write_text(intact)
    succeed(*study)
    assert site.json("marked", "privacy")["subjects"].keys() >= {"1", "2", "8"}
    assert load_model(site.root / "marked")[1].partly_real
    succeed("server", "revoke", site.server.path, "8")
    assert fedwear("server", "enrol", site.server.path, site.root / "8/card.json").status == 2


def test_a_device_stops_when_its_owner_withdraws_and_the_server_is_told(site):
    assert "revoked" not in site.log("1")
    assert "has been told" in succeed("device", "withdraw", site.root / "1", "--yes")
    assert site.processes["1"].wait(120) == 0
    assert not list((site.root / "1").glob("*.key")) and site.releases("1")
    assert "1 withdrawn" in succeed("server", "status", site.server.path)
    children = psutil.Process(site.processes["server"].pid).children()
    assert site.stop("server") == 0 and not any(child.is_running() for child in children)
    assert "not up" in fedwear(*site.study("down")).text
