"""The `flwr run` command that asked for this run.

Flower leaves its local SuperLink running, and every later run inherits the folder and the
environment of the first. What the user meant is known only to the command that they typed.
"""

import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import psutil

from fedwear_common.errors import InputError
from fedwear_common.flower.internals import local_superlink_port, submission_times

# Ray and the workers have read these by the time that the ServerApp could change them.
_FIXED = ("HOME", "FEDWEAR_CACHE", "XDG_CACHE_HOME", "RAY_ADDRESS", "RAY_AUTH_MODE")
OWN_RAY = "local"


@dataclass(frozen=True)
class Caller:
    folder: Path
    python: Path
    environment: dict[str, str]

    @classmethod
    def of(cls, run_id: int) -> Self | None:
        """Finds the command that streams this run's log, if that is beyond doubt.

        Each such command has submitted a run since it started. If this is the only one, it is
        that command's.
        """
        port = local_superlink_port()
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if _streams_from(process, port):
                    began = process.create_time()
                    since = [run for run, at in submission_times(port).items() if at > began]
                    if since == [run_id]:
                        folder, whole = Path(process.cwd()), process.environ()
                        wanted = {name: whole.get(name, "") for name in (*_FIXED, "FEDWEAR_DATA")}
                        return cls(folder, folder / process.cmdline()[0], wanted)
        return None

    def adopt(self) -> None:
        """Takes on the caller's folder and data, or refuses a SuperLink that differs otherwise."""
        unset = {"RAY_ADDRESS": OWN_RAY}
        stale = [
            name
            for name in _FIXED
            if (self.environment[name] or unset.get(name)) != (os.getenv(name) or unset.get(name))
        ]
        if self.python.parent.resolve() != Path(sys.executable).parent.resolve():
            stale.append("Python environment")
        if stale:
            links = [p.pid for p in psutil.Process().parents() if "flower-superlink" in _words(p)]
            raise InputError(
                f"Flower's local SuperLink was started earlier, with another {stale[0]}. "
                f"Stop it{f' (kill {links[0]})' if links else ''}, and run again."
            )
        os.chdir(self.folder)
        os.environ["FEDWEAR_DATA"] = self.environment["FEDWEAR_DATA"]


def _words(process: psutil.Process) -> list[str]:
    return [Path(word).name for word in process.cmdline()[:3]]


def _streams_from(process: psutil.Process, port: int) -> bool:
    return (
        process.uids().real == os.getuid()
        and _words(process)[1:] == ["flwr", "run"]
        and any(link.raddr and link.raddr.port == port for link in process.net_connections("tcp"))
    )
