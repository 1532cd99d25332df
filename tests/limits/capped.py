"""Runs `fedwear` commands, each in a process of its own with capped memory and CPU time.

It reads a JSON list `[folder, *arguments]` from each line and prints an outcome for it. The
libraries are imported once and each command is forked, so an outcome costs only its own work.
"""

import importlib
import json
import os
import resource
import signal
import sys
from tempfile import TemporaryFile

import psutil

from fedwear.cli import main

CPU_SECONDS, STUCK_SECONDS = 20, 300
# Allocators reserve much that they never touch, so this is a backstop, and the test is of the peak.
RESERVABLE = 4 << 30
PRELOADED = (
    *("fedwear.simulating", "fedwear.analysis.prediction", "fedwear.export.bundling"),
    "dp_accounting",
    *("fedwear.budget.account", "fedwear_server.deployment.folder", "pandas"),
)


def run(folder, arguments, out, error):
    os.chdir(folder)
    os.dup2(out.fileno(), 1)
    os.dup2(error.fileno(), 2)
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS,) * 2)
    resource.setrlimit(
        resource.RLIMIT_DATA, (psutil.Process().memory_info().data + RESERVABLE,) * 2
    )
    signal.alarm(STUCK_SECONDS)
    sys.argv, code = ["fedwear", *arguments], 1
    try:
        main()
    except SystemExit as stop:
        code = stop.code if isinstance(stop.code, int) else 1
    except BaseException:
        sys.excepthook(*sys.exc_info())
    sys.stdout.flush()
    os._exit(code)


def outcome(folder, *arguments):
    with TemporaryFile("w+") as out, TemporaryFile("w+") as error:
        if not (child := os.fork()):
            run(folder, arguments, out, error)
        _, status, usage = os.wait4(child, 0)
        out.seek(0)
        error.seek(0)
        inherited = (held := psutil.Process().memory_info()).rss - held.shared
        return {
            "code": os.waitstatus_to_exitcode(status),
            "out": out.read(),
            "error": error.read(),
            "added_mib": (usage.ru_maxrss * 1024 - inherited) >> 20,
        }


if __name__ == "__main__":
    for module in PRELOADED:
        importlib.import_module(module)
    for line in sys.stdin:
        print(json.dumps(outcome(*json.loads(line))), flush=True)
