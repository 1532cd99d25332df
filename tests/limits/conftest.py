import json
import subprocess
import sys
from pathlib import Path

import pytest

MOST_ADDED_MIB = 500  # Beyond what the imports hold.


@pytest.fixture(scope="session")
def capped():
    """Runs a command in a folder, and holds it to the caps on memory and CPU time."""
    if sys.platform != "linux":
        pytest.skip("the caps are Linux's")
    script = [sys.executable, Path(__file__).with_name("capped.py")]
    with subprocess.Popen(
        script, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as runner:

        def run(folder, command):
            print(json.dumps([str(folder), *command.split()]), file=runner.stdin, flush=True)
            outcome = json.loads(runner.stdout.readline())
            assert outcome["added_mib"] < MOST_ADDED_MIB
            return outcome

        yield run


@pytest.fixture
def refusal(capped, tmp_path):
    """The one short message of a command that exits with 2 and changes no file."""

    def files():
        return {
            path: path.read_bytes() if (size := path.stat().st_size) < 1 << 20 else size
            for path in tmp_path.rglob("*")
            if path.is_file()
        }

    def run(command):
        before, outcome = files(), capped(tmp_path, command)
        assert outcome["code"] == 2, outcome["error"]
        (message,) = outcome["error"].splitlines()
        assert len(message) < 1000 and message.isprintable()
        assert files() == before
        return message

    return run
