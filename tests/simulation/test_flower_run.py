"""`flwr run simulation`, with Ray and a real SuperLink, which the tests share as runs do."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from safetensors.torch import load_file

import fedwear
from ports import free_port

APP = Path(__file__).parents[2] / "simulation"
BIN = Path(sys.executable).parent
SHORT = {"pretrain.rounds": 2, "finetune.rounds": 1}


@pytest.fixture(scope="module")
def flwr_run(tmp_path_factory):
    """Its SuperLink is stale: it was started in another folder, with other data."""
    first, port = tmp_path_factory.mktemp("first"), str(free_port())
    environment = os.environ | {
        "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
        "FLWR_HOME": str(first / "flwr"),
        "FLWR_LOCAL_SUPERLINK_HTTP_API_PORT": port,
        "FLWR_LOCAL_CONTROL_API_PORT": str(free_port()),
    }

    def flwr(*words, folder, **variables):
        return subprocess.run(
            [BIN / "flwr", *words],
            cwd=folder,
            env=environment | variables,
            capture_output=True,
            text=True,
            timeout=600,
            check=True,
        ).stdout

    flwr("ls", folder=first, FEDWEAR_DATA="synthetic:5")
    [superlink] = [
        psutil.Process(link.pid)
        for link in psutil.net_connections("tcp")
        if link.status == "LISTEN" and link.laddr.port == int(port)
    ]
    assert Path(superlink.cwd()) == first
    yield lambda config, **where: flwr("run", APP, "--stream", "--run-config", config, **where)
    for process in [superlink, *superlink.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    assert not (first / "runs").exists()


def test_it_gives_the_model_of_fedwear_simulate_in_the_callers_folder(flwr_run, tmp_path):
    overrides = " ".join(f"{name}={value}" for name, value in SHORT.items())
    output = flwr_run(
        f"sensors='acc' seed=3 set='{overrides}'", folder=tmp_path, FEDWEAR_DATA="synthetic:6"
    )
    [run] = (tmp_path / "runs").iterdir()
    assert str(run) in output.splitlines()
    assert (run / "metrics.json").exists()

    plain = fedwear.simulate("synthetic:6", tmp_path / "b", sensors="acc", seed=3, settings=SHORT)
    ours, theirs = (load_file(folder / "model.safetensors") for folder in (run, plain.folder))
    assert ours.keys() == theirs.keys()
    assert all(ours[name].equal(theirs[name]) for name in ours)


def test_a_superlink_from_another_environment_is_refused_in_one_message(flwr_run, tmp_path):
    output = flwr_run("data='synthetic:6'", folder=tmp_path, FEDWEAR_CACHE=str(tmp_path / "other"))
    assert "with another FEDWEAR_CACHE. Stop it (kill " in output
    assert "Traceback" not in output
    assert not any(tmp_path.iterdir())
