"""A private study among four peers finishes through each fault."""

import signal
import socket
import threading
import time
from contextlib import closing, suppress
from types import SimpleNamespace

import pytest
from flwr.app import Message
from flwr.proto import message_pb2

from deployment.rig import Site, fedwear, needs_nginx, succeed, until
from fedwear_common.flower import internals
from fedwear_common.flower.envelope import parts_of, unwrap, wrap
from fedwear_common.protocol.identities import Invitation
from fedwear_common.protocol.messages import Request, Response
from fedwear_server.deployment import availability
from fedwear_server.deployment.certificates import new_key
from fedwear_server.deployment.fleet import Fleet
from fedwear_server.deployment.peer_rounds import PeerFederation

pytestmark = needs_nginx
NAMES = "1234"
FLAGS = ["--test-subjects=none", "--epsilon=1"]
RELEASES = 2


class Cable:
    """Relays a device's connections to the server. While it is cut, nothing gets through."""

    def __init__(self, port):
        self._listener, self._port = socket.create_server(("127.0.0.1", 0)), port
        self.address, self.whole = f"127.0.0.1:{self._listener.getsockname()[1]}", threading.Event()
        self.whole.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                far = socket.create_connection(("127.0.0.1", self._port))
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._pass, args=ends, daemon=True).start()

    def _pass(self, source, sink):
        with suppress(OSError), source:
            while (chunk := source.recv(2**16)) and self.whole.wait():
                sink.sendall(chunk)
            sink.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.close()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with closing(Site(tmp_path_factory.mktemp("site"))) as site:
        for name in NAMES:
            site.add(name, "--unit=segment", "--segment-seconds=4", "--epsilon=50")
        site.approve(*NAMES)
        site.up("server")
        site.host(*NAMES)
        yield site


class Study:
    def __init__(self, site, out):
        self.site, self.out = site, out
        until(lambda: site.connected(*NAMES))
        self.before = {name: site.releases(name) for name in NAMES}

    def command(self, *flags, rounds=RELEASES):
        return self.site.study(self.out, *FLAGS, f"--set=privacy.linear.rounds={rounds}", *flags)

    def spent(self, name):
        return self.site.releases(name) - self.before[name]

    def run(self, *flags, rounds=RELEASES):
        self.said = succeed(*self.command(*flags, rounds=rounds))
        return self.sizes()

    def sizes(self):
        """Checks that no spend was lost, and returns how many devices were in each round's sum."""
        claimed = self.site.json(self.out, "privacy")["subjects"]
        for name in NAMES:
            own = claimed.get(name, {"events": [], "epsilon": 0})
            assert self.spent(name) <= sum(event["steps"] for event in own["events"])
            assert own["epsilon"] <= 1
        rows = (self.site.root / self.out / "history.csv").read_text().splitlines()[1:]
        sizes = [int(row.split(",")[2]) for row in rows]
        assert sum(sizes) <= sum(map(self.spent, NAMES))
        return sizes

    def once(self, name, action):
        """Calls `action` after the device has paid for its first round, and before it answers."""

        def fault(message, usual):
            reply = usual()
            if contributes(message):
                del self.site.faults[name]
                action()
            return reply

        self.site.faults[name] = fault


def contributes(message):
    request = parts_of(message.content).get("request")
    return request is not None and bool(Request.unpack(request).contributors)


@pytest.fixture
def study(site, request):
    yield Study(site, request.node.name.replace("[", "-").strip("]"))
    site.faults.clear()


def test_a_device_that_is_killed_mid_round_and_returns_holds_nobody_up(site, study):
    ended, dead = threading.Event(), site.threads["4"]

    def die():
        site.host("4")
        ended.wait()

    study.once("4", die)
    # The killed device's heartbeats go on here, so only its new session can end the wait.
    try:
        sizes = study.run("--deadline=43200", "--unit=segment", rounds=3)
    finally:
        site.unhost("4")
        ended.set()
        dead.join()
        site.host("4")
    assert (sizes[0], sizes[-1]) == (3, 4)  # Its keys ride on one round before it is in a sum.
    assert site.json(study.out, "privacy")["unit"] == "segment"


@pytest.mark.parametrize("size", [8, pytest.param(33 * 2**20, marks=pytest.mark.slow)])
def test_a_device_answers_with_the_wrong_size(site, study, size):
    def fault(message, usual):
        reply = usual()
        if not contributes(message):
            return reply
        del site.faults["4"]
        response = Response.unpack(unwrap(reply.content, "response")).replace(total=bytes(size))
        return Message(wrap(response=response.pack()), reply_to=message)

    site.faults["4"] = fault
    assert study.run("--deadline=30")[0] == 3


def test_a_device_loses_its_ledger(site, study):
    ledger = site.root / "4/ledger.sqlite"
    study.once("4", lambda: ledger.rename(ledger.with_name("aside")))
    succeed(*study.command())
    ledger.with_name("aside").rename(ledger)
    assert study.sizes() == [4, 3] and study.spent("4") == 1


def test_a_device_that_has_just_gone_to_sleep_is_left_out_before_the_round(
    site, study, monkeypatch
):
    monkeypatch.setattr(availability, "_AWAKE_SECONDS", 0)
    ask, asked = Fleet.ask, []

    def sleepy(fleet, kind, parts):
        """It answers its greeting, and then nothing, while the SuperLink counts it as online."""
        asked.extend(name for name in parts if name == "4")
        return ask(fleet, kind, {n: p for n, p in parts.items() if n != "4" or len(asked) == 1})

    monkeypatch.setattr(Fleet, "ask", sleepy)
    assert set(study.run()) == {3} and study.spent("4") == 0
    assert "Training on 3 of 4 devices" in study.said


def test_a_device_that_confirms_a_message_early_loses_only_that_message(site, monkeypatch):
    upload = internals._upload

    def confirm_first(client, node, run_id, session, parts):
        for first in getattr(session, "message_ids", [])[:1]:
            confirmation = message_pb2.ConfirmMessageReceivedRequest(
                node=node, run_id=run_id, message_object_id=first
            )
            client.ConfirmMessageReceived(confirmation)
        upload(client, node, run_id, session, parts)

    until(lambda: site.connected(*NAMES))
    with closing(Fleet(site.server, 60)) as fleet:
        fleet.refresh()
        monkeypatch.setattr(internals, "_upload", confirm_first)
        messages = [Message(wrap(), node, "query") for node in fleet._nodes.values()]
        waiting, replies = list(fleet._grid.push_messages(messages))[1:], []
        until(lambda: replies.extend(fleet._grid.pull_messages(waiting)) or len(replies) >= 3)
        assert fleet.up


def test_a_reply_counts_only_if_the_device_that_was_asked_signed_it(site, monkeypatch):
    sign = internals.sign_reply

    def forge(reply, key):
        sign(reply, new_key() if threading.current_thread().name == "4" else key)

    until(lambda: site.connected(*NAMES))
    monkeypatch.setattr(internals, "sign_reply", forge)
    with closing(Fleet(site.server, 60)) as fleet:
        fleet.refresh()
        assert fleet.ask("query", {name: {} for name in NAMES}).keys() == set("123")


@pytest.mark.parametrize("error", [7, -3600])
def test_a_device_whose_clock_is_wrong_takes_the_servers(site, monkeypatch, error):
    site.unhost("4")
    monkeypatch.setattr(internals, "time", SimpleNamespace(time=lambda: time.time() + error))
    site.host("4")
    until(lambda: site.connected("4"), 60)
    with closing(Fleet(site.server, 60)) as fleet:
        fleet.refresh()
        assert fleet.ask("query", {"4": {}})


def test_below_the_quorum_it_says_so_truly_and_latecomers_join(site, study, monkeypatch):
    monkeypatch.setattr(PeerFederation, "_await", lambda *_: None)  # The absent get no deadline.
    site.unhost("3", "4")
    ran = fedwear(*study.command("--wait=0"))
    assert ran.status == 1 and study.spent("1") == 0
    assert "2 devices are ready, and a round needs 3 (3, 4: not connected)" in ran.text

    site.host("3", "4")
    until(lambda: site.connected(*NAMES))

    def join():
        site.add("5")
        site.approve("5")
        site.host("5")
        until(lambda: "5" in site.server.devices() and online("5"))

    def online(name):
        return site.server.devices()[name].node_key in site.server.control().sessions()

    study.once("1", join)
    succeed(*study.command())
    assert site.json(study.out, "privacy")["subjects"].keys() == set("12345")
    site.unhost("5")
    ran = fedwear(*site.study("strict", *FLAGS, "--wait=0", "--quorum=5"))
    assert ran.status == 1 and "add --quorum" in ran.text
    succeed("server", "revoke", site.server.path, "5")


@pytest.mark.slow
def test_the_superlink_is_killed(site, study):
    study.once("1", site.superlink().kill)
    assert study.run(rounds=4)[-1] == 4
    assert "Starting it again" in site.log("server")


@pytest.mark.slow
@pytest.mark.parametrize("by_hand", [False, True])
def test_the_study_is_killed_and_resumed(site, study, by_hand):
    study.once("1", lambda: site.stop(study.out, signal.SIGKILL))
    site.start(study.out, *study.command(rounds=3)).wait(300)
    if by_hand:
        succeed("server", "run", site.server.path, "--resume", "--out", site.root / study.out)
    until(lambda: site.status().state == "finished" and not site.status().undelivered)
    assert study.sizes()[-1] == 4 and study.spent("1") <= 4


@pytest.mark.slow
def test_a_device_is_cut_off(site, study, tmp_path):
    with closing(Cable(site.port)) as cable:
        Invitation.read(site.invitation).replace(address=cable.address).write(tmp_path / "via.json")
        succeed("device", "approve", site.root / "4", tmp_path / "via.json", "--yes")
        site.threads["4"].join()
        site.host("4")
        study.once("4", cable.whole.clear)
        assert study.run("--deadline=20")[-1] == 3
        cable.whole.set()
        site.unhost("4")


def test_a_device_that_is_revoked_is_told_so(site, caplog):
    until(lambda: site.connected("3"))
    succeed("server", "revoke", site.server.path, "3")
    until(lambda: "It is not enrolled, or was revoked" in caplog.text)
