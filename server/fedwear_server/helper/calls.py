"""What a server knows of its helper, and how it calls it."""

import hmac

from fedwear_common import https
from fedwear_common.errors import InputError
from fedwear_common.protocol.identities import Address, Authority, Document, Identity
from fedwear_common.protocol.joining import Token
from fedwear_common.protocol.secure_aggregation.roster import public_identity

PAIR, MASKS = "/v1/helper/pair", "/v1/helper/masks"
_LARGEST_ANSWER = 2**27 + 2**16  # The longest vector, of 2**24 values.


class Pairing(Document):
    """A server's request to use a helper. It shows `password` with each later call."""

    token: Token
    enrolment_key: Identity
    password: Identity


class HelperCard(Document):
    """Where a helper is, the authority of its certificate, and the key that devices seal to."""

    address: Address
    authority: Authority
    key: Identity

    def pair(self, token: str, enrolment_secret: bytes) -> None:
        pairing = Pairing(
            token=token,
            enrolment_key=public_identity(enrolment_secret).hex(),
            password=self._password(enrolment_secret),
        )
        try:
            https.call(self.address, https.trusting(self.authority), PAIR, pairing.canonical())
        except (ConnectionError, https.Declined) as error:
            raise InputError(f"The helper at {self.address} did not pair: {error}.") from error

    def ask(self, enrolment_secret: bytes, query: bytes) -> bytes:
        """Asks for a round's sum of masks. Raises ConnectionError if no answer comes."""
        trust, password = https.trusting(self.authority), self._password(enrolment_secret)
        try:
            return https.call(
                self.address, trust, MASKS, query, largest=_LARGEST_ANSWER, token=password
            )
        except https.Declined as refusal:
            raise ConnectionError(str(refusal)) from refusal

    def _password(self, enrolment_secret: bytes) -> str:
        return hmac.digest(enrolment_secret, f"helper {self.key}".encode(), "sha256").hex()
