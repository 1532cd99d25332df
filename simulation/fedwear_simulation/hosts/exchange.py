"""What a host is handed and hands back. It keeps no subject's state itself, so any host will do."""

from collections.abc import Callable, Collection

from pydantic import Field

from fedwear_common.protocol.messages import Request, Response
from fedwear_common.record import Record


class HostRequest(Record):
    """A request with its packed `Population`. `states` holds keys, and must never reach a disk."""

    population: bytes = Field(repr=False)
    request: Request
    states: dict[str, bytes] = Field(repr=False)

    def only(self, subjects: Collection[str]) -> "HostRequest":
        states = {subject: self.states[subject] for subject in subjects if subject in self.states}
        return self.replace(request=self.request.only(subjects), states=states)


class HostResponse(Record):
    response: Response
    states: dict[str, bytes] = Field(repr=False)


Host = Callable[[HostRequest], HostResponse]


class LocalLink:
    """Carries the server's requests straight to a host, and holds the subjects' states."""

    def __init__(self, host: Host, population: bytes) -> None:
        self._host, self._population = host, population
        self.states: dict[str, bytes] = {}

    def __call__(self, request: Request) -> list[Response]:
        states = {name: self.states.pop(name) for name in request.notes if name in self.states}
        answer = self._host(
            HostRequest(population=self._population, request=request, states=states)
        )
        self.states |= answer.states
        return [answer.response]
