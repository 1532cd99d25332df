"""Carries the server's requests over Flower's Grid."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf

from flwr.app import DEFAULT_TTL, Message, RecordDict
from flwr.serverapp import Grid

from fedwear_common.flower.envelope import unwrap, wrap
from fedwear_common.protocol.messages import Request, Response


@dataclass(frozen=True)
class Post:
    """Sends messages and yields the replies as they come, until the deadline.

    The Grid's own `send_and_receive` polls too seldom for rounds that take under a second.
    `gone` returns the nodes that will not answer, and is called about once a second.
    """

    grid: Grid
    poll_seconds: float
    deadline_seconds: float = inf
    gone: Callable[[], Collection[int]] = tuple

    def __call__(self, kind: str, contents: Mapping[int, RecordDict]) -> Iterator[Message]:
        end, ttl = time.monotonic() + self.deadline_seconds, min(self.deadline_seconds, DEFAULT_TTL)
        messages = [Message(content, node, kind, ttl=ttl) for node, content in contents.items()]
        ids = self.grid.push_messages(messages) if messages else ()
        # An empty id is Flower's mark for a message that it did not accept.
        waiting = {key: node for key, node in zip(ids, contents, strict=False) if key}
        checked = time.monotonic()
        while waiting and time.monotonic() < end:
            time.sleep(self.poll_seconds)
            gone: Collection[int] = ()
            if time.monotonic() - checked > 1:
                gone, checked = self.gone(), time.monotonic()
            for reply in self.grid.pull_messages(set(waiting)):
                waiting.pop(reply.metadata.reply_to_message_id, None)
                yield reply
            waiting = {key: node for key, node in waiting.items() if node not in gone}


@dataclass(frozen=True)
class GridLink:
    """A `Link`. A node speaks only for the subjects that it hosts; any other reply is dropped.

    `enclosed` goes with every request.
    """

    post: Callable[[str, Mapping[int, RecordDict]], Iterator[Message]]
    nodes: Mapping[str, int]
    enclosed: Mapping[str, bytes] = field(default_factory=dict)

    def __call__(self, request: Request) -> Iterator[Response]:
        hosted: defaultdict[int, list[str]] = defaultdict(list)
        for subject in request.notes:
            if subject in self.nodes:
                hosted[self.nodes[subject]].append(subject)
        contents = {
            node: wrap(request=request.only(subjects).pack(), **self.enclosed)
            for node, subjects in hosted.items()
        }
        for reply in self.post("train", contents):
            if response := _response(reply, hosted[reply.metadata.src_node_id]):
                yield response


def _response(reply: Message, subjects: list[str]) -> Response | None:
    with suppress(ValueError):
        response = Response.unpack(unwrap(reply.content, "response"))
        if response.notes.keys() | response.refusals <= set(subjects):
            return response
    return None
