"""The commands that need no running process."""

import pytest
from flwr.app import Context, Message, Metadata, RecordDict

from deployment.rig import Site, fedwear, succeed
from fedwear_client.deployment.client_app import reply_to
from fedwear_client.deployment.folder import DeviceFolder
from fedwear_client.deployment.node import serve
from fedwear_common.deployment.greeting import VERSION
from fedwear_common.errors import InputError
from fedwear_common.flower.envelope import wrap


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    for name in "123":
        site.add(name)
    return site


def test_private_keys_are_the_owners_alone_and_in_no_file_that_travels(site):
    keys = list(site.root.glob("*/*.key"))
    assert len(keys) == 8 and all(key.stat().st_mode & 0o777 == 0o600 for key in keys)
    assert all(key.parent.stat().st_mode & 0o777 == 0o700 for key in keys)
    assert "PRIVATE" not in site.invitation.read_text() + (site.root / "1/card.json").read_text()


def test_the_default_policy_is_shown_and_nothing_is_made_without_consent(tmp_path):
    ran = fedwear("device", "init", tmp_path / "d", "--name=1", "--data=synthetic")
    assert ran.status == 2 and not any(tmp_path.iterdir())
    assert "only studies with differential privacy" in ran.text and "epsilon 8" in ran.text
    assert "WARNING" not in ran.text


def test_each_change_of_roster_or_policy_needs_the_owner(site):
    device = DeviceFolder(site.root / "1")
    with pytest.raises(InputError, match="no server yet"):
        serve(device, None, synthetic=True)
    site.approve("1")
    site.add("4")
    ran = fedwear("device", "approve", device.path, site.invitation)
    assert ran.status == 2 and "other people: 4." in ran.text
    assert "4" not in device.consent().invitation.roster

    device.policy().but(private=False).write(device.path / "policy.toml")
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
        ("server enrol server server/invitation.json", "another kind of file"),
        ("server enrol nowhere 1/card.json", "fedwear server init"),
        ("server revoke server 9", "No device '9'"),
        ("server run server", "--sensors acc,... and --set data.window"),
        ("server run server --test-subjects 9", "no subject '9'"),
        ("device init 1 --name 1 --data synthetic --yes", "never overwritten"),
        ("device init new --name ../x --data synthetic:1 --yes", "letters, digits"),
        ("device init new --name x --data missing --yes", "does not exist"),
        ("device init new --name x --data bad.csv --yes", "bad.csv"),
        ("device init new --name 1 --data synthetic --epsilon 0 --yes", "--epsilon 0"),
        ("device approve 1 2/card.json --yes", "another kind of file"),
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

    metadata = Metadata(1, "a", 1, 2, "", "", 1e10, 60.0, "train")
    message = Message(wrap(version=VERSION), metadata=metadata)
    reply = reply_to(app, message, Context(1, 2, {}, RecordDict(), {}))
    assert not reply.has_error() and dict(reply.content["fedwear"]) == {"refusal": b"failed"}
    assert "planted" in caplog.text
