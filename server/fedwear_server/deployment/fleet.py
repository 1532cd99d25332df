"""The enrolled devices, by name, through a SuperLink that may restart."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from flwr.app import Message, RecordDict

from fedwear_common.flower.envelope import parts_of, signed_by, wrap
from fedwear_common.flower.internals import ServerAppGrid, Unreachable
from fedwear_common.protocol.greeting import VERSION
from fedwear_common.protocol.messages import Link
from fedwear_server.deployment.folder import ServerFolder
from fedwear_server.flower.link import GridLink, Post

_POLL_SECONDS = 0.1


class Fleet:
    """Carries messages to devices. After a break, the next `refresh` starts a new Flower run.

    Attributes:
        cards: The devices that are enrolled now.
        roster: The signing key of every device that has been enrolled since this began.
        withdrawn: The devices that have left of their own accord.
        sessions: For each connected device, a mark that changes when it connects again.
        heard: When each device last replied, by the monotonic clock.
    """

    def __init__(self, server: ServerFolder, deadline: float) -> None:
        self._server, self._deadline, self._stamp = server, deadline, server.stamp()
        register = server.register()
        self.cards, self.withdrawn = dict(register.devices), register.withdrawn
        self.roster = {name: bytes.fromhex(card.identity) for name, card in self.cards.items()}
        self._control, self._secret = server.control(), server.secret()
        self._grid: ServerAppGrid | None = None
        self._nodes: dict[str, int] = {}
        self.sessions: dict[str, str] = {}
        self.heard: dict[str, float] = {}

    @property
    def up(self) -> bool:
        return self._grid is not None

    @property
    def link(self) -> Link:
        """The link to the devices that are connected now."""
        return GridLink(self._post, self._nodes, {"version": VERSION})

    def refresh(self) -> None:
        """Learns who has joined or left, and who is connected."""
        if self._stamp != (stamp := self._server.stamp()):
            self._stamp, register = stamp, self._server.register()
            self.withdrawn = register.withdrawn
            for name in [n for n, card in self.cards.items() if register.devices.get(n) != card]:
                del self.cards[name]
            # A name that has been given to another device stays out, since its spend is not theirs.
            for name in register.devices.keys() - self.roster.keys():
                self.cards[name] = register.devices[name]
                self.roster[name] = bytes.fromhex(self.cards[name].identity)
        with self._surviving():
            self._grid = self._grid or self._control.start_run(self._secret)
            online = {node.public_key.decode(): node for node in self._grid.get_nodes()}
            nodes = {n: online[c.node_key] for n, c in self.cards.items() if c.node_key in online}
            self._nodes = {name: node.node_id for name, node in nodes.items()}
            self.sessions = {name: node.last_activated_at for name, node in nodes.items()}

    def ask(self, kind: str, parts: Mapping[str, Mapping[str, bytes]]) -> dict[str, RecordDict]:
        """Sends each connected device its parts, and returns the replies that come in time."""
        names = {self._nodes[name]: name for name in parts if name in self._nodes}
        contents = {node: wrap(version=VERSION, **parts[name]) for node, name in names.items()}
        return {names[r.metadata.src_node_id]: r.content for r in self._post(kind, contents)}

    def close(self) -> None:
        if self._grid:
            self._grid.close()
        self._grid, self._nodes, self.sessions = None, {}, {}

    def _post(self, kind: str, contents: Mapping[int, RecordDict]) -> Iterator[Message]:
        """Yields the replies that the devices which were asked have signed."""
        if (grid := self._grid) is None:
            return
        names = {node: name for name, node in self._nodes.items() if node in contents}
        asked_in = {node: self.sessions[name] for node, name in names.items()}

        def restarted() -> set[int]:
            """Returns the nodes in a new session, which have forgotten what they were asked."""
            now = {node.node_id: node.last_activated_at for node in grid.get_nodes()}
            return {node for node, session in asked_in.items() if now.get(node, session) != session}

        with self._surviving():
            for reply in Post(grid, _POLL_SECONDS, self._deadline, restarted)(kind, contents):
                if (name := names.get(reply.metadata.src_node_id)) not in self.cards:
                    continue
                if signed_by(reply, self.cards[name].node_key):
                    self.heard[name] = time.monotonic()
                    yield reply
                elif parts_of(reply.content) == {"refusal": b"version"}:
                    yield reply  # A device of the first release signs nothing.

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            yield
        except Unreachable:
            self.close()
