"""What the commands that stay up have in common."""

import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress


def keep_loopback_direct() -> None:
    """Flower's client would send even calls to this machine through a configured proxy."""
    listed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or "localhost"
    os.environ["no_proxy"] = f"127.0.0.1,{listed}"


@contextmanager
def service() -> Iterator[None]:
    """Logs to stderr, and ends cleanly on Ctrl-C or when systemd stops it."""
    keep_loopback_direct()
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    for package in ("fedwear_client", "fedwear_server"):
        logging.getLogger(package).setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with suppress(KeyboardInterrupt):
        yield
