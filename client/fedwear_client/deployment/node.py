"""A device at work: it stays connected, and answers one message at a time."""

import logging
import time
from contextlib import closing, suppress
from functools import partial
from math import inf

import torch
from flwr.app import Context, RecordDict

from fedwear_client.core.backend import Load
from fedwear_client.deployment.client_app import client_app, reply_to
from fedwear_client.deployment.folder import DeviceFolder
from fedwear_common.errors import InputError
from fedwear_common.flower.internals import Rejected, SuperNode, Unreachable
from fedwear_common.storage import exclusive, write_atomically

log = logging.getLogger(__name__)

_SESSION_FILE = "session"
_SOONEST_POLL, _LATEST_POLL, _LATEST_RETRY = 0.1, 2.0, 10.0  # Seconds.


def serve(folder: DeviceFolder, load: Load, *, synthetic: bool) -> None:
    """Until the owner withdraws. Any other change of consent starts a new session."""
    # As in a simulation's workers, so that the bits are the same.
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    load = folder.bounded(load)
    with exclusive(folder.path, f"{folder.path}: this device is already up."):
        _Node(folder, load, synthetic).work()
        while not folder.consent().withdrawn:
            stamp = folder.stamp()
            try:
                node = _Node(folder, load, synthetic)
            except InputError as error:
                log.warning("Paused. %s", error)
                while folder.stamp() == stamp and not folder.consent().withdrawn:
                    time.sleep(_LATEST_POLL)
            else:
                node.work()
    folder.clear_cache()  # It may have been preparing recordings when the owner withdrew.
    log.info("The owner has withdrawn.")


class _Node:
    """Lasts as long as the consent that it was made from."""

    def __init__(self, folder: DeviceFolder, load: Load, synthetic: bool) -> None:
        self._folder, self._stamp = folder, folder.stamp()  # First, so that no change is missed.
        consent = folder.standing_consent()
        approve = f"Run: fedwear device approve {folder.path}"
        if consent.invitation is None:
            raise InputError(f"{folder.path}: it has no server yet. {approve} INVITATION")
        if consent.policy != folder.policy():
            raise InputError(f"{folder.path}: its owner has not agreed to its policy. {approve}")
        self._app = client_app(folder.device(consent, load), folder, synthetic=synthetic)
        self._address, authority = consent.invitation.address, consent.invitation.authority
        self._open = partial(SuperNode, self._address, authority, folder.keys()[0])

    @property
    def _consented(self) -> bool:
        return self._folder.stamp() == self._stamp

    def work(self) -> None:
        pause, reported = 1.0, ""
        while self._consented:
            try:
                with closing(self._open()) as node:
                    self._connect(node)
                    pause, reported = 1.0, ""
                    self._answer(node)
            except Unreachable as error:
                trouble = f"The server at {self._address} cannot be reached ({error})."
                if isinstance(error, Rejected):
                    trouble = (
                        f"The server refuses this device ({error}). It is not enrolled or was "
                        "revoked, its clock is wrong, or the server has just restarted."
                    )
                if trouble != reported:
                    log.warning("%s Trying again.", reported := trouble)
                time.sleep(pause)
                pause = min(1.5 * pause, _LATEST_RETRY)

    def _connect(self, node: SuperNode) -> None:
        """A session that was killed would keep this one out, so its id is kept to end it by."""
        session = self._folder.path / _SESSION_FILE
        with suppress(OSError, ValueError):
            if node.end(int(session.read_text())):
                time.sleep(1)  # The server sees the gap, and stops waiting for the old answer.
        node.connect()
        with suppress(OSError):
            write_atomically(session, str(node.node_id))
        log.info("Connected to %s.", self._address)

    def _answer(self, node: SuperNode) -> None:
        last = -inf
        while self._consented:
            if (message := node.receive()) is None:
                # Within a study, the next message follows soon after the last answer.
                idle = time.monotonic() - last
                time.sleep(min(max(idle / 4, _SOONEST_POLL), _LATEST_POLL))
                continue
            context = Context(message.metadata.run_id, node.node_id, {}, RecordDict(), {})
            reply = reply_to(self._app, message, context)
            if self._consented:
                with suppress(Rejected):  # Its run has ended meanwhile.
                    node.send(reply)
            last = time.monotonic()
