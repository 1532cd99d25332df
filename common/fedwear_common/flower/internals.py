"""Every use of Flower beyond its public API. tests/deployment/test_internals.py pins each.

Flower's stock executors start a process for each message, from code that the server sends, and
poll every few seconds. `SuperNode` and `ServerAppGrid` speak the same APIs to the same SuperLink
from one warm process, and load no code at all.
"""

import hashlib
import time
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from threading import Event, Thread
from types import SimpleNamespace
from typing import Any

import httpx
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
from flwr.app import Message, RecordDict
from flwr.app.message import make_message, remove_content_from_message
from flwr.common.constant import (
    HEARTBEAT_MIN_INTERVAL,
    SUPERLINK_NODE_ID,
    TIMESTAMP_HEADER,
    SubStatus,
)
from flwr.common.serde import message_from_proto, message_to_proto, run_from_proto
from flwr.proto import control_pb2, fleet_pb2, heartbeat_pb2, message_pb2, runtime_pb2
from flwr.proto.fab_pb2 import Fab
from flwr.proto.node_pb2 import Node, NodeInfo
from flwr.supercore.constant import (
    FLEET_HTTP_PUBLIC_KEY_HEADER,
    FLEET_HTTP_SIGNATURE_HEADER,
    TaskType,
)
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.inflatable import inflatable_object as objects
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.interceptors import SuperExecAuthHttpInterceptor
from flwr.supercore.protobuf.client import ProtobufCall, ProtobufRequestContext
from flwr.supercore.retry import RetryInvoker, constant
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.grid import HttpGrid
from flwr.supernode.fleet_http_client import FleetHttpClient

from fedwear_common.flower.envelope import sign_reply
from fedwear_common.https import trusting
from fedwear_common.protocol.identities import public_pem, sign

FLEET_PATH = "/v1/fleet/"
FLEET_CALLS = (
    "activate-node", "deactivate-node", "send-node-heartbeat", "pull-messages", "pull-object",
    "confirm-message-received", "push-messages", "push-object",
)  # fmt: skip
"""All that `SuperNode` calls. Fetching an app is not among them."""

LARGEST_MESSAGE = 32 * 2**20
"""Bytes, in either direction."""

_MOST_OBJECTS = 8
_APP = b"""
[project]
name = "fedwear-study"
version = "1.0.0"
[tool.flwr.app]
publisher = "fedwear"
[tool.flwr.app.config]
[tool.flwr.app.components]
serverapp = "installed:nothing"
clientapp = "installed:nothing"
"""


class Unreachable(Exception):
    """The SuperLink cannot be reached, or no longer knows this session."""


class Rejected(Unreachable):
    """The SuperLink was reached, and said no."""


def _require_small(response: httpx.Response) -> None:
    """Refuses a large answer before its body is read. httpx reads only the stated length."""
    headers = response.headers
    encoded = "content-encoding" in headers or "transfer-encoding" in headers
    if encoded or int(headers.get("content-length", LARGEST_MESSAGE + 1)) > LARGEST_MESSAGE:
        response.raise_for_status()
        raise httpx.HTTPError(f"its answer is over {LARGEST_MESSAGE >> 20} MB, or of unknown size")


@contextmanager
def _calling() -> Iterator[None]:
    try:
        yield
    except httpx.HTTPStatusError as error:
        status = error.response.status_code
        kind = Unreachable if status == 429 or status > 500 else Rejected
        raise kind(f"HTTP {status}") from error
    except httpx.HTTPError as error:
        raise Unreachable(str(error) or type(error).__name__) from error


def _retries() -> RetryInvoker:
    """Retries once, for a connection that was closed while idle. Flower's own never gives up."""
    return RetryInvoker(lambda: constant(0.3), httpx.TransportError, max_tries=2, max_time=None)


def _keep_alive(beat: Callable[[], object], stopped: Event) -> None:
    def beating() -> None:
        while not stopped.wait(HEARTBEAT_MIN_INTERVAL / 2):
            with suppress(httpx.HTTPError):
                beat()

    Thread(target=beating, daemon=True).start()


def local_superlink_port() -> int:
    """Returns the port of the SuperLink that `flwr run` starts by itself."""
    from flwr.cli.constant import LOCAL_SUPERLINK_HTTP_API_PORT

    return int(LOCAL_SUPERLINK_HTTP_API_PORT)


def submission_times(port: int) -> dict[int, float]:
    """Returns when each recent run reached the SuperLink on this loopback port."""
    with closing(ControlHttpClient(f"http://127.0.0.1:{port}")) as control:
        runs = control.ListRuns(control_pb2.ListRunsRequest(limit=100)).run_dict
    return {key: datetime.fromisoformat(run.pending_at).timestamp() for key, run in runs.items()}


def hasten_simulation() -> None:
    """The simulation runtime looks for new messages every 0.1 s, and a round has two exchanges.

    This takes effect if it is called before Ray has started.
    """
    from flwr.server.superlink.fleet.vce import vce_api

    stock = vce_api.add_messages_to_queue

    def hastened(state: Any, queue: Any, nodes_mapping: dict[int, int], f_stop: Event) -> None:
        # Each look costs a query for every node.
        pause = 0.002 * len(nodes_mapping)
        stop: Any = SimpleNamespace(
            is_set=f_stop.is_set, wait=lambda seconds: f_stop.wait(min(seconds, pause))
        )
        stock(state, queue, nodes_mapping, stop)

    vce_api.add_messages_to_queue = hastened


@dataclass
class _Arrival:
    """A message is announced before its sender has uploaded it, and may never be whole."""

    header: message_pb2.Message
    tree: message_pb2.ObjectTree
    node_id: int
    contents: dict[str, bytes] = field(default_factory=dict)

    def fetch(self, client: FleetHttpClient | RuntimeHttpClient) -> Message | None:
        """Returns the message once it is whole, and an empty one if it is lost or unusable."""
        # The SuperLink has checked the header. The metadata inside is whatever the sender wrote.
        metadata = message_from_proto(self.header).metadata
        empty = make_message(metadata, RecordDict())
        node, run_id = Node(node_id=self.node_id), metadata.run_id
        names = [tree.object_id for tree in objects.iterate_object_tree(self.tree)]
        for name in (name for name in names[:_MOST_OBJECTS] if name not in self.contents):
            request = message_pb2.PullObjectRequest(node=node, run_id=run_id, object_id=name)
            pulled = client.PullObject(request)
            if not pulled.object_available:
                return None if pulled.object_found else empty
            self.contents[name] = pulled.object_content
            if sum(map(len, self.contents.values())) > LARGEST_MESSAGE:
                return empty
        client.ConfirmMessageReceived(
            message_pb2.ConfirmMessageReceivedRequest(
                node=node, run_id=run_id, message_object_id=metadata.message_id
            )
        )
        try:
            whole = inflate_object_from_contents(self.tree.object_id, self.contents)
            assert isinstance(whole, Message)
            return make_message(metadata, whole.content)
        except Exception:  # Flower's parsers raise all sorts on bytes that a peer made up.
            return empty


class _NodeAuthentication:
    """Signs each call's time as Flower does, but by the server's clock, which may differ."""

    def __init__(self, key: EllipticCurvePrivateKey) -> None:
        self.key, self.public_key = key, public_pem(key.public_key()).encode()
        self._offset = 0.0

    def intercept(self, context: ProtobufRequestContext, call_next: ProtobufCall) -> httpx.Response:
        for _ in range(2):
            before = self._offset
            stamp = datetime.fromtimestamp(time.time() + before, UTC).isoformat()
            context.request.headers.update(
                {
                    FLEET_HTTP_PUBLIC_KEY_HEADER: b64encode(self.public_key).decode(),
                    TIMESTAMP_HEADER: stamp,
                    FLEET_HTTP_SIGNATURE_HEADER: b64encode(sign(self.key, stamp.encode())).decode(),
                }
            )
            response = call_next(context)
            with suppress(ValueError):
                date = parsedate_to_datetime(response.headers.get("date", ""))
                self._offset = date.timestamp() - time.time()
            if response.status_code != 401 or abs(self._offset - before) < 2:
                break
        return response


class SuperNode:
    """A device's session with the fleet API."""

    def __init__(self, address: str, authority: str | None, key: EllipticCurvePrivateKey) -> None:
        self._signer, self._stopped = _NodeAuthentication(key), Event()
        self._client = FleetHttpClient(
            f"https://{address}",
            interceptors=[self._signer],
            verify=trusting(authority),
            retry_invoker=_retries(),
        )
        self._client._client.follow_redirects = False
        self._client._client.headers["accept-encoding"] = "identity"
        self._client._client.event_hooks = {"response": [_require_small]}
        self._arrival: _Arrival | None = None
        self.node_id = 0

    def end(self, node_id: int) -> bool:
        """Ends a session of this device, which would otherwise keep a new one out for a while."""
        with suppress(httpx.HTTPError):
            self._client.DeactivateNode(fleet_pb2.DeactivateNodeRequest(node_id=node_id))
            return True
        return False

    @_calling()
    def connect(self, patience: float = 2 * HEARTBEAT_MIN_INTERVAL) -> None:
        """Starts a session, which the server ends after `patience` seconds without a heartbeat."""
        key, seconds = self._signer.public_key, patience / 2
        request = fleet_pb2.ActivateNodeRequest(public_key=key, heartbeat_interval=seconds)
        self.node_id = self._client.ActivateNode(request).node_id
        beat = heartbeat_pb2.SendNodeHeartbeatRequest(
            node=Node(node_id=self.node_id), heartbeat_interval=seconds
        )
        _keep_alive(lambda: self._client.SendNodeHeartbeat(beat), self._stopped)

    def close(self) -> None:
        """Ends the session. `node_id` is 0 afterwards, unless the server could not be told."""
        self._stopped.set()
        self._client._client.timeout = httpx.Timeout(2)
        if self.node_id and self.end(self.node_id):
            self.node_id = 0
        self._client.close()

    @_calling()
    def receive(self) -> Message | None:
        if self._arrival is None:
            request = fleet_pb2.PullMessagesRequest(node=Node(node_id=self.node_id))
            pulled = self._client.PullMessages(request)
            for header, tree in zip(
                pulled.messages_list, pulled.message_object_trees, strict=False
            ):
                self._arrival = _Arrival(header, tree, self.node_id)
        message = self._arrival.fetch(self._client) if self._arrival else None
        if message:
            self._arrival = None
        return message

    @_calling()
    def send(self, reply: Message, question: Message) -> None:
        """Signs and sends a reply, which lasts as long as its question by the server's clock."""
        node, metadata = Node(node_id=self.node_id), reply.metadata
        metadata.created_at, metadata.ttl = question.metadata.created_at, question.metadata.ttl
        sign_reply(reply, self._signer.key)
        with objects.no_object_id_recompute():
            headers, trees, parts = _announce([reply])
            session = self._client.PushMessages(
                fleet_pb2.PushMessagesRequest(
                    node=node, messages_list=headers, message_object_trees=trees
                )
            )
            _upload(self._client, node, metadata.run_id, session, parts)


def _announce(
    messages: Iterable[Message],
) -> tuple[
    list[message_pb2.Message], list[message_pb2.ObjectTree], dict[str, objects.InflatableObject]
]:
    """Returns the messages' headers and object trees, and all their objects by id."""
    headers, trees = [], []
    parts: dict[str, objects.InflatableObject] = {}
    for message in messages:
        message.metadata.__dict__["_message_id"] = message.object_id
        headers.append(message_to_proto(remove_content_from_message(message)))
        trees.append(objects.get_object_tree(message))
        parts |= objects.get_all_nested_objects(message)
    return headers, trees, parts


def _upload(
    client: FleetHttpClient | RuntimeHttpClient,
    node: Node,
    run_id: int,
    session: fleet_pb2.PushMessagesResponse | runtime_pb2.PushAppMessagesResponse,
    parts: dict[str, objects.InflatableObject],
) -> None:
    """Uploads what the SuperLink lacks. An object that it no longer wants is no failure.

    A receiver that confirms a message early deletes it. Flower's own upload would then give up
    on every other receiver's message too.
    """
    for name in (name for name in session.objects_to_push if name in parts):
        request = message_pb2.PushObjectRequest(
            node=node,
            run_id=run_id,
            session_id=session.session_id,
            object_id=name,
            object_content=parts[name].deflate(),
        )
        client.PushObject(request)


class ServerAppGrid(HttpGrid):
    """The Grid of a run whose ServerApp is this process. No call waits for a device."""

    def __init__(self, port: int, authority: str, token: str) -> None:
        super().__init__(f"127.0.0.1:{port}", root_certificates=authority.encode(), token=token)
        self._retry_invoker, self._stopped = _retries(), Event()
        self._arrivals: dict[str, _Arrival] = {}
        client = self._runtime_client
        task = client.PullTaskInput(runtime_pb2.PullTaskInputRequest())
        TaskIdentity.task_id, TaskIdentity.run_id = task.task_id, task.run.run_id
        TaskIdentity.node_id = SUPERLINK_NODE_ID
        self.set_run(run_from_proto(task.run))
        beat = runtime_pb2.SendTaskHeartbeatRequest()
        _keep_alive(lambda: client.SendTaskHeartbeat(beat), self._stopped)

    @_calling()
    def get_nodes(self) -> Iterable[NodeInfo]:
        return super().get_nodes()

    @_calling()
    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        self._arrivals.clear()  # Whatever is still on its way has missed its deadline.
        with objects.no_object_id_recompute():
            headers, trees, parts = _announce(messages)
            session = self._runtime_client.PushMessages(
                runtime_pb2.PushAppMessagesRequest(
                    messages_list=headers, message_object_trees=trees
                )
            )
            _upload(self._runtime_client, self.node, self.run.run_id, session, parts)
        return list(session.message_ids)

    @_calling()
    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        client, asked = self._runtime_client, set(message_ids) - self._arrivals.keys()
        if asked:
            pulled = client.PullMessages(runtime_pb2.PullAppMessagesRequest(message_ids=asked))
            for header, tree in zip(pulled.messages_list, pulled.message_object_trees, strict=True):
                if (answers := header.metadata.reply_to_message_id) in asked:
                    self._arrivals[answers] = _Arrival(header, tree, SUPERLINK_NODE_ID)
        replies = {key: arrival.fetch(client) for key, arrival in self._arrivals.items()}
        self._arrivals = {key: self._arrivals[key] for key in replies if not replies[key]}
        return [reply for reply in replies.values() if reply]

    def close(self) -> None:
        self._stopped.set()
        with suppress(httpx.HTTPError):
            done = runtime_pb2.PushTaskOutputRequest(sub_status=SubStatus.COMPLETED)
            self._runtime_client.PushTaskOutput(done)
        super().close()


class Control:
    """The control API of the SuperLink on this loopback port. Nodes go by their PEM public keys."""

    def __init__(self, port: int, authority: str) -> None:
        self._port, self._authority = port, authority
        self._url = f"https://127.0.0.1:{port}"
        self._client = ControlHttpClient(
            self._url, verify=trusting(authority), retry_invoker=_retries()
        )

    @_calling()
    def nodes(self) -> dict[str, NodeInfo]:
        nodes = self._client.ListNodes(control_pb2.ListNodesRequest()).nodes_info
        return {node.public_key.decode(): node for node in nodes if node.status != "unregistered"}

    def sessions(self) -> dict[str, str]:
        """Returns, for each connected node, a mark that changes when it connects again."""
        online = ((key, node) for key, node in self.nodes().items() if node.status == "online")
        return {key: node.last_activated_at for key, node in online}

    def close(self) -> None:
        self._client.close()

    @_calling()
    def admit_only(self, keys: set[str]) -> None:
        """Registers the nodes with these keys, and unregisters all others."""
        nodes = self.nodes()
        for key in nodes.keys() - keys:
            request = control_pb2.UnregisterNodeRequest(node_id=nodes[key].node_id)
            self._client.UnregisterNode(request)
        for key in keys - nodes.keys():
            self._client.RegisterNode(control_pb2.RegisterNodeRequest(public_key=key.encode()))

    @_calling()
    def start_run(self, secret: bytes, files: dict[str, bytes] | None = None) -> ServerAppGrid:
        """Stops what earlier processes left running. Flower wants an app, so it gets a blank."""
        from flwr.cli.build import build_fab_from_files

        for key, run in self._client.ListRuns(control_pb2.ListRunsRequest()).run_dict.items():
            if run.status.status != "finished":
                self._client.StopRun(control_pb2.StopRunRequest(run_id=key))
        content = build_fab_from_files({"pyproject.toml": _APP, **(files or {})})[0]
        app = Fab(hash_str=hashlib.sha256(content).hexdigest(), content=content)
        self._client.StartRun(control_pb2.StartRunRequest(fab=app))
        signer = SuperExecAuthHttpInterceptor(
            master_secret=secret, protected_methods={"/flwr.proto.Runtime/AcquireTask"}
        )
        verify = trusting(self._authority)
        with closing(RuntimeHttpClient(self._url, interceptors=[signer], verify=verify)) as runtime:
            wanted = runtime_pb2.AcquireTaskRequest(supported_task_types=[TaskType.SERVER_APP])
            token = runtime.AcquireTask(wanted).token
        if not token:
            raise Rejected("the run was stopped before it began")
        return ServerAppGrid(self._port, self._authority, token)
