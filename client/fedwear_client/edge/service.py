"""Serves the streaming predictor over gRPC, as `fedwear.proto` describes it."""

import asyncio
import hmac
import ssl
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path
from typing import Any, TypeVar

import grpc
import numpy as np
from google.protobuf.message import DecodeError
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from fedwear_client.edge import fedwear_pb2 as wire
from fedwear_client.edge.bundle import Bundle
from fedwear_client.edge.messages import description_message, prediction_message
from fedwear_client.edge.predictions import Prediction, leading_target
from fedwear_client.edge.streaming import USUAL_LATENESS, StreamingPredictor
from fedwear_common.errors import InputError

SERVICE = wire.DESCRIPTOR.services_by_name["Predictor"].full_name
MAX_MESSAGE_BYTES = 1 << 18
SHORTEST_TOKEN = 16
_GRACE_SECONDS = 2
_IDLE_PERIODS = 5  # How many a stream may go on sending without completing a window.

Context = grpc.aio.ServicerContext[Any, Any]
T = TypeVar("T")


@dataclass(frozen=True)
class StreamLimits:
    streams: int
    idle_seconds: float


@dataclass(frozen=True)
class Endpoint:
    """Where the service listens, and whom it lets in."""

    host: str
    port: int
    certificate: Path | None = None
    key: Path | None = None
    token: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        try:
            address = ip_address(self.host)
        except ValueError:
            raise InputError(f"--host {self.host}: give an IP address, such as 0.0.0.0.") from None
        if bool(self.certificate) != bool(self.key):
            raise InputError("TLS needs both --certificate and --key.")
        if not address.is_loopback and not (self.certificate and self.token):
            raise InputError(
                f"--host {self.host}: other machines could reach it. "
                "Give --certificate, --key and --token-file, or keep to 127.0.0.1."
            )
        token = self.token
        usable = token and len(token) >= SHORTEST_TOKEN and token.isascii() and token.isprintable()
        if token is not None and not usable:
            raise InputError(
                f"--token-file: it must hold one line of {SHORTEST_TOKEN} or more ASCII "
                "characters. Make one with `openssl rand -hex 32`."
            )

    def address(self, port: int) -> str:
        return f"[{self.host}]:{port}" if ":" in self.host else f"{self.host}:{port}"

    def open(self, server: grpc.aio.Server) -> str:
        """Binds the server, and returns the address with the port that was chosen."""
        address = self.address(self.port)
        try:
            if not (self.certificate and self.key):
                return self.address(server.add_insecure_port(address))
            # gRPC would report a bad pair only as a failure to bind.
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(self.certificate, self.key, "")
            pair = self.key.read_bytes(), self.certificate.read_bytes()
            return self.address(
                server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
            )
        except OSError as error:
            raise InputError(
                f"{self.certificate} and {self.key}: they are not a certificate and its key "
                f"({error.strerror}). Give two PEM files, without a passphrase."
            ) from None
        except RuntimeError:
            raise InputError(
                f"{address}: it is in use, or not an address of this machine. Choose another."
            ) from None


class _Service:
    """All streams share one thread, and take turns after each window or slice of samples."""

    def __init__(self, bundle: Bundle, token: str | None, limits: StreamLimits) -> None:
        self._bundle, self._token, self._limits = bundle, token, limits
        self._streams = 0

    async def describe(self, _: bytes, context: Context) -> bytes:
        await self._authenticate(context)
        return description_message(self._bundle.manifest).SerializeToString()

    async def predict(self, _: object, context: Context) -> None:
        await self._authenticate(context)
        if self._streams >= self._limits.streams:
            full = f"the server has its {self._limits.streams} streams. Try again later."
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, full)
        self._streams += 1
        try:
            await self._answer_stream(context)
        except DecodeError:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "a message is not `Samples`.")
        except InputError as error:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        except TimeoutError:
            idle = (
                f"the stream stalled for {self._limits.idle_seconds:g} s or more. Open a new one."
            )
            await self._within_idle_limit(context.abort(grpc.StatusCode.DEADLINE_EXCEEDED, idle))
        finally:
            self._streams -= 1

    async def _answer_stream(self, context: Context) -> None:
        """Only new samples and finished windows keep a stream's slot. Mere messages do not."""
        contract, idle = self._bundle.contract, self._limits.idle_seconds
        predictor, width = None, len(self._bundle.manifest.channels)
        leading, now = leading_target(contract), asyncio.get_running_loop().time
        patience = _IDLE_PERIODS * idle + (leading.window + leading.hop) / contract.rate
        sampled = answered = now()
        while True:
            async with asyncio.timeout_at(deadline := min(sampled + idle, answered + patience)):
                message = await context.read()
            if not isinstance(message, bytes):
                break
            if now() > deadline:  # A read that never has to wait never times out.
                raise TimeoutError
            samples = wire.Samples.FromString(message)
            if predictor is None:
                lateness = samples.lateness if samples.HasField("lateness") else USUAL_LATENESS
                predictor = StreamingPredictor(self._bundle, lateness)
            values, latest = np.array(samples.values, np.float32), predictor.latest
            rows = values if len(values) % width else values.reshape(-1, width)
            for predictions in predictor.push_slowly(samples.times, rows):
                await self._send(context, predictions)
                await asyncio.sleep(0)
                answered = now() if predictions else answered
            if predictor.latest > latest and np.isfinite(values).any():
                sampled = now()
        await self._send(context, predictor.close() if predictor else [])

    async def _send(self, context: Context, predictions: list[Prediction]) -> None:
        for prediction in predictions:
            message = prediction_message(self._bundle.contract, prediction)
            await self._within_idle_limit(context.write(message.SerializeToString()))

    async def _within_idle_limit(self, step: Awaitable[T]) -> T:
        async with asyncio.timeout(self._limits.idle_seconds):
            return await step

    async def _authenticate(self, context: Context) -> None:
        shown = dict(context.invocation_metadata() or ()).get("authorization", "")
        wanted = f"Bearer {self._token}".encode()
        if self._token and not hmac.compare_digest(str(shown).encode(), wanted):
            await context.abort(
                grpc.StatusCode.UNAUTHENTICATED, "send `authorization: Bearer TOKEN`."
            )


@asynccontextmanager
async def serving(bundle: Bundle, endpoint: Endpoint, limits: StreamLimits) -> AsyncIterator[str]:
    """Yields the address at which it listens."""
    server = grpc.aio.server(
        options={
            "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
            "grpc.max_connection_idle_ms": round(1000 * limits.idle_seconds),
            "grpc.http2.bdp_probe": 0,  # Otherwise a quick sender earns megabytes of buffer.
            "grpc.so_reuseport": 0,  # Otherwise a second server would silently share the port.
        }.items(),  # type: ignore[arg-type]
    )
    service, checks = _Service(bundle, endpoint.token, limits), health.aio.HealthServicer()
    handlers: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
        "Describe": grpc.unary_unary_rpc_method_handler(service.describe),
        "Predict": grpc.stream_stream_rpc_method_handler(service.predict),
    }
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, handlers)])
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    await checks.set(SERVICE, health_pb2.HealthCheckResponse.SERVING)
    address = endpoint.open(server)
    await server.start()
    try:
        yield address
    finally:
        await checks.enter_graceful_shutdown()
        await server.stop(_GRACE_SECONDS)
