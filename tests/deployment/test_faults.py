"""A private study on five devices finishes through each fault. Run with `pytest -m slow`."""

import resource
import signal
import socket
import threading
from contextlib import closing, suppress

import psutil
import pytest

from deployment.rig import Site, fedwear, needs_nginx, succeed, until
from fedwear_common.protocol.identities import Invitation

pytestmark = [needs_nginx, pytest.mark.slow]
NAMES, ROUNDS = "12345", 8
FLAGS = ["--test-subjects=none", "--epsilon=1", f"--set=privacy.linear.rounds={ROUNDS}"]
# Each replaces the one exit of a device.
FAULTY = """
import os, time, fedwear_client.core.device as device
release = device.release
device.release = lambda *given: {}
"""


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
        site.up("server", *NAMES)
        yield site


class Study:
    def __init__(self, site, out):
        self.site, self.out = site, out
        self.command = site.study(out, *FLAGS, "--deadline=20")

    def start(self, *flags, connected=NAMES):
        until(lambda: self.site.connected(*connected))
        self.before = {name: self.site.releases(name) for name in NAMES}
        self.site.start(self.out, *self.command, *flags)

    def spent(self, name):
        return self.site.releases(name) - self.before[name]

    def in_round(self, name="1"):
        """The device has just been charged, so the round's sum is still open."""
        until(lambda: self.spent(name) >= 3)

    def finish(self):
        """Checks that no spend was lost, and returns how many devices were in each round's sum."""
        assert self.site.processes[self.out].wait(600) == 0, self.site.log(self.out)
        claimed = self.site.json(self.out, "privacy")["subjects"]
        for name in NAMES:
            assert self.spent(name) <= sum(event["steps"] for event in claimed[name]["events"])
            assert claimed[name]["epsilon"] <= 1
        rows = (self.site.root / self.out / "history.csv").read_text().splitlines()[1:]
        sizes = [int(row.split(",")[2]) for row in rows]
        assert sum(sizes) <= sum(map(self.spent, NAMES))
        assert sum(size > 0 for size in sizes) >= ROUNDS - 1, self.site.log(self.out)
        return sizes


@pytest.fixture
def study(site, request):
    return Study(site, request.node.name.replace("[", "-").strip("]"))


def test_a_segment_level_study_runs_where_policies_allow_it(site, study):
    study.start("--unit=segment")
    assert set(study.finish()) == {5}
    assert site.json(study.out, "privacy")["unit"] == "segment"


def test_a_device_is_killed_mid_round_and_returns(site, study):
    site.stop("5")
    site.up("5", fault=FAULTY.format("os.kill(os.getpid(), 9)"))
    study.start()
    assert site.processes["5"].wait(300) == -signal.SIGKILL
    assert study.spent("5") == 1
    site.up("5")
    assert study.finish()[0] == 4


def test_the_superlink_is_killed(site, study):
    study.start()
    study.in_round()
    site.superlink().kill()
    assert study.finish()[-1] == 5
    assert "Starting it again" in site.log("server")


def test_the_serverapp_is_killed_and_resumed(site, study):
    study.start()
    study.in_round()
    site.stop(study.out, signal.SIGKILL)
    site.start(
        study.out, "server", "run", site.server.path, "--resume", "--out", site.root / study.out
    )
    assert study.finish()[-1] == 5
    assert study.spent("1") <= ROUNDS + 1


def test_a_device_is_cut_off(site, study, tmp_path):
    with closing(Cable(site.port)) as cable:
        Invitation.read(site.invitation).replace(address=cable.address).write(tmp_path / "via.json")
        succeed("device", "approve", site.root / "5", tmp_path / "via.json", "--yes")
        until(lambda: f"Connected to {cable.address}" in site.log("5"))
        study.start()
        study.in_round("5")
        cable.whole.clear()
        sizes = study.finish()
        cable.whole.set()
        sessions = site.log("5").count("Connected")
        site.approve("5")
        until(lambda: site.log("5").count("Connected") > sessions)
    assert (sizes[0], sizes[-1]) == (5, 4)


@pytest.mark.parametrize(
    "fault",
    ["time.sleep(25) or release(*given)", "release(*given)[:8]", "bytes(33 * 2**20)"],
    ids=["slow", "wrong-shape", "too-large"],
)
def test_a_device_answers_badly(site, study, fault):
    site.stop("5")
    site.up("5", fault=FAULTY.format(fault))
    study.start()
    assert max(study.finish()) == 4
    site.stop("5")
    site.up("5")


def test_a_devices_disk_is_full(site, study):
    study.start()
    study.in_round("5")
    device = psutil.Process(site.processes["5"].pid)
    limit = device.rlimit(resource.RLIMIT_FSIZE)
    device.rlimit(resource.RLIMIT_FSIZE, (0, limit[1]))
    sizes = study.finish()
    device.rlimit(resource.RLIMIT_FSIZE, limit)
    assert (sizes[0], sizes[-1]) == (5, 4) and study.spent("5") <= 4


def test_below_the_threshold_it_stops_or_waits_and_latecomers_join(site, study):
    for name in "45":
        site.stop(name)
    reason = "3 devices are ready, and a round needs 4 (4, 5: not connected)"
    ran = fedwear(*study.command, "--deadline=5", "--wait=0")
    assert ran.status == 1 and reason in ran.text

    study.start(connected="123")
    until(lambda: f"Waiting: {reason}" in site.log(study.out))
    assert study.spent("1") == 0
    site.up("4", "5")
    assert study.finish()[-1] == 5
