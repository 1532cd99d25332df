"""One process of a pool. It answers requests on a socket, and ends when its parent does."""

import logging
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

import torch

from fedwear_simulation.hosts.exchange import HostRequest
from fedwear_simulation.hosts.inline import host


def serve(connection: Connection) -> None:
    # One thread gives the same bits on any number of cores, and small batches scale no further.
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.backends.cudnn.deterministic = True
    logging.basicConfig(level=logging.ERROR, format="%(message)s")
    with suppress(EOFError, ConnectionError):
        while True:
            connection.send_bytes(host(HostRequest.unpack(connection.recv_bytes())).pack())


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
