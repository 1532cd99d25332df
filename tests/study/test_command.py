"""The installed command, in real processes."""

import io
import json
import signal
import subprocess
import sys
import time
import zipfile

import pandas as pd
import psutil
import pytest

import fedwear
from fedwear.cli import main
from fedwear_common.learning.model_file import load_model
from fedwear_server.study.checkpoint import Checkpoint

SETTINGS = {
    "data.tasks": "activity",
    "data.overlap": 0,
    "pretrain.rounds": 8,
    "pretrain.steps": 2,
    "finetune.rounds": 2,
}
FLAGS = [
    "--data",
    "synthetic:5",
    "--sensors",
    "acc",
    *(f"--set={k}={v}" for k, v in SETTINGS.items()),
]
COMMAND = [sys.executable, "-m", "fedwear"]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return fedwear.simulate(
        "synthetic:5", tmp_path_factory.mktemp("run"), sensors=["acc"], settings=SETTINGS
    )


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    def run(*arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["fedwear", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_run_leaves_no_process_and_resumes_to_the_same_model(tmp_path, unbroken, blow):
    out = tmp_path / "run"
    running = psutil.Popen(
        [*COMMAND, "simulate", *FLAGS, "--out", out],
        stderr=subprocess.PIPE,
        text=True,
        # A job in the background of a shell inherits an order to ignore Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not ((saved := Checkpoint.load(out)) and saved.cursor.round >= 2):
        assert running.poll() is None, running.stderr.read()
        time.sleep(0.01)
    workers = running.children(recursive=True)
    running.send_signal(blow)
    assert "Traceback" not in running.communicate(timeout=60)[1]
    alive = psutil.wait_procs(workers, timeout=5)[1]
    assert workers
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)
    assert not (out / "metrics.json").exists()

    resumed = subprocess.run(
        [*COMMAND, "simulate", "--resume", "--out", out], capture_output=True, text=True
    )
    assert resumed.returncode == 0, resumed.stderr
    assert resumed.stdout.splitlines()[-1] == str(out)
    assert load_model(out)[0].weights() == load_model(unbroken.folder)[0].weights()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--data", "nowhere"], "nowhere"),
        (["--data", "cut.zip"], "cut.zip"),
        (["--data", "synthetic", "--test-subjects", "1,99"], "no subject '99'"),
        (["--data", "synthetic", "--set", "pretrain.epoch=1"], "no setting pretrain.epoch"),
        (["--data", "synthetic", "--sensors", "compass"], "data.sensors"),
        (["--data", "synthetic:3", "--test-subjects", "1"], "Too few subjects"),
        (["--data", "synthetic", "--config", "none.toml"], "none.toml"),
        (["--data", "synthetic", "--from", "nowhere"], "nowhere"),
        (["--data", "synthetic", "--recipe", "student"], "--from"),
        (["--resume", "--out", "typo"], "no run to resume"),
        (["--data", "synthetic", "--out", "."], "never overwrites"),
    ],
)
def test_bad_input_gives_exit_2_and_one_message(command, tmp_path, arguments, message):
    with zipfile.ZipFile(whole := io.BytesIO(), "w") as archive:
        archive.writestr("A_DeviceMotion_data/dws_1/sub_1.csv", "0," * 999)
    (tmp_path / "cut.zip").write_bytes(whole.getvalue()[:900])
    code, out, error = command("simulate", *arguments)
    assert (code, out, len(error.splitlines())) == (2, "", 1)
    assert message in error
    assert [path.name for path in tmp_path.iterdir()] == ["cut.zip"]


def test_resuming_with_other_settings_is_refused(command, unbroken):
    code, _, error = command("simulate", "--resume", "--out", unbroken.folder, "--seed", "3")
    assert code == 2
    assert "seed = 0, not 3" in error


def test_predict_gives_the_same_answers_however_the_file_was_saved(
    command, unbroken, write_cohort, tmp_path
):
    clean = write_cohort(tmp_path / "data") / "raw" / "subject_05.csv"
    table = pd.read_csv(clean)
    other = (table * [1000, 9.80665, 9.80665, 9.80665] + [1.7e12, 0, 0, 0]).iloc[:, ::-1]
    text = other.rename(columns=str.upper).to_csv(
        index=False, sep=";", decimal=",", lineterminator="\r\n"
    )
    (tmp_path / "other.csv").write_bytes(f"My morning\r\n\r\n{text}\r\n".encode("utf-8-sig"))
    table[::10].to_csv(tmp_path / "slow.csv", index=False)

    first, second = (
        pd.read_csv(io.StringIO(command("predict", unbroken.folder, path)[1]))
        for path in (clean, "other.csv")
    )
    assert list(first) == ["start", "end", "activity", "confidence", "status"]
    assert first.activity.nunique() == 6
    pd.testing.assert_frame_equal(first, second.drop(columns="time"), atol=0.01)
    code, _, error = command("predict", unbroken.folder, "slow.csv")
    assert code == 2
    assert "5 Hz" in error


def test_data_check_prints_json(command, write_cohort, tmp_path):
    code, out, _ = command("data", "check", write_cohort(tmp_path / "data", 3), "--json")
    assert (code, json.loads(out)["subjects"]["subject_02"]["sensors"]) == (0, ["acc"])


def test_help_loads_no_heavy_library():
    script = (
        "import sys, fedwear.cli; print({'torch', 'pandas', 'flwr', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_motionsense_follows_the_published_protocol(motionsense, tmp_path):
    results = fedwear.simulate(
        motionsense, tmp_path, settings={"pretrain.rounds": 2, "finetune.rounds": 2}
    )
    activity = results.metrics.tasks.activity
    assert (activity.windows, list(activity.per_subject)) == (1402, ["1", "6", "14", "19", "23"])
    assert activity.f1_weighted > 0.85
