"""`fedwear server up`: it keeps the SuperLink, nginx and the server's study running."""

import ctypes
import logging
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, closing, suppress
from math import inf
from pathlib import Path
from threading import Thread
from typing import NoReturn

from fedwear_common.errors import InputError, StudyError
from fedwear_common.flower.internals import Control, Unreachable
from fedwear_common.storage import exclusive, is_locked, write_atomically
from fedwear_server.deployment.folder import (
    AUTHORITY,
    CERTIFICATE,
    KEY,
    PAGE_FILE,
    SECRET,
    SITE,
    ServerFolder,
)
from fedwear_server.deployment.proxy import NGINX_FILE, configuration
from fedwear_server.deployment.services import page_path, routes
from fedwear_server.deployment.status import current_status, study_lock
from fedwear_server.web import http_server, listener

log = logging.getLogger(__name__)

_QUIET = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "FLWR_LOG_LEVEL": "ERROR",
}
_PR_SET_PDEATHSIG = 1
_QUICK_EXITS = 3
_PAUSE, _STUDY_PAUSE, _LONGEST_PAUSE, _RENEWAL_PAUSE = 0.5, 2.0, 600.0, 3600.0  # Seconds.


def _spawn(command: list[str], folder: Path) -> subprocess.Popen[bytes]:
    """Starts a process that ends when this one does."""
    prctl = ctypes.CDLL(None).prctl
    return subprocess.Popen(
        command,
        cwd=folder,
        env=os.environ | _QUIET | {"FLWR_HOME": str(folder / "flwr")},
        stdin=subprocess.DEVNULL,
        process_group=0,
        preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),
    )


def _kill(process: subprocess.Popen[bytes]) -> None:
    """Ends a process with its group, which includes nginx's workers. None has anything to save."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


class _Child:
    """A process that is started again when it dies."""

    def __init__(self, name: str, command: list[str], folder: Path) -> None:
        self._name, self._command, self._folder, self._exits = name, command, folder, 0
        self._process, self._started = _spawn(command, folder), time.monotonic()

    def revive(self) -> bool:
        """Starts the process again if it has ended, and returns whether it had."""
        if (status := self._process.poll()) is None:
            return False
        self._exits = self._exits + 1 if time.monotonic() - self._started < 30 else 0
        if self._exits >= _QUICK_EXITS:
            raise StudyError(f"{self._name} keeps stopping. Its own message is above.")
        log.warning("%s ended with status %d. Starting it again.", self._name, status)
        self.restart()
        return True

    def restart(self) -> None:
        self.close()
        self._process, self._started = _spawn(self._command, self._folder), time.monotonic()

    def close(self) -> None:
        _kill(self._process)


class _StudyKeeper:
    """Goes on with a study whose process has died, and with a finished one for those it missed."""

    def __init__(self, server: ServerFolder, control: Control) -> None:
        self._server, self._control = server, control
        self._process: subprocess.Popen[bytes] | None = None
        self._served: set[tuple[str, str]] = set()
        self._started, self._due, self._pause = -inf, -inf, _STUDY_PAUSE

    def tick(self) -> None:
        now = time.monotonic()
        if self._process:
            if (status := self._process.poll()) is None:
                return
            # A study that fails as soon as it starts is tried less and less often.
            failing = status != 0 and now - self._started < 60
            self._pause = min(2 * self._pause, _LONGEST_PAUSE) if failing else _STUDY_PAUSE
            self._process, self._due = None, now + self._pause
        if now < self._due:
            return
        self._due = now + _STUDY_PAUSE
        if not is_locked(study_lock(self._server)) and self._has_work():
            folder = self._server.path.resolve()
            command = [sys.executable, "-P", "-m", "fedwear_server.deployment.resume", str(folder)]
            self._process, self._started = _spawn(command, folder), now

    def close(self) -> None:
        if self._process:
            _kill(self._process)

    def _has_work(self) -> bool:
        status = current_status(self._server)
        if status is None or status.state == "stopped":
            return False
        if status.busy:
            return True
        if not (wanted := {*status.undelivered, *status.unscored}):
            return False
        cards, online = self._server.devices(), self._control.sessions()
        keys = (cards[name].node_key for name in wanted & cards.keys())
        sessions = {(key, online[key]) for key in keys if key in online}
        new, self._served = sessions - self._served, sessions
        return bool(new)


def supervise(server: ServerFolder) -> NoReturn:
    """Runs the server until it is interrupted."""
    site, folder = server.site(), server.path.resolve()
    server.check_credentials()
    nginx = shutil.which("nginx", path=f"{os.environ.get('PATH', '')}{os.pathsep}/usr/sbin")
    if nginx is None:
        raise InputError("nginx is not installed. On Debian or Ubuntu: sudo apt install nginx")
    # It keeps its state in memory, and with this isolation it starts no app by itself.
    superlink = [
        *(str(Path(sys.executable).with_name("flower-superlink")), "--isolation", "process"),
        *("--host", "127.0.0.1", "--port", str(site.superlink_port), "--enable-supernode-auth"),
        *("--ssl-ca-certfile", AUTHORITY, "--ssl-certfile", CERTIFICATE, "--ssl-keyfile", KEY),
        *("--superexec-auth-secret-file", SECRET),
    ]
    proxy = [nginx, "-e", "stderr", "-p", f"{folder}/", "-c", NGINX_FILE]
    with ExitStack() as stack:
        stack.enter_context(exclusive(folder, f"{folder}: this server is already up."))
        with (
            listener("127.0.0.1", site.superlink_port, SITE),
            listener(str(site.listen), site.port, SITE),
        ):
            own = stack.enter_context(listener("127.0.0.1", site.status_port or 0, SITE))
        Thread(target=http_server(routes(server)).run, args=([own],), daemon=True).start()
        port = own.getsockname()[1]
        write_atomically(folder / NGINX_FILE, configuration(site, port))
        write_atomically(folder / PAGE_FILE, f"http://127.0.0.1:{port}{page_path(server)}")
        children: list[_Child] = []

        def start(name: str, command: list[str]) -> None:
            children.append(stack.enter_context(closing(_Child(name, command, folder))))

        certificates, renewed = server.renew_certificate(), time.monotonic()
        start("The SuperLink", superlink)
        control, admitted, announced = server.control(), None, None
        keeper = stack.enter_context(closing(_StudyKeeper(server, control)))
        while True:
            if [child for child in children if child.revive()]:
                admitted = None
            if time.monotonic() - renewed > _RENEWAL_PAUSE:
                before = certificates
                certificates, renewed = server.renew_certificate(), time.monotonic()
                for child in children if certificates != before else ():
                    child.restart()
                    admitted = None
            with suppress(Unreachable):  # The SuperLink is still starting.
                if admitted != (stamp := server.stamp()):
                    devices = server.devices()
                    control.admit_only({card.node_key for card in devices.values()})
                    if len(children) == 1:  # Any sooner, it would turn enrolled devices away.
                        start("nginx", proxy)
                    if admitted is None or announced != len(devices):
                        log.info("Ready at %s for %d enrolled devices.", site.address, len(devices))
                    admitted, announced = stamp, len(devices)
                try:
                    keeper.tick()
                except InputError as error:
                    log.warning("The last study cannot be continued. %s", error)
            time.sleep(_PAUSE)
