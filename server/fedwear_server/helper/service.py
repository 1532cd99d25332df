"""`fedwear helper up`: the helper's HTTPS service."""

import hmac
import logging

from fedwear_common.https import Declined
from fedwear_common.protocol.joining import TERMS, token_hash
from fedwear_common.protocol.secure_aggregation.helper import LARGEST_QUERY, Helper, HelperAnswer
from fedwear_common.storage import exclusive
from fedwear_server.helper.calls import MASKS, PAIR, Pairing
from fedwear_server.helper.folder import CERTIFICATE, SETTINGS, TLS_KEY, HelperFolder
from fedwear_server.web import http_server, listener, post_route

log = logging.getLogger(__name__)


def serve(folder: HelperFolder) -> None:
    """Answers the helper's one server until it is interrupted."""
    settings, card = folder.settings(), folder.card()
    secret, record = folder.secret(), folder.record()
    folder.check_credentials()

    def pair(body: bytes) -> bytes:
        folder.pair(Pairing.model_validate_json(body))
        log.info("Paired with a server.")
        return b""

    def admit(password: str) -> None:
        if not hmac.compare_digest(folder.settings().password or "", token_hash(password)):
            raise Declined("it is not paired with this server")

    def masks(query: bytes) -> bytes:
        enrolment_key = bytes.fromhex(folder.settings().enrolment_key or "")
        answer = Helper(secret, enrolment_key, record).answer(query)
        if refusal := HelperAnswer.unpack(answer).refusal:
            log.warning("Refused a query: %s.", refusal)
        else:
            log.info("Gave a round's sum of masks.")
        return answer

    routes = [
        post_route(TERMS, lambda _: card.canonical()),
        post_route(PAIR, pair),
        post_route(MASKS, masks, largest=LARGEST_QUERY, admit=admit),
    ]
    tls = {"ssl_certfile": folder.path / CERTIFICATE, "ssl_keyfile": folder.path / TLS_KEY}
    with (
        exclusive(folder.path, f"{folder.path}: this helper is already up."),
        listener(str(settings.listen), settings.port, SETTINGS) as socket,
    ):
        log.info("Ready at %s.", settings.address)
        http_server(routes, **tls).run([socket])
