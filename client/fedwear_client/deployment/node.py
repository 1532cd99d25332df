"""A device at work: it connects to its server, and answers one message at a time."""

import logging
import time
from contextlib import closing, suppress
from functools import partial

import torch
from flwr.app import Context, RecordDict

from fedwear_client.core.backend import Load
from fedwear_client.deployment.client_app import client_app, reply_to
from fedwear_client.deployment.folder import DeviceFolder
from fedwear_common.errors import InputError, StudyError
from fedwear_common.flower.envelope import parts_of
from fedwear_common.flower.internals import Rejected, SuperNode, Unreachable
from fedwear_common.storage import exclusive, write_atomically

log = logging.getLogger(__name__)

_SESSION_FILE = "session"
_SOONEST_POLL, _LATEST_POLL, _LATEST_RETRY = 0.1, 2.0, 10.0  # Seconds.
_LONGEST_IDLE_VISIT = 60.0
# How long the server is to go without a heartbeat. Peers wait that long for a device that has died.
_PATIENCE_AMONG_PEERS, _PATIENCE_WITH_HELPER = 20.0, 60.0


def serve(folder: DeviceFolder, load: Load, *, synthetic: bool, once: bool = False) -> None:
    """Answers the server until the owner withdraws. Any other change of consent reconnects.

    With `once`, it leaves as soon as the server has nothing more for it.

    Raises:
        StudyError: With `once`, the server could not be reached.
    """
    # As in a simulation's workers, so that the bits are the same.
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    load = folder.bounded(load)
    with exclusive(folder.path, f"{folder.path}: this device is already up."):
        _Node(folder, load, synthetic, once).work()
        while not (once or folder.consent().withdrawn):
            stamp = folder.stamp()
            try:
                node = _Node(folder, load, synthetic, once)
            except InputError as error:
                log.warning("Paused. %s", error)
                while folder.stamp() == stamp and not folder.consent().withdrawn:
                    time.sleep(_LATEST_POLL)
            else:
                node.work()
    if folder.consent().withdrawn:
        folder.clear_cache()  # It may have been preparing recordings when the owner withdrew.
        log.info("The owner has withdrawn.")


class _Node:
    """A connection to the server, which lasts as long as the consent that it was made from."""

    def __init__(self, folder: DeviceFolder, load: Load, synthetic: bool, once: bool) -> None:
        self._folder, self._stamp = folder, folder.stamp()  # First, so that no change is missed.
        consent = folder.standing_consent()
        approve = f"Run: fedwear device approve {folder.path}"
        if consent.invitation is None:
            raise InputError(f"{folder.path}: it has no server yet. {approve} INVITATION")
        if consent.policy != folder.policy():
            raise InputError(f"{folder.path}: its owner has not agreed to its policy. {approve}")
        invitation, device = consent.invitation, folder.device(consent, load)
        self._app = client_app(device, folder, invitation.enrolment_key, synthetic=synthetic)
        self._address, self._once = invitation.address, once
        self._patience = _PATIENCE_WITH_HELPER if invitation.helper_key else _PATIENCE_AMONG_PEERS
        self._open = partial(SuperNode, self._address, invitation.authority, folder.keys()[0])

    @property
    def _consented(self) -> bool:
        return self._folder.stamp() == self._stamp

    def work(self) -> None:
        pause, reported, failures, refusals, began = 1.0, "", 0, 0, time.monotonic()
        while self._consented:
            try:
                with closing(self._open()) as node:
                    self._connect(node)
                    pause, reported, failures, refusals = 1.0, "", 0, 0
                    self._answer(node)
                if not node.node_id:
                    (self._folder.path / _SESSION_FILE).unlink(missing_ok=True)
                return
            except Unreachable as error:
                failures += 1
                refusals = refusals + 1 if isinstance(error, Rejected) else 0
                trouble = self._trouble(error, refusals)
                if self._once and failures > 3 and time.monotonic() - began > _LONGEST_IDLE_VISIT:
                    raise StudyError(trouble) from error
                if trouble != reported:
                    log.warning("%s Trying again.", reported := trouble)
                time.sleep(pause)
                pause = min(1.5 * pause, _LATEST_RETRY)

    def _trouble(self, error: Unreachable, refusals: int) -> str:
        # A server that has just restarted, or just enrolled this device, knows it in a moment.
        if refusals > 3:
            return (
                "The server refuses this device. It is not enrolled, or was revoked, or another "
                "copy of it is connected."
            )
        if isinstance(error, Rejected):
            return f"The server is not ready for this device, or its study has ended ({error})."
        return f"The server at {self._address} cannot be reached ({error})."

    def _connect(self, node: SuperNode) -> None:
        """Starts a session. It first ends one that was killed, which would keep this one out."""
        session = self._folder.path / _SESSION_FILE
        with suppress(OSError, ValueError):
            node.end(int(session.read_text()))
        node.connect(self._patience)
        with suppress(OSError):
            write_atomically(session, str(node.node_id))
        log.info("Connected to %s.", self._address)

    def _answer(self, node: SuperNode) -> None:
        last = time.monotonic()
        while self._consented:
            if (message := node.receive()) is None:
                idle = time.monotonic() - last
                if self._once and idle > _LONGEST_IDLE_VISIT:
                    log.info("No study has asked for anything.")
                    return
                # Within a study, the next message follows soon after the last answer.
                time.sleep(min(max(idle / 4, _SOONEST_POLL), _LATEST_POLL))
                continue
            context = Context(message.metadata.run_id, node.node_id, {}, RecordDict(), {})
            reply = reply_to(self._app, message, context)
            if self._consented:
                with suppress(Rejected):  # Its run has ended meanwhile.
                    node.send(reply, message)
            if self._once and "last" in parts_of(message.content):
                log.info("The server has nothing more for now.")
                return
            last = time.monotonic()
