"""docs/deployment.md, followed with five devices on loopback. Only `sudo` lines are not run."""

import re
import shutil
import subprocess
import sys
from contextlib import chdir, closing
from pathlib import Path

import numpy as np
import pytest

from deployment.rig import Processes, fedwear, needs_nginx, until
from doc_lines import ROOT, block, line, page
from fedwear.export import bundling
from ports import free_port

NAMES = [f"p0{number}" for number in range(1, 6)]
STEPS = re.findall(r"(?m)^\| (Server|Each device) \| `fedwear (.*?)` \|", page("deployment"))
STUDY = f"{line('deployment', 'fedwear server run')} --set privacy.linear.rounds=2"
UNITS = sorted(ROOT.glob(line("deployment", "sudo cp").split()[2]))


def record(folder, seed):
    times = np.arange(3000) / 50
    rows = np.random.default_rng(seed).normal([0, 0, -1], 0.02, (len(times), 3))
    rows += np.outer(np.sin(12 * times) * (times >= 30), [0.3, 0.2, 0.5])
    labels = np.where(times >= 30, "walking", "sitting")
    folder.mkdir(parents=True)
    table, header = np.column_stack([times, rows, labels]), "timestamp,acc_x,acc_y,acc_z,activity"
    np.savetxt(folder / "day.csv", table, "%s", ",", header=header, comments="")


class Machines(Processes):
    """Each has a home folder of its own."""

    def type(self, name, command, status=0):
        with chdir(self.root / name):
            ran = fedwear(*command.removeprefix("fedwear ").split())
        assert ran.status == status, ran.text
        return ran.text

    def follow(self, where, command):
        for name in ["server"] if where == "Server" else NAMES:
            home, kind = self.root / name, command.split()[:2]
            if kind == ["server", "init"]:
                address = f"127.0.0.1:{free_port()} --superlink-port {free_port()}"
                self.type(name, command.replace("study.example.org:8443", address))
            elif kind == ["device", "init"]:
                self.type(name, f"{command.replace('p01', name)} --yes")
                shutil.copy(home / "device/card.json", self.root / "server" / f"{name}.json")
            elif kind == ["device", "approve"]:
                shutil.copy(self.root / "server/server/invitation.json", home)
                self.type(name, f"{command} --yes")
            elif kind[1] == "up":
                self.start(name, *command.split(), folder=home)
            elif kind == ["data", "check"]:
                assert "walking" in self.type(name, command)
            else:
                self.type(name, command)


@pytest.fixture
def machines(tmp_path):
    """Set up as far as the first command that stays up."""
    for seed, name in enumerate(NAMES):
        record(tmp_path / name / "recordings", seed)
    (tmp_path / "server").mkdir()
    (tmp_path / "server/study.toml").write_text(block("deployment", "[data]"))
    with closing(Machines(tmp_path)) as machines:
        for step in STEPS[:-3]:
            machines.follow(*step)
        yield machines


def test_the_set_up_leaves_a_study_that_only_waits_for_the_server(machines):
    assert "The server is not up" in machines.type("server", STUDY, 2)
    assert "with 5 devices" in machines.type("p01", line("deployment", "fedwear device status"))
    policy = machines.root / "p01/device/policy.toml"
    policy.write_text(policy.read_text().replace("epsilon = 8.0", "epsilon = 4.0"))
    assert "may spend epsilon 4" in machines.type("p01", "device approve device --yes")
    machines.type("p05", f"{line('deployment', 'fedwear device withdraw')} --yes")
    assert "Revoked" in machines.type("server", line("deployment", "fedwear server revoke"))


@needs_nginx
@pytest.mark.slow
def test_five_devices_train_a_model_for_a_phone(machines, monkeypatch):
    server, devices, status = STEPS[-3:]
    machines.follow(*server)
    until(lambda: "Ready" in machines.log("server"))
    machines.follow(*devices)
    until(lambda: all("Connected" in machines.log(name) for name in NAMES))
    assert machines.type("server", status[1]).count("connected") == 5
    assert "5 of 5 devices have the model" in machines.type("server", STUDY)
    assert "f1_weighted" in machines.type("p05", line("deployment", "fedwear device status"))
    assert not any("ignores" in machines.log(name) for name in NAMES)
    assert "ERROR" not in machines.log("server")
    monkeypatch.setattr(bundling, "web_runtime", dict)  # So that npm is not called.
    machines.type("server", line("deployment", "fedwear export"))
    assert (machines.root / "server/bundle/phone/index.html").exists()


def test_the_install_lines_and_the_units_agree_with_the_set_up():
    torch = line("deployment", "sudo /opt/fedwear/bin/pip install torch").split()[3]
    assert f'"{torch}"' in (ROOT / "pyproject.toml").read_text()
    program = line("deployment", "sudo ln").split()[3]
    home = line("deployment", "sudo useradd").split()[-2]
    for unit, kind in zip(UNITS, ("device", "server"), strict=True):
        assert f"ExecStart={program} {kind} up {home}/{kind}\n" in unit.read_text()


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_systemd_accepts_the_units(tmp_path):
    copies = [tmp_path / unit.name for unit in UNITS]
    for unit, copy in zip(UNITS, copies, strict=True):
        programs = str(Path(sys.executable).parent)
        copy.write_text(unit.read_text().replace("/opt/fedwear/bin", programs))
    done = subprocess.run(["systemd-analyze", "verify", *copies], capture_output=True, text=True)
    assert done.returncode == 0 and "fedwear" not in done.stderr
