"""What the server's and the helper's HTTP services have in common."""

import os
import re
import socket
from collections.abc import Callable
from ipaddress import ip_address
from typing import Any

import uvicorn
from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from fedwear_common.errors import InputError
from fedwear_common.https import Declined
from fedwear_common.protocol.identities import ADDRESS


def parse_address(address: str, listen: str | None) -> tuple[str, int, str]:
    """Returns the host and port that others dial, and the IP address to listen on.

    By default that is every interface, unless the host is this machine's loopback.
    """
    host, _, port = address.rpartition(":")
    host = host.strip("[]")
    if not (re.fullmatch(ADDRESS, address) and 0 < int(port) < 2**16):
        raise InputError(f"--address {address}: write HOST:PORT, as in study.example.org:8443.")
    usual = "::" if ":" in host else "0.0.0.0"
    if host == "localhost" or re.fullmatch(r"127(\.\d+){3}|::1", host):
        usual = host.replace("localhost", "127.0.0.1")
    try:
        return host, int(port), str(ip_address(listen or usual))
    except ValueError:
        raise InputError(f"--listen {listen}: give an IP address of this machine.") from None


def listener(host: str, port: int, settings_file: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {os.strerror(error.errno or 0)}. "
            f"Stop what uses it, or change it in {settings_file}."
        ) from error


def post_route(
    path: str,
    answer: Callable[[bytes], bytes],
    *,
    largest: int = 1 << 14,
    admit: Callable[[str], None] = lambda token: None,
) -> Route:
    """Returns a route that answers a body of up to `largest` bytes.

    `admit` sees the caller's token before the body is read. Either function may raise `Declined`,
    whose text goes to the caller.
    """

    async def handle(request: Request) -> Response:
        body = bytearray()
        try:
            admit(request.headers.get("authorization", ""))
            async for chunk in request.stream():
                body += chunk
                if len(body) > largest:
                    return Response(status_code=413)
            return Response(await run_in_threadpool(answer, bytes(body)))
        except Declined as refusal:
            return PlainTextResponse(str(refusal), 403)
        except (ValidationError, ClientDisconnect):
            return Response(status_code=400)

    return Route(path, handle, methods=["POST"])


def http_server(routes: list[Route], **tls: Any) -> uvicorn.Server:
    """Returns a server that logs no request. `tls` takes uvicorn's `ssl_` options."""
    config = uvicorn.Config(
        Starlette(routes=routes),
        log_config=None,
        log_level="error",
        access_log=False,
        server_header=False,
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=5,
        **tls,
    )
    return uvicorn.Server(config)
