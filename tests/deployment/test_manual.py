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
from ports import free_port

NAMES = [f"p0{number}" for number in range(1, 6)]
STEPS = re.findall(r"(?m)^\| (Server|Helper) \| `fedwear (.*?)` \|", page("deployment"))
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


@needs_nginx
@pytest.mark.slow
def test_five_devices_join_by_link_and_train_a_model(tmp_path):
    for seed, name in enumerate(NAMES):
        record(tmp_path / name / "recordings", seed)
    record(tmp_path / "server/recordings", 9)
    (tmp_path / "helper").mkdir()
    (tmp_path / "server/study.toml").write_text(block("deployment", "[data]"))
    with closing(Machines(tmp_path)) as machines:
        said = ""
        for where, command in STEPS:
            name = where.lower()
            command = re.sub(r"\w+\.example\.org:\d+", f"127.0.0.1:{free_port()}", command)
            if " up " in command:
                machines.start(name, *command.split(), folder=tmp_path / name)
                until(lambda name=name: "Ready" in machines.log(name))
            elif command.startswith("server init"):
                machines.type(name, f"{command} --superlink-port {free_port()}")
            else:
                said = machines.type(name, command.replace("LINK", said))
        for name, link in zip(NAMES, said.split(), strict=False):
            join = line("deployment", "fedwear device join").replace("LINK", link)
            assert f"Joined as {name}" in machines.type(name, f"{join} --yes")
            up = line("deployment", "fedwear device up").split()[1:]
            machines.start(name, *up, folder=tmp_path / name)
        until(lambda: all("Connected" in machines.log(name) for name in NAMES))

        dry, study, status = block("deployment", "fedwear server run").splitlines()
        assert "5 of 5 devices agree to train" in machines.type("server", dry)
        short = f"{study} --set privacy.linear.rounds=2"
        assert "5 of 5 devices have the model" in machines.type("server", short)
        assert "State: finished" in machines.type("server", status)
        assert "f1_weighted" in machines.type("p05", line("deployment", "fedwear device status"))
        assert not any("ignores" in machines.log(name) for name in NAMES)
        assert "ERROR" not in machines.log("server")
        leave = f"{line('deployment', 'fedwear device withdraw')} --yes"
        assert "has been told" in machines.type("p01", leave)
        assert "Revoked" in machines.type("server", line("deployment", "fedwear server revoke"))


def test_the_install_lines_and_the_units_agree_with_the_set_up():
    torch = line("deployment", "sudo /opt/fedwear/bin/pip install torch").split()[3]
    assert f'"{torch}"' in (ROOT / "pyproject.toml").read_text()
    program = line("deployment", "sudo ln").split()[3]
    home = line("deployment", "sudo useradd").split()[-2]
    for unit, kind in zip(UNITS, ("device", "helper", "server"), strict=True):
        assert f"ExecStart={program} {kind} up {home}/{kind}\n" in unit.read_text()


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_systemd_accepts_the_units(tmp_path):
    copies = [tmp_path / unit.name for unit in UNITS]
    for unit, copy in zip(UNITS, copies, strict=True):
        programs = str(Path(sys.executable).parent)
        copy.write_text(unit.read_text().replace("/opt/fedwear/bin", programs))
    done = subprocess.run(["systemd-analyze", "verify", *copies], capture_output=True, text=True)
    assert done.returncode == 0 and "fedwear" not in done.stderr
