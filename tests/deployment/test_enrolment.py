"""Links, the register and the certificates, without a running server."""

import shutil
import ssl
from dataclasses import replace
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deployment.rig import succeed
from fedwear_client.deployment.folder import DeviceFolder
from fedwear_client.deployment.proposals import consider
from fedwear_common.errors import InputError
from fedwear_common.https import Declined
from fedwear_common.protocol.greeting import Proposal
from fedwear_common.protocol.identities import private_pem, read_private_key, sign
from fedwear_common.protocol.joining import JoinLink, JoinRequest, Withdrawal
from fedwear_common.protocol.secure_aggregation.enrolment import certify
from fedwear_server.deployment import certificates
from fedwear_server.deployment.folder import ServerFolder
from fedwear_server.deployment.proxy import configuration
from stored.make import STORED, add_keys

LINK = JoinLink("study.example.org:8443", "p01", "a" * 32, "b" * 40)


@pytest.mark.parametrize("link", [LINK, replace(LINK, address="[::1]:1")])
def test_a_link_survives_an_email(link):
    text = str(link)
    assert JoinLink.parse(f"<{text[:50]}\n  {text[50:]}> ") == link


@given(st.integers(0, len(str(LINK)) - 1), st.text(max_size=3))
def test_a_link_that_is_cut_short_is_refused(end, tail):
    with pytest.raises(InputError, match="Copy all of it"):
        JoinLink.parse(str(LINK)[:end] + "!" + tail)


@pytest.fixture
def stored(tmp_path):
    """A server and its device as the first release left them."""
    add_keys(shutil.copytree(STORED / "0.1.0", tmp_path, dirs_exist_ok=True))
    return ServerFolder(tmp_path / "server"), DeviceFolder(tmp_path / "device")


def test_an_earlier_device_trusts_newcomers_once_it_has_approved_the_enrolment_key(stored):
    server, folder = stored
    spent, identity = folder.ledger.events(), bytes(range(32))
    succeed("server", "invite", server.path)

    def strangers(secret):
        signatures = {"new": certify(secret, "new", identity).signature}
        proposal = Proposal(asks={}, peers={"new": identity.hex()}, signatures=signatures)
        consent = folder.consent()
        device = folder.device(consent, None)
        return consider(device, proposal, consent.invitation.enrolment_key).strangers

    assert strangers(server.enrolment_secret()) == ("new",)
    said = succeed("device", "approve", folder.path, server.path / "invitation.json", "--yes")
    assert "join and leave without your approval" in said
    assert strangers(server.enrolment_secret()) == ()
    assert strangers(bytes(32)) == ("new",)
    assert folder.ledger.events() == spent


def test_only_a_device_itself_can_withdraw_and_its_notice_waits_for_the_server(stored):
    server, folder = stored
    card, register = folder.card(), server.register()
    forged = sign(certificates.new_key(), Withdrawal.text(card)).hex()
    with pytest.raises(Declined):
        register.withdraw(Withdrawal(name=card.name, signature=forged))
    notice = folder.withdraw()
    assert folder.withdraw() == notice
    left = register.withdraw(notice)
    assert (left.devices, left.withdrawn) == ({}, (card.name,)) and left.withdraw(notice) == left


def test_a_link_can_be_cancelled_and_its_token_is_not_stored(stored):
    server, folder = stored
    [link] = server.invite(1, 1)
    assert link.token not in (server.path / "devices.json").read_text()
    succeed("server", "revoke", server.path, link.name)
    with pytest.raises(Declined, match="used"):
        server.register().join(JoinRequest(token=link.token, card=folder.card().replace(name="x")))


def test_the_certificate_suits_apple_and_is_renewed_under_the_same_authority(tmp_path):
    server = ServerFolder.create(tmp_path / "server", "study.example.org:8443", None, 9093)
    file, authority = server.path / "server.crt", server.authority()
    assert timedelta(days=800) < certificates.time_left(file.read_text()) < timedelta(days=824)
    unchanged = server.renew_certificate()
    assert server.renew_certificate() == unchanged
    keys = (read_private_key(server.path / name, "") for name in ("server.key", "authority.key"))
    file.write_bytes(certificates.host_certificate("study.example.org", *keys, timedelta(days=9)))
    server.renew_certificate()
    assert certificates.time_left(file.read_text()) > timedelta(days=800)
    assert server.authority() == authority
    ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(file, server.path / "server.key")


def test_with_a_public_certificate_devices_trust_their_systems_authorities(tmp_path):
    key, signer = certificates.new_key(), certificates.new_key()
    (tmp_path / "chain.pem").write_bytes(certificates.host_certificate("example.org", key, signer))
    (tmp_path / "key.pem").write_bytes(private_pem(key))
    flags = "--certificate", tmp_path / "chain.pem", "--key", tmp_path / "key.pem"
    succeed("server", "init", tmp_path / "server", "--address=example.org:443", *flags)
    server = ServerFolder(tmp_path / "server")
    assert server.invitation().authority is None
    assert "ssl_certificate public.crt;" in configuration(server.site(), 1)
    assert (server.path / "public.crt").samefile(tmp_path / "chain.pem")
