"""Hosts subjects on all cores.

Workers are plain subprocesses that exchange packed records: nothing is pickled, and a script that
calls `fedwear.simulate` needs no `__main__` guard.
"""

import os
import subprocess
import sys
from collections import deque
from collections.abc import Iterator
from math import ceil
from multiprocessing.connection import Connection, Pipe, wait
from typing import Self, cast

from fedwear_common.errors import StudyError
from fedwear_common.protocol.messages import Response, combine
from fedwear_simulation.hosts.exchange import HostRequest, HostResponse, LocalLink
from fedwear_simulation.hosts.population import Population

_MOST_WORKERS = 32
_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # Otherwise glibc hands each step's activations back to the kernel, and faults them in again.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
}


def cores() -> int:
    usable = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    return min(len(usable) if usable else os.cpu_count() or 1, _MOST_WORKERS)


def usual_workers() -> int:
    """Returns one worker for each core, or fewer with a GPU, whose memory they would share."""
    import torch

    return min(cores(), 4) if torch.cuda.is_available() else cores()


class Pool:
    def __init__(self, workers: int) -> None:
        self._workers: dict[Connection, subprocess.Popen[bytes]] = {}
        for _ in range(workers):
            ours, theirs = Pipe()
            with theirs:
                handle = theirs.fileno()
                self._workers[ours] = subprocess.Popen(
                    [sys.executable, "-P", "-m", "fedwear_simulation.hosts.worker", str(handle)],
                    stdin=subprocess.DEVNULL,
                    pass_fds=[handle],
                    env=os.environ | _ENVIRONMENT,
                    process_group=0,  # Ctrl-C reaches the parent alone, which then ends them.
                )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for connection, process in self._workers.items():
            connection.close()
            process.kill()
            process.wait()

    def link(self, population: Population) -> LocalLink:
        return LocalLink(self, population.pack())

    def __call__(self, hosted: HostRequest) -> HostResponse:
        states: dict[str, bytes] = {}
        try:
            return HostResponse(response=combine(self._responses(hosted, states)), states=states)
        except (EOFError, ConnectionError) as error:
            raise StudyError(
                "A worker process died, perhaps for lack of memory. Continue with --resume."
            ) from error

    def _responses(self, hosted: HostRequest, states: dict[str, bytes]) -> Iterator[Response]:
        """Each worker starts on its own share, whose data it has warm, then helps the others."""
        subjects, count = list(hosted.request.notes), len(self._workers)
        shares = {worker: deque(subjects[i::count]) for i, worker in enumerate(self._workers)}
        busy: set[Connection] = set()
        while True:
            for worker in [worker for worker in shares if worker not in busy]:
                own, longest = shares[worker], max(shares.values(), key=len)
                if own:
                    size = ceil(len(own) / 2) if hosted.request.contributors else len(own)
                    batch = [own.popleft() for _ in range(size)]
                elif longest and hosted.request.contributors:
                    batch = [longest.pop() for _ in range(ceil(len(longest) / 2))]
                else:
                    continue
                worker.send_bytes(hosted.only(batch).pack())
                busy.add(worker)
            if not busy:
                return
            for worker in cast(list[Connection], wait(busy)):
                busy.remove(worker)
                answer = HostResponse.unpack(worker.recv_bytes())
                states |= answer.states
                yield answer.response
