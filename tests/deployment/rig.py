"""A real server on loopback, set up with the real commands. A device is a process or a thread."""

import ctypes
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from unittest.mock import patch

import psutil
import pytest
from safetensors.torch import load_file

from fedwear.cli import main
from fedwear.owner_data import OwnerData
from fedwear_client.core.ledger import Ledger
from fedwear_client.deployment import node
from fedwear_client.deployment.folder import DeviceFolder
from fedwear_common.threads import one_thread
from fedwear_server.deployment import certificates
from fedwear_server.deployment.folder import ServerFolder
from fedwear_server.deployment.status import current_status
from fedwear_simulation.datasets.synthetic import Synthetic
from ports import free_port

needs_nginx = pytest.mark.skipif(
    not shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin"), reason="needs nginx"
)
PRCTL = getattr(ctypes.CDLL(None), "prctl", None)
CLASSES = ",".join(Synthetic.protocols.targets["activity"].classes)
STUDY = ["--sensors=acc", "--set=data.window=4", f"--set=data.classes={CLASSES}"]
TRIAL = "--set=privacy.insist=true"  # So few devices would not give a useful private model.


@dataclass
class Ran:
    status: int
    text: str


def fedwear(*words):
    """In this process, which has paid for the imports."""
    with pytest.MonkeyPatch.context() as patch, io.StringIO() as text:
        patch.setattr(sys, "argv", ["fedwear", *map(str, words)])
        with redirect_stdout(text), redirect_stderr(text), pytest.raises(SystemExit) as ended:
            main()
        return Ran(ended.value.code, " ".join(text.getvalue().split()))


def succeed(*words):
    ran = fedwear(*words)
    assert ran.status == 0, ran.text
    return ran.text


def until(condition, seconds=120):
    end = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < end, "it never happened"
        time.sleep(0.05)
    return found


def end_with_parent():
    """So that nothing is left even if pytest is killed. 1 is PR_SET_PDEATHSIG."""
    PRCTL(1, signal.SIGKILL)


class Processes:
    def __init__(self, root):
        self.root, self.processes = root, {}

    def start(self, name, *words, fault="", folder=None):
        """`fault` is Python that runs first."""
        program = f"{fault}\nfrom fedwear.cli import main\nmain()"
        with (self.root / f"{name}.log").open("a") as log:
            command = [sys.executable, "-c", program, *map(str, words)]
            self.processes[name] = subprocess.Popen(
                command, cwd=folder, stdout=log, stderr=log, preexec_fn=end_with_parent
            )
        return self.processes[name]

    def stop(self, name, how=signal.SIGTERM):
        self.processes[name].send_signal(how)
        return self.processes[name].wait(120)

    def log(self, name):
        return (self.root / f"{name}.log").read_text()

    def close(self):
        """The server is asked, so that it ends its children first."""
        for name, process in self.processes.items():
            process.send_signal(signal.SIGTERM if name == "server" else signal.SIGKILL)
            process.wait()


class Site(Processes):
    """`faults` maps a thread's device to a function that gets its message and its usual reply."""

    def __init__(self, root, *flags):
        super().__init__(root)
        self.threads, self.faults, self._computing = {}, {}, threading.Lock()
        self._usual, self._patch = node.reply_to, patch.object(node, "reply_to", self._reply)
        self._patch.start()
        self.port = free_port()
        self.server = ServerFolder(root / "server")
        self.invitation = self.server.path / "invitation.json"
        ports = [f"--address=127.0.0.1:{self.port}", f"--superlink-port={free_port()}"]
        succeed("server", "init", self.server.path, *ports, *flags)

    def add(self, name, *policy, data="synthetic:6"):
        succeed(
            "device", "init", self.root / name, "--name", name, "--data", data, *policy, "--yes"
        )
        succeed("server", "enrol", self.server.path, self.root / name / "card.json")

    def approve(self, *names):
        for name in names:
            succeed("device", "approve", self.root / name, self.invitation, "--yes")

    def up(self, *names, fault=""):
        for name in names:
            kind = "server" if name == "server" else "device"
            self.start(name, kind, "up", self.root / name, fault=fault)

    def _node(self, name, once):
        folder = DeviceFolder(self.root / name)
        data = OwnerData.open(folder.consent().data, name)
        return node._Node(folder, data.load, data.synthetic, once)

    def host(self, *names):
        """Keeps devices connected from this process, which has paid for the imports."""
        for name in names:
            work = self._node(name, once=False).work
            self.threads[name] = threading.Thread(target=work, name=name, daemon=True)
            self.threads[name].start()

    def unhost(self, *names):
        for name in names:
            os.utime(self.root / name / "consent.json")
        for name in names:
            self.threads.pop(name).join(120)

    def visit(self, name):
        """Does what `device up --once` does."""
        self._node(name, once=True).work()

    def _reply(self, app, message, context):
        def usual():
            with self._computing, one_thread():  # These devices share one copy of the model.
                return self._usual(app, message, context)

        fault = self.faults.get(threading.current_thread().name)
        return fault(message, usual) if fault else usual()

    def close(self):
        self.unhost(*self.threads)
        self._patch.stop()
        super().close()

    def status(self):
        return current_status(self.server)

    def children(self, word):
        children = psutil.Process(self.processes["server"].pid).children()
        return [c for c in children if c.status() != "zombie" and word in c.cmdline()]

    def connected(self, *names):
        text = fedwear("server", "status", self.server.path).text
        return all(f"{name} connected" in text for name in names)

    def study(self, out, *flags):
        trial = [TRIAL] * any(str(flag).startswith("--epsilon") for flag in flags)
        return ["server", "run", self.server.path, "--out", self.root / out, *STUDY, *flags, *trial]

    def json(self, out, name):
        return json.loads((self.root / out / f"{name}.json").read_text())

    def releases(self, name):
        return sum(event.steps for event in Ledger(self.root / name / "ledger.sqlite").events())

    def superlink(self):
        return self.children("--enable-supernode-auth")[0]


def assert_same_model(*runs):
    ours, theirs = (load_file(run / "model.safetensors") for run in runs)
    assert ours.keys() == theirs.keys()
    assert all(ours[name].equal(theirs[name]) for name in ours)


def authority():
    return certificates.authority_certificate(certificates.new_key()).decode()
