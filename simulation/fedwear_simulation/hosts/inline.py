"""Hosts subjects one after another, in this process."""

from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial

from fedwear_client.backends.pytorch.spill import Spill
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
    make = partial(population.device, dataset, population.roster(dataset))
    if not population.policy.private or population.cohort_size <= _FEWEST_WARM:
        return lru_cache(min(max(population.cohort_size, _FEWEST_WARM), _MOST_WARM))(make)
    # Every trainer is asked in every round, so all of them stay, with their features on disk.
    trainer, tested = cache(partial(make, spill=Spill())), lru_cache(_FEWEST_WARM)(make)
    evaluated = frozenset(population.evaluated)
    return lambda subject: (tested if subject in evaluated else trainer)(subject)


_unpack = lru_cache(maxsize=1)(ReceivedInstruction.unpack)


def host(hosted: HostRequest) -> HostResponse:
    device, states = _devices(hosted.population), {}

    def responses() -> Iterator[Response]:
        for subject in hosted.request.notes:
            state = hosted.states.get(subject, b"")
            response, states[subject] = device(subject).answer(hosted.request, state, _unpack)
            yield response

    return HostResponse(response=combine(responses()), states=states)
