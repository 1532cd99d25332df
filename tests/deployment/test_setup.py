"""The commands that need no running process."""

from contextlib import closing

import pytest
from flwr.app import Context, Message, Metadata, RecordDict

from deployment.rig import Site, fedwear, succeed
from fedwear.owner_data import OwnerData
from fedwear_client.deployment.client_app import client_app, reply_to
from fedwear_client.deployment.folder import DeviceFolder
from fedwear_client.deployment.node import serve
from fedwear_client.deployment.proposals import consider
from fedwear_common.errors import InputError
from fedwear_common.flower.envelope import unwrap, wrap
from fedwear_common.protocol.greeting import VERSION, Ask, Greeting, Proposal
from fedwear_common.protocol.identities import Invitation
from fedwear_common.protocol.messages import Request, Response
from fedwear_common.signals.sensors import Preparation
from fedwear_server.deployment.fleet import Fleet
from privacy.rig import OWN_SCORE, asking


@pytest.fixture
def site(tmp_path):
    with closing(Site(tmp_path)) as site:
        for name in "123":
            site.add(name)
        yield site


def send(app, kind, **parts):
    metadata = Metadata(1, "a", 1, 2, "", "", 1e10, 60.0, kind)
    message = Message(wrap(version=VERSION, **parts), metadata=metadata)
    return reply_to(app, message, Context(1, 2, {}, RecordDict(), {}))


def test_a_device_shares_no_more_scores_than_its_owner_agreed_to(tmp_path):
    words = "--name=1", "--data=synthetic:1", "--share-score", "--most-scores=2", "--yes"
    assert "at most 2 times" in succeed("device", "init", tmp_path / "d", *words)
    folder, load = DeviceFolder(tmp_path / "d"), OwnerData.open("synthetic:1", "1").load
    score = OWN_SCORE.replace(cohort=("1",))
    proposal = Proposal(asks={"score": Ask(instruction=score, scores=2)}, peers={}).pack()
    request = Request(notes={"1": b""}, contributors=("1",), instruction=score.pack()).pack()
    seen = []
    for _ in range(3):  # Each is a restart.
        app = client_app(folder.device(folder.consent(), load), folder, synthetic=True)
        greeting = Greeting.unpack(
            unwrap(send(app, "query", proposal=proposal).content, "greeting")
        )
        response = Response.unpack(unwrap(send(app, "train", request=request).content, "response"))
        seen.append((greeting.refusals.get("score"), bool(response.individual)))
    assert seen == [(None, True), ("budget", True), ("budget", False)]


def test_labels_that_a_study_would_ignore_are_named_to_the_owner_alone(site, caplog):
    folder = DeviceFolder(site.root / "1")
    device = folder.device(folder.consent(), OwnerData.open("synthetic:1", "1").load)
    ask = Ask(instruction=asking(cohort=tuple("123"), trust="distributed"))
    assert consider(device, Proposal(asks={"train": ask}, peers={})).refusals == {}
    assert "so it ignores" in caplog.text and "walking" in caplog.text


def test_a_private_greeting_reads_the_labels_in_the_way_that_no_value_can_fail(site):
    folder, asked = DeviceFolder(site.root / "1"), []
    load = OwnerData.open("synthetic:1", "1").load
    device = folder.device(folder.consent(), lambda how: asked.append(how) or load(how))
    ask = Ask(instruction=asking(cohort=tuple("123"), trust="distributed"))
    consider(device, Proposal(asks={"train": ask}, peers={}))
    assert {how.private for how in asked if how.targets} == {True}


def test_the_fingerprint_that_both_sides_print_covers_the_enrolment_key(site):
    sent = succeed("server", "enrol", site.server.path, site.root / "3/card.json").split()[-1]
    sent = sent.rstrip(".")
    assert sent in fedwear("device", "approve", site.root / "1", site.invitation).text
    honest = Invitation.read(site.invitation)
    honest.replace(enrolment_key="0" * 64).write(site.invitation)
    assert sent not in fedwear("device", "approve", site.root / "1", site.invitation).text


def test_a_run_stops_counting_on_a_device_that_is_revoked_meanwhile(site):
    fleet = Fleet(site.server, 1)
    succeed("server", "revoke", site.server.path, "3")
    site.add("4")
    fleet.refresh()
    assert fleet.cards.keys() == {"1", "2", "4"}


def test_a_server_cannot_fill_the_disk_with_prepared_copies(site, monkeypatch):
    rows = "".join(f"{i / 50},0.1,{i % 7 / 5},9.8\n" for i in range(1000))
    (recording := site.root / "walk.csv").write_text(f"timestamp,acc_x,acc_y,acc_z\n{rows}")
    device = DeviceFolder(site.root / "1")
    monkeypatch.setenv("FEDWEAR_CACHE", str(device.cache))
    load = device.bounded(OwnerData.open(str(recording), "1").load)
    assert all(len(load(Preparation(sensors=("acc",), rate=r)).signal) for r in range(20, 27))
    assert len(list(device.cache.glob("*/*"))) == 4
    device.withdraw()
    assert not list(device.cache.glob("*/*"))


def test_a_policy_that_an_editor_has_moved_away_counts_as_changed(site):
    device = DeviceFolder(site.root / "1")
    before = device.stamp()
    (device.path / "policy.toml").rename(device.path / "policy.toml~")
    assert device.stamp() != before


def test_private_keys_are_the_owners_alone_and_in_no_file_that_travels(site):
    keys = list(site.root.glob("*/*.key"))
    assert len(keys) == 10 and all(key.stat().st_mode & 0o777 == 0o600 for key in keys)
    assert all(key.parent.stat().st_mode & 0o777 == 0o700 for key in keys)
    assert "PRIVATE" not in site.invitation.read_text() + (site.root / "1/card.json").read_text()


def test_the_default_policy_is_shown_and_nothing_is_made_without_consent(tmp_path):
    ran = fedwear("device", "init", tmp_path / "d", "--name=1", "--data=synthetic")
    assert ran.status == 2 and not any(tmp_path.iterdir())
    assert "only studies with differential privacy" in ran.text and "epsilon 8" in ran.text
    assert "WARNING" not in ran.text


def test_a_change_of_policy_needs_the_owner_and_a_newcomer_does_not(site):
    device = DeviceFolder(site.root / "1")
    with pytest.raises(InputError, match="no server yet"):
        serve(device, None, synthetic=True)
    site.approve("1")
    site.add("4")
    assert "nothing new" in succeed("device", "approve", device.path, site.invitation)
    assert not Invitation.read(site.invitation).roster

    device.policy().replace(private=False).write(device.path / "policy.toml")
    with pytest.raises(InputError, match="has not agreed"):
        serve(device, None, synthetic=True)
    assert "without differential privacy" in succeed("device", "approve", device.path, "--yes")
    device.ledger.path.unlink()
    with pytest.raises(InputError, match="ledger is missing"):
        serve(device, None, synthetic=True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("server init server --address 127.0.0.1:8443", "never overwritten"),
        ("server init new --address localhost", "HOST:PORT"),
        ("server init new --address localhost:1 --listen here", "IP address"),
        ("server enrol server server/invitation.json", "Name the card.json"),
        ("server enrol nowhere 1/card.json", "fedwear server init"),
        ("server revoke server 9", "No device '9'"),
        ("server run server", "--sensors acc,... and --set data.window"),
        ("server run server --test-subjects 9", "no subject '9'"),
        ("device init 1 --name 1 --data synthetic --yes", "never overwritten"),
        ("device init new --name ../x --data synthetic:1 --yes", "letters, digits"),
        ("device init new --name x --data missing --yes", "does not exist"),
        ("device init new --name x --data bad.csv --yes", "bad.csv"),
        ("device init new --name 1 --data synthetic --epsilon 0 --yes", "--epsilon 0"),
        ("device init new --name 1 --data synthetic --epsilon 1 --allow-no-dp", "Leave one out"),
        ("device init new --name 1 --data synthetic --most-scores 2", "--share-score"),
        ("device init 1 --name 1 --data bad.csv", "never overwritten"),
        ("device approve 1 2/card.json --yes", "Name the invitation.json"),
        ("device join new https://127.0.0.1:1/join --data synthetic", "whole invitation link"),
        ("device init new --name 1 --data synthetic --timezone Mars --yes", "--timezone Mars"),
        ("server init new --address localhost:1 --key bad.csv", "go together"),
        ("server init new --address localhost:1 --key bad.csv --certificate bad.csv", "PEM"),
        ("server run server --pilot bad.csv", "Add --dry-run"),
        ("server stop server", "no study is running"),
        ("helper invite server", "fedwear helper init"),
        ("device status nowhere", "fedwear device init"),
    ],
)
def test_bad_input_gives_one_message(site, monkeypatch, words, message):
    monkeypatch.chdir(site.root)
    (site.root / "bad.csv").write_text("timestamp,acc_x,acc_y,acc_z\nnoon,a,b,c\n")
    ran = fedwear(*words.split())
    assert ran.status == 2 and message in ran.text
    assert not (site.root / "new").exists()


def test_an_exceptions_text_stays_in_the_devices_log(caplog):
    def app(message, context):
        raise RuntimeError("planted")

    reply = send(app, "train")
    assert not reply.has_error() and dict(reply.content["fedwear"]) == {"refusal": b"failed"}
    assert "planted" in caplog.text
