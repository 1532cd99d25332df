"""A device tells its server that it joins, or that it has left."""

from fedwear_common import https
from fedwear_common.protocol.identities import Card, Document, Invitation
from fedwear_common.protocol.joining import JOIN, WITHDRAW, JoinRequest, Withdrawal


def enrol(invitation: Invitation, token: str, card: Card) -> None:
    """Spends a link's token. Raises ConnectionError, or `Declined` if the server refuses."""
    _post(invitation, JOIN, JoinRequest(token=token, card=card))


def give_notice(invitation: Invitation, notice: Withdrawal) -> None:
    """Says that the device has withdrawn. Raises as `enrol` does."""
    _post(invitation, WITHDRAW, notice)


def _post(invitation: Invitation, path: str, document: Document) -> None:
    https.call(invitation.address, https.trusting(invitation.authority), path, document.canonical())
