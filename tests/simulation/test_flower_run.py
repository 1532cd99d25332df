"""The commands of docs/flower.md, with Ray and real SuperLinks, which tests share as runs do."""

import json
import shutil
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp

import psutil
import pytest
from safetensors.torch import load_file

import fedwear
from doc_lines import ROOT, line, running, shell
from ports import free_port

SHORT = ["pretrain.rounds=2", "finetune.rounds=1"]
SMALL = f"""--run-config "sensors='acc' seed=3 set='{" ".join(SHORT)}'" """
# Stands in for the two `ray start` lines. Ray refuses the second while it is kept to loopback.
CLUSTER = """
import os, signal, sys
from ray.cluster_utils import Cluster
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
cluster = Cluster()
for name in "first", "second":
    os.environ["NODE_LOG"] = os.path.abspath(f"{name}.log")
    cluster.add_node(num_cpus=1, include_dashboard=False, object_store_memory=10**8)
print("at", cluster.address)
signal.pause()
"""
# Each process under a node writes what its devices are asked to that node's file.
LOGGING = """
import logging, os
if path := os.environ.get("NODE_LOG"):
    log = logging.getLogger("fedwear_client.core.device")
    log.setLevel(logging.INFO)
    log.addHandler(logging.FileHandler(path))
"""


@contextmanager
def local_superlink(home):
    """Yields a shell whose `flwr` keeps to a SuperLink of its own."""
    port, ray = free_port(), Path(mkdtemp())  # Short, since it holds sockets.
    (ray / "ray").mkdir()
    (ray / "ray/ray_current_cluster").write_text(f"127.0.0.1:{free_port()}")  # One that has died.
    own = {
        "RAY_TMPDIR": str(ray),
        "FLWR_HOME": str(home / "flwr"),
        "FLWR_LOCAL_SUPERLINK_HTTP_API_PORT": str(port),
        "FLWR_LOCAL_CONTROL_API_PORT": str(free_port()),
    }

    def flwr(command, folder, **variables):
        (folder / "simulation").symlink_to(ROOT / "simulation")
        return shell(command, folder, **own, **variables)

    try:
        yield flwr
    finally:
        for link in psutil.net_connections("tcp"):
            if link.status == "LISTEN" and link.laddr.port == port:
                superlink = psutil.Process(link.pid)
                for process in [superlink, *superlink.children(recursive=True)]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
        shutil.rmtree(ray, ignore_errors=True)


@pytest.fixture(scope="module")
def flwr(tmp_path_factory):
    """Its SuperLink is stale: it was started in another folder, with other data."""
    first = tmp_path_factory.mktemp("first")
    with local_superlink(first) as flwr:
        flwr(line("flower", "flwr list"), first, FEDWEAR_DATA="synthetic:5")
        yield flwr
    assert not (first / "runs").exists()


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    out = tmp_path_factory.mktemp("plain")
    return model(fedwear.simulate("synthetic:6", out, sensors="acc", seed=3, settings=SHORT).folder)


def model(run):
    return {name: each.tolist() for name, each in load_file(run / "model.safetensors").items()}


def test_it_gives_the_model_of_fedwear_simulate_in_the_callers_folder(flwr, simulated, tmp_path):
    command = f"{line('flower', 'flwr run')} {SMALL}"
    output = flwr(command, tmp_path, FEDWEAR_DATA="synthetic:6")
    [run] = (tmp_path / "runs").iterdir()
    assert str(run) in output.splitlines()
    assert (run / "metrics.json").exists()
    assert model(run) == simulated


@pytest.mark.slow
def test_it_runs_a_private_study(flwr, tmp_path):
    command = line("flower", "flwr run simulation --stream --run-config")
    short = """--run-config "sensors='acc' set='privacy.linear.rounds=2'" """
    flwr(f"{command.replace('A_DeviceMotion_data.zip', 'synthetic:4')} {short}", tmp_path)
    assert 7.9 < json.loads((tmp_path / "runs/dp/privacy.json").read_text())["epsilon"] <= 8


def test_a_superlink_from_another_environment_is_refused_in_one_message(flwr, tmp_path):
    command = f"""{line("flower", "flwr run")} --run-config "data='synthetic:6'" """
    output = flwr(command, tmp_path, FEDWEAR_CACHE=str(tmp_path / "other"))
    assert "with another FEDWEAR_CACHE. Stop it (kill " in output
    assert "Traceback" not in output
    assert [path.name for path in tmp_path.iterdir()] == ["simulation"]


@pytest.mark.slow
def test_both_nodes_of_a_cluster_train_and_give_the_same_model(simulated, tmp_path):
    (tmp_path / "cluster.py").write_text(CLUSTER)
    (tmp_path / "sitecustomize.py").write_text(LOGGING)
    shell(line("flower", "(umask"), tmp_path)
    assert (Path.home() / ".ray/auth_token").stat().st_mode & 0o777 == 0o600
    shared = dict([line("flower", "export RAY").split()[1].split("=")], PYTHONPATH=str(tmp_path))
    with (
        running(f"{sys.executable} cluster.py", tmp_path, **shared) as cluster,
        local_superlink(tmp_path) as flwr,
    ):
        address = next(text.split()[1] for text in cluster.stdout if text.startswith("at "))
        command = line("flower", "RAY_ADDRESS=").replace("HEAD:6379", address)
        command = command.replace("cpus=16", "cpus=1").replace("/shared/data", "synthetic:6")
        output = flwr(f"{command.replace('/shared', str(tmp_path))} {SMALL}", tmp_path, **shared)
    assert "the run failed" not in output, output
    assert model(tmp_path / "runs/one") == simulated
    for node in "first", "second":
        assert "in the stage 'pretrain'" in (tmp_path / f"{node}.log").read_text()
