"""The enrolled devices, by name, through a SuperLink that may restart."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from flwr.app import Message, RecordDict

from fedwear_common.flower.envelope import wrap
from fedwear_common.flower.internals import ServerAppGrid, Unreachable
from fedwear_common.protocol.greeting import VERSION
from fedwear_common.protocol.messages import Link
from fedwear_server.deployment.folder import ServerFolder
from fedwear_server.flower.link import GridLink, Post

_POLL_SECONDS = 0.1


class Fleet:
    """After a break, the next `refresh` starts a new Flower run. Devices keep their keys."""

    def __init__(self, server: ServerFolder, deadline: float) -> None:
        self._server, self._deadline, self._stamp = server, deadline, 0
        self.cards = server.devices()
        """Those enrolled at the start, less those revoked since."""
        self._control, self._secret = server.control(), server.secret()
        self._grid: ServerAppGrid | None = None
        self._nodes: dict[str, int] = {}
        self.sessions: dict[str, str] = {}
        """For each connected device, a mark that changes when it connects again."""

    @property
    def up(self) -> bool:
        return self._grid is not None

    @property
    def link(self) -> Link:
        return GridLink(self._post, self._nodes, {"version": VERSION})

    def refresh(self) -> None:
        if self._stamp != (stamp := self._server.stamp()):
            self._stamp, enrolled = stamp, self._server.devices()
            for name in [name for name, card in self.cards.items() if enrolled.get(name) != card]:
                del self.cards[name]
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
        replies = ((reply.metadata.src_node_id, reply) for reply in self._post(kind, contents))
        return {names[node]: reply.content for node, reply in replies if node in names}

    def close(self) -> None:
        if self._grid:
            self._grid.close()
        self._grid, self._nodes, self.sessions = None, {}, {}

    def _post(self, kind: str, contents: Mapping[int, RecordDict]) -> Iterator[Message]:
        with self._surviving():
            if self._grid:
                yield from Post(self._grid, _POLL_SECONDS, self._deadline)(kind, contents)

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            yield
        except Unreachable:
            self.close()
