"""A device's last answer to a round with a helper, kept so that it is never paid for twice."""

from dataclasses import dataclass
from pathlib import Path

from fedwear_common.protocol.messages import Response
from fedwear_common.record import Record
from fedwear_common.storage import write_atomically


class _Sent(Record):
    digest: bytes
    response: Response


@dataclass(frozen=True)
class Outbox:
    """The file holds only what the server was sent: a masked vector and a sealed seed."""

    path: Path

    def find(self, digest: bytes) -> Response | None:
        """Returns the stored answer if it is to the instruction with this hash."""
        try:
            sent = _Sent.unpack(self.path.read_bytes())
        except (OSError, ValueError):
            return None  # The device then pays for a new answer, which is safe.
        return sent.response if sent.digest == digest else None

    def store(self, digest: bytes, response: Response) -> None:
        """Replaces the stored answer. It is on disk before it is sent."""
        write_atomically(self.path, _Sent(digest=digest, response=response).pack())
