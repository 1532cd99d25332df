import os
import pty
import shlex
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from fedwear_server.reports.pace import Pace
from fedwear_server.reports.terminal import TerminalProgress
from fedwear_server.study.history import Row
from fedwear_server.study.progress import Phase

PHASES = [Phase("statistics", 1, 0.2), Phase("pretrain", 20, 2), Phase("finetune", 20, 1)]


def play(seconds, folds=1, start=(0, 0)):
    """The estimate after each round, with the time that was truly left."""
    pace, now, said = Pace(), 0.0, []
    for fold in range(folds):
        pace.plan(PHASES, folds - fold - 1, now)
        first, skipped = start if fold == 0 else (0, 0)
        for index in range(first, len(PHASES)):
            done = skipped if index == first else 0
            pace.advance(index, done, now)
            for number in range(done + 1, PHASES[index].rounds + 1):
                now += seconds[index]
                pace.advance(index, number, now)
                said.append((pace.seconds_left, now, pace.fraction))
    assert [s[2] for s in said] == sorted(s[2] for s in said)
    assert said[-1][2] == 1
    return [(left, now - then) for left, then, _ in said]


def test_time_left_covers_every_fold_and_ignores_a_slow_start():
    estimates = play([30, 4, 2], folds=3)
    assert estimates[0][0] is None
    left, truth = estimates[5]
    assert left == pytest.approx(truth - 2 * (30 - 0.4))


def test_later_folds_learn_from_the_first_that_a_guess_was_wrong():
    for left, truth in play([0.4, 4, 9], folds=3)[42:]:
        assert left == pytest.approx(truth)


def test_rounds_that_a_resumed_run_skips_do_not_count_as_fast():
    left, truth = play([0.4, 4, 2], start=(1, 12))[4]
    assert left == pytest.approx(truth)


def test_a_writer_gets_occasional_plain_lines(capsys):
    lines, now = [], [0]
    with TerminalProgress(lines.append, lambda: now[0]) as progress:
        progress.plan("[red]data", PHASES, 0)
        progress.advance(1, 0, None)
        for now[0] in range(1, 21):
            row = Row(stage="pretrain", round=now[0], subjects=3, seconds=0, loss=2.5)
            progress.advance(1, now[0], row)
        progress.note("lost\x1b[2J")
    assert lines[0] == "Training on [red]data."
    assert lines[-2:] == [
        " 37% Pretraining, round 11/20, loss 2.500, about 19 s left",
        r"lost\x1b[2J",
    ]
    assert len(lines) == 5
    assert capsys.readouterr() == ("", "")


def test_ctrl_c_says_how_to_resume_and_that_command_ends_with_the_folder(tmp_path):
    here, module = tmp_path / ("a long name " * 8), [sys.executable, "-m"]
    here.mkdir()
    study = "fedwear simulate --data synthetic:5 --sensors acc --set data.tasks=activity"
    rounds = "--set pretrain.rounds=8 --set pretrain.steps=2 --set model.features=rich"
    with subprocess.Popen(
        [*module, *study.split(), *rounds.split()],
        cwd=here,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A job in the background of a shell inherits an order to ignore Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as first:
        assert any("Pretraining, round 1" in line for line in first.stderr)
        first.send_signal(signal.SIGINT)
        said = first.stderr.read()
        assert (first.stdout.read(), first.wait()) == ("", 130)
    assert "Traceback" not in said
    command = shlex.split(said.splitlines()[-1].partition("Continue with: ")[2])

    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [*module, *command],
        stdout=subprocess.PIPE,
        stderr=theirs,
        text=True,
        env=os.environ | {"TERM": "xterm", "COLUMNS": "80"},
    ) as second:
        os.close(theirs)
        bar = b""
        with suppress(OSError), os.fdopen(ours, "rb", 0) as screen:
            while chunk := screen.read(4096):
                bar += chunk
        lines = second.stdout.read().splitlines()
    (folder,) = (here / "runs").iterdir()
    assert second.returncode == 0
    assert "━" in bar.decode()
    assert lines[-1] == str(folder)
    assert any(line.startswith("5 ") for line in lines)
    assert any("synthetic data" in line for line in lines)
    assert "synthetic data" in (folder / "report.html").read_text("utf-8")
