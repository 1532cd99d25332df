"""The commands, in an environment that holds `requirements-edge.txt` and nothing else."""

import io
import os
import signal
import subprocess
import sysconfig
import tomllib
import venv
from importlib.metadata import distribution
from pathlib import Path

import grpc
import pandas as pd
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from packaging.requirements import Requirement

import fedwear
from doc_lines import ROOT, block, line
from edge.specimens import MOTION, assert_same, samples, write

REQUIREMENTS = ROOT / line("edge", "edge/bin/pip install -r").split()[-1]
LISTED = [s for s in REQUIREMENTS.read_text().splitlines() if s[0] != "#"]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def closure(lines):
    for wanted in map(Requirement, lines):
        if not wanted.marker or wanted.marker.evaluate({"extra": ""}):
            yield (found := distribution(wanted.name))
            yield from closure(found.requires or [])


@pytest.fixture(scope="module")
def light(tmp_path_factory):
    """The start of a `fedwear` command line."""
    folder = tmp_path_factory.mktemp("light")
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    tops = {file.parts[0]: found for found in closure(LISTED) for file in found.files}
    assert not {"torch", "flwr", "pandas", "scipy"} & tops.keys()
    for top in tops.keys() - {"..", "__pycache__"}:
        (site / top).symlink_to(tops[top].locate_file(top))
    for package in PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]:
        (site / Path(package).name).symlink_to(ROOT / package)
    return [folder / "bin" / "python", "-I", "-m", "fedwear"]


def test_it_asks_for_the_versions_that_fedwear_does():
    assert set(LISTED) <= set(PROJECT["project"]["dependencies"])


def test_predict_prints_the_runs_rows_and_starts_no_telemetry(light, run, bundle, tmp_path):
    path = write(tmp_path / "walk.csv", MOTION, *samples(MOTION, 30))
    (home := tmp_path / "home").mkdir()
    environment = {"HOME": home, "FEDWEAR_CACHE": tmp_path, "PATH": os.defpath}
    # The switch is checked before anything could load onnxruntime without it.
    switch = "import os, fedwear_client.edge; assert os.environ['ORT_DISABLE_TELEMETRY'] == '1'"
    subprocess.run([light[0], "-I", "-c", switch], env=environment, check=True)
    (tmp_path / "bundle").symlink_to(bundle)
    command = [*light, *line("edge", "edge/bin/fedwear").split()[1:]]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.stderr == "bundle: this model was trained on synthetic data.\n"
    assert_same(pd.read_csv(io.StringIO(done.stdout)), fedwear.predict(run, path), 1e-3)
    assert not list(home.iterdir())


def test_a_command_that_needs_torch_says_so(light, run, tmp_path):
    done = subprocess.run([*light, "predict", run, tmp_path], capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.startswith("fedwear: this needs torch")


def test_serve_answers_the_manuals_client_on_loopback_and_stops_cleanly(light, bundle, capsys):
    command = [*light, *line("edge", "fedwear serve").split()[1:], "--port", "0"]
    with subprocess.Popen(command, cwd=bundle.parent, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = server.stderr.readline().split()[-1]
            assert address.startswith("127.0.0.1:")
            with grpc.insecure_channel(address) as channel:
                reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
            assert reply.status == reply.SERVING
            client = block("edge", "import grpc").replace("127.0.0.1:50051", address)
            exec(client, {"sensor": [samples(MOTION, 20)]})
            assert len(capsys.readouterr().out.splitlines()) == 9
        finally:
            server.send_signal(signal.SIGTERM)
        assert (server.wait(30), server.stderr.read()) == (0, "")


def test_a_folder_is_summarised_and_drawn(light, bundle, tmp_path):
    (folder := tmp_path / "people").mkdir()
    write(folder / "ann.csv", MOTION, *samples(MOTION, 30))
    command = [*light, "summarize", bundle, folder, "--page", tmp_path / "days.html"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "ann,day 1,missing,1439.5\n" in done.stdout, done.stderr
    assert "<h2>ann</h2>" in (tmp_path / "days.html").read_text()
