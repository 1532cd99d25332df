"""docs/edge.md. Its gRPC parts are in test_service.py and test_light_install.py."""

import shutil
import ssl
import subprocess
import time

import httpx
import pytest
from typer.testing import CliRunner

import fedwear
from doc_lines import block, line, running, shell
from edge.specimens import MOTION, assert_same, samples, save_run, write
from fedwear.cli import app
from fedwear.export import bundling
from ports import free_port


def succeed(*words):
    done = CliRunner().invoke(app, words, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return " ".join(done.stdout.split())


def test_a_run_is_exported_and_predicts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(bundling, "web_runtime", dict)  # So that npm is not called.
    (tmp_path / "runs").mkdir()
    save_run(tmp_path / "runs/one", encoder="none", features="compact")
    write(tmp_path / "walk.csv", MOTION, *samples(MOTION, 20))
    assert "Wrote bundle" in succeed(*line("edge", "fedwear export runs").split()[1:])
    assert "status 0.0,4.0," in succeed(*line("edge", "fedwear predict bundle").split()[1:])


def test_the_streaming_example_gives_the_rows_of_predict(bundle, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(bundle.parent)
    times, rows = samples(MOTION, 20)
    names = {"sensor": [(times[:600], rows[:600]), (times[600:], rows[600:])]}
    exec(block("edge", "import fedwear"), names)
    expected = fedwear.predict(bundle, write(tmp_path / "r.csv", MOTION, times, rows))
    shown = [text.split()[1] for text in capsys.readouterr().out.splitlines()]
    assert shown == list(expected.activity[:-1])
    assert_same(names["last"], expected[-1:].reset_index(drop=True))


@pytest.fixture
def hosted(tmp_path):
    """Checks that a command serves the page's folder as browsers need it, and nothing else."""
    (phone := tmp_path / "bundle/phone").mkdir(parents=True)
    for file in phone / "app.js", phone / "ort.wasm", phone.parent / "privacy.json":
        file.touch()

    def check(command, url, verify=True):
        with running(command, tmp_path), httpx.Client(verify=verify, trust_env=False) as client:

            def fetch(name):
                for _ in range(600):
                    try:
                        return client.get(f"{url}/{name}")
                    except httpx.ConnectError:
                        time.sleep(0.1)
                pytest.fail("the host never answered")

            assert "javascript" in fetch("app.js").headers["content-type"]
            assert "application/wasm" in fetch("ort.wasm").headers["content-type"]
            assert fetch("privacy.json").status_code == 404

    return check


def test_the_page_is_hosted_for_a_phone_on_usb(hosted):
    port = str(free_port())
    hosted(line("edge", "python3 -m http").replace("8000", port), f"http://127.0.0.1:{port}")


@pytest.mark.slow
def test_the_page_is_hosted_over_https(hosted, tmp_path):
    if not (shutil.which("mkcert") and shutil.which("http-server")):
        pytest.skip("needs mkcert and http-server")
    make, serve = block("edge", "mkcert").replace("192.168.1.20", "127.0.0.1").splitlines()
    shell(make, tmp_path)
    root = subprocess.check_output(line("edge", "mkcert -CAROOT").split(), text=True).strip()
    trust, port = ssl.create_default_context(cafile=f"{root}/rootCA.pem"), str(free_port())
    installed = serve.replace("npx http-server@14", "http-server").replace("8444", port)
    hosted(installed, f"https://127.0.0.1:{port}", trust)
