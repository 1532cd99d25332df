"""The simulated nodes, as the ServerApp sees them."""

import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle
from typing import cast

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from fedwear_common.errors import StudyError
from fedwear_common.protocol.messages import Link
from fedwear_server.flower.link import GridLink, Post

_POLL_SECONDS = 0.004
_START_SECONDS = 600


class Nodes:
    def __init__(self, grid: Grid) -> None:
        self._grid = grid

    def wake(self) -> list[int]:
        """Starts a node's workers, and returns the nodes that can work side by side."""
        end = time.monotonic() + _START_SECONDS
        while not (nodes := sorted(self._grid.get_node_ids())) and time.monotonic() < end:
            time.sleep(_POLL_SECONDS)
        post = Post(self._grid, 0.05, _START_SECONDS)
        for reply in post("query", {node: RecordDict() for node in nodes[:1]}):
            capacity = cast(int, _checked(reply).content["capacity"]["nodes"])
            # Flower registers every node before it lets one answer.
            return sorted(self._grid.get_node_ids())[:capacity]
        raise StudyError("No simulated node started. Look for Ray's error above.")

    def link(self, nodes: Sequence[int], subjects: Sequence[str], population: bytes) -> Link:
        hosts = dict(zip(subjects, cycle(nodes)))
        return GridLink(self._post, hosts, {"population": population})

    def _post(self, kind: str, contents: Mapping[int, RecordDict]) -> Iterator[Message]:
        return map(_checked, Post(self._grid, _POLL_SECONDS)(kind, contents))


def _checked(reply: Message) -> Message:
    """Raises StudyError if a node failed, since that is a fault of this machine and no dropout."""
    if reply.has_error():
        raise StudyError(
            f"A simulated node failed. Continue with resume=true. {reply.error.reason}"
        )
    if "failure" in reply.content:
        raise StudyError(reply.content["failure"]["text"])
    return reply
