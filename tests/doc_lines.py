"""The commands and examples of docs/, taken from the pages' own text, and a shell to run them."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from docs import manual
from docs.manual import ROOT


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def blocks(name):
    return [text for _, text in manual.blocks(f"docs/{name}.md")]


def block(name, start):
    return next(text for text in blocks(name) if text.startswith(start))


def line(name, start):
    """The first command that starts so, in a block or else in the text, without its comment."""
    fenced = "".join(blocks(name)).replace("\\\n", "").splitlines()
    inline = manual.spans(f"docs/{name}.md")
    return next(text.split("  #")[0].strip() for text in fenced + inline if text.startswith(start))


def _bash(script, folder, variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "PYTHONUNBUFFERED": "1"} | variables
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return {"args": ["bash", "-ec", script], "cwd": folder, "env": environment, **pipes}


def shell(script, folder, **variables):
    done = subprocess.run(**_bash(script, folder, variables), timeout=600)
    assert done.returncode == 0, done.stdout
    return done.stdout


@contextmanager
def running(command, folder, **variables):
    with subprocess.Popen(**_bash(f"exec {command}", folder, variables), process_group=0) as job:
        try:
            yield job
        finally:
            os.killpg(job.pid, signal.SIGTERM)
