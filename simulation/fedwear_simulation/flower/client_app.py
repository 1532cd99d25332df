"""A simulated node. It hosts many subjects, on workers that outlive each message.

Only the workers import torch, so that a node starts quickly.
"""

import os
from functools import cache
from math import ceil

import ray
from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp

from fedwear_common.errors import StudyError
from fedwear_common.flower.envelope import unwrap, wrap
from fedwear_common.protocol.messages import Request
from fedwear_simulation.flower.caller import OWN_RAY
from fedwear_simulation.hosts.exchange import LocalLink
from fedwear_simulation.hosts.pool import Pool, cores, usual_workers

app = ClientApp()
# Flower imports this just before it starts Ray. Given no address, Ray would join whichever cluster
# last left one on this machine, and wait for ever if that has died.
os.environ.setdefault("RAY_ADDRESS", OWN_RAY)


@cache
def _capacity() -> tuple[int, int]:
    """Returns how many nodes should work at once, and with how many workers each.

    On one machine a single node takes every core, whatever share Ray gave its actor: more nodes
    would only add copies of torch. On a cluster, every actor works, within its share.
    """
    machines = [machine for machine in ray.nodes() if machine["Alive"]]  # type: ignore[no-untyped-call]
    if len(machines) == 1:
        # Ray hides the GPUs from an actor that has not asked for one.
        return 1, usual_workers() if os.environ.get("CUDA_VISIBLE_DEVICES") else cores()
    share = ray.get_runtime_context().get_assigned_resources()["CPU"]  # type: ignore[no-untyped-call]
    return sum(int(machine["Resources"].get("CPU", 0) / share) for machine in machines), ceil(share)


@cache
def _pool() -> Pool:
    """Starts this node's workers, which end when its process does."""
    return Pool(_capacity()[1])


@app.query()
def warm_up(message: Message, context: Context) -> Message:
    _pool()
    return Message(
        RecordDict({"capacity": ConfigRecord({"nodes": _capacity()[0]})}), reply_to=message
    )


@app.train()
def answer(message: Message, context: Context) -> Message:
    # The states hold keys. Flower keeps a simulated node's context in memory.
    link = LocalLink(_pool(), unwrap(message.content, "population"))
    kept = context.state.config_records.get("subjects", ConfigRecord())
    link.states = {subject: state for subject, state in kept.items() if isinstance(state, bytes)}
    try:
        [response] = link(Request.unpack(unwrap(message.content, "request")))
    except StudyError as error:
        return Message(
            RecordDict({"failure": ConfigRecord({"text": str(error)})}), reply_to=message
        )
    context.state["subjects"] = ConfigRecord(dict(link.states))
    return Message(wrap(response=response.pack()), reply_to=message)
