"""Keeps the SuperLink and nginx running, and the SuperLink's nodes equal to the register."""

import ctypes
import logging
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NoReturn

from fedwear_common.errors import InputError, StudyError
from fedwear_common.flower.internals import Unreachable
from fedwear_common.storage import exclusive, write_atomically
from fedwear_server.deployment.folder import AUTHORITY, CERTIFICATE, KEY, SECRET, ServerFolder
from fedwear_server.deployment.proxy import NGINX_FILE, configuration

log = logging.getLogger(__name__)

_QUIET = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "FLWR_LOG_LEVEL": "ERROR",
}
_PR_SET_PDEATHSIG = 1
_QUICK_EXITS = 3


class _Child:
    """A process that is started again when it dies, and that ends with this one."""

    def __init__(self, name: str, command: list[str], folder: Path) -> None:
        self._name, self._command, self._folder, self._exits = name, command, folder, 0
        self._start()

    def _start(self) -> None:
        prctl, self._started = ctypes.CDLL(None).prctl, time.monotonic()
        self._process = subprocess.Popen(
            self._command,
            cwd=self._folder,
            env=os.environ | _QUIET | {"FLWR_HOME": str(self._folder / "flwr")},
            stdin=subprocess.DEVNULL,
            process_group=0,
            preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),
        )

    def revived(self) -> bool:
        if (status := self._process.poll()) is None:
            return False
        self.close()
        self._exits = self._exits + 1 if time.monotonic() - self._started < 30 else 0
        if self._exits >= _QUICK_EXITS:
            raise StudyError(f"{self._name} keeps stopping. Its own message is above.")
        log.warning("%s ended with status %d. Starting it again.", self._name, status)
        self._start()
        return True

    def close(self) -> None:
        """Neither keeps anything worth saving. The group includes nginx's workers."""
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()


def supervise(server: ServerFolder) -> NoReturn:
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
    with ExitStack() as stack:
        stack.enter_context(exclusive(folder, f"{folder}: this server is already up."))
        _check_free("127.0.0.1", site.superlink_port)
        _check_free(str(site.listen), site.port)
        write_atomically(folder / NGINX_FILE, configuration(site))
        proxy = [nginx, "-e", "stderr", "-p", f"{folder}/", "-c", NGINX_FILE]
        children: list[_Child] = []

        def start(name: str, command: list[str]) -> None:
            children.append(stack.enter_context(closing(_Child(name, command, folder))))

        start("The SuperLink", superlink)
        control, admitted = server.control(), None
        while True:
            if [child for child in children if child.revived()]:
                admitted = None
            if admitted != (stamp := server.stamp()):
                with suppress(Unreachable):  # It is still starting.
                    devices = server.devices()
                    control.admit_only({card.node_key for card in devices.values()})
                    if len(children) == 1:  # Any sooner, it would turn enrolled devices away.
                        start("nginx", proxy)
                    log.info("Ready at %s for %d enrolled devices.", site.address, len(devices))
                    admitted = stamp
            time.sleep(0.5)


def _check_free(host: str, port: int) -> None:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {os.strerror(error.errno or 0)}. "
            "Stop what uses it, or change it in the server's server.json."
        ) from error
