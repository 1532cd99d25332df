"""Hosts subjects one after another, in this process."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial

from fedwear_client.core.admission import ReceivedInstruction
from fedwear_client.core.device import Device
from fedwear_common.protocol.messages import Response, combine
from fedwear_simulation.datasets.catalogue import open_dataset
from fedwear_simulation.hosts.exchange import HostRequest, HostResponse
from fedwear_simulation.hosts.population import Population

_FEWEST_WARM, _MOST_WARM = 128, 768  # Each may hold a file open, and 1,024 is a usual limit.


@lru_cache(maxsize=1)
def _devices(packed: bytes) -> Callable[[str], Device]:
    population = Population.unpack(packed)
    dataset = open_dataset(population.data, population.reading)
    warm = min(max(population.cohort_size, _FEWEST_WARM), _MOST_WARM)
    return lru_cache(warm)(partial(population.device, dataset, population.roster(dataset)))


_unpack = lru_cache(maxsize=1)(ReceivedInstruction.unpack)


def host(hosted: HostRequest) -> HostResponse:
    device, states = _devices(hosted.population), {}

    def responses() -> Iterator[Response]:
        for subject in hosted.request.notes:
            state = hosted.states.get(subject, b"")
            response, states[subject] = device(subject).answer(hosted.request, state, _unpack)
            yield response

    return HostResponse(response=combine(responses()), states=states)
