"""The server's routes on loopback: enrolment, which nginx passes on, and the status page."""

import hmac
import logging

from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from fedwear_common.errors import InputError
from fedwear_common.flower.internals import Unreachable
from fedwear_common.protocol.joining import JOIN, TERMS, WITHDRAW, JoinRequest, Withdrawal
from fedwear_server.deployment.folder import ServerFolder
from fedwear_server.deployment.overview import Overview
from fedwear_server.web import post_route

log = logging.getLogger(__name__)

_HEADERS = {
    "content-security-policy": "default-src 'none'; style-src 'unsafe-inline'",
    "cache-control": "no-store",
}


def page_path(server: ServerFolder) -> str:
    """Returns the status page's path. It is secret, because the page names participants."""
    return f"/status/{hmac.digest(server.secret(), b'status page', 'sha256').hex()[:32]}"


def routes(server: ServerFolder) -> list[Route]:
    def terms(_: bytes) -> bytes:
        return server.invitation().replace(roster={}).canonical()

    def join(body: bytes) -> bytes:
        request = JoinRequest.model_validate_json(body)
        server.update(lambda register: register.join(request))
        log.info("%s has joined.", request.card.name)
        return b""

    def withdraw(body: bytes) -> bytes:
        notice = Withdrawal.model_validate_json(body)
        server.update(lambda register: register.withdraw(notice))
        log.info("%s has withdrawn.", notice.name)
        return b""

    def page(_: Request) -> Response:
        try:
            return HTMLResponse(Overview.of(server).html(), headers=_HEADERS)
        except (Unreachable, InputError) as error:
            return PlainTextResponse(f"The status cannot be read: {error}", 503)

    return [
        post_route(TERMS, terms),
        post_route(JOIN, join),
        post_route(WITHDRAW, withdraw),
        Route(page_path(server), page),
    ]
