"""Short forms of the scripts in examples/deployment."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from deployment.rig import CLASSES, needs_nginx
from doc_lines import ROOT, line
from ports import free_port


def has_namespaces():
    probe = ["unshare", "--net", "--mount", "ip", "link", "add", "hub", "type", "bridge"]
    tools = os.geteuid() == 0 and shutil.which("ip") and shutil.which("unshare")
    return tools and subprocess.run(probe, capture_output=True).returncode == 0


@needs_nginx
@pytest.mark.slow
@pytest.mark.skipif(not has_namespaces(), reason="needs root and iproute2, for namespaces")
def test_it_runs_a_private_study_across_network_namespaces(tmp_path):
    study = tmp_path / "study.toml"
    study.write_text(f'[data]\nsensors = "acc"\nwindow = 4\nclasses = "{CLASSES}"')
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    _, script, _, out = shlex.split(line("deployment", "sudo examples/"))
    command = [ROOT / script, "synthetic", out, "--set=privacy.linear.rounds=2"]
    subprocess.run(
        ["timeout", "600", *command],  # It ends the whole group, and lets the script clean up.
        env=os.environ | {"TRAIN": "1 2 3", "TEST": "4", "STUDY": str(study), "PATH": path},
        check=True,
        cwd=tmp_path,
    )
    metrics, privacy = (
        json.loads((tmp_path / out / name).read_text()) for name in ("metrics.json", "privacy.json")
    )
    assert metrics["tasks"]["activity"]["per_subject"].keys() == {"4"}
    assert privacy["secure_sum"] and privacy["unit"] == "subject" and privacy["epsilon"] <= 8


@needs_nginx
@pytest.mark.slow
def test_it_runs_a_private_study_on_devices_that_are_never_up_together(tmp_path):
    study = tmp_path / "study.toml"
    study.write_text(f'[data]\nsensors = "acc"\nwindow = 4\nclasses = "{CLASSES}"')
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script, _, out = shlex.split(line("deployment", "examples/deployment/never"))
    small = {"TRAIN": "2 3 4 5", "ROUNDS": "2", "STUDY": str(study), "PORT": str(free_port())}
    command = ["timeout", "900", ROOT / script, "synthetic", out]
    subprocess.run(command, env=os.environ | small | {"PATH": path}, check=True, cwd=tmp_path)
    metrics, privacy = (
        json.loads((tmp_path / out / name).read_text()) for name in ("metrics.json", "privacy.json")
    )
    assert metrics["tasks"]["activity"]["per_subject"].keys() == {"1"}
    assert "15" in privacy["subjects"] and privacy["epsilon"] <= 8
