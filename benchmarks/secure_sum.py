"""CPU time of a round of the secure sum, beside Flower's SecAgg+ on vectors of the same length.

Both run in this process, all devices and the server, without training or transport. SecAgg+ runs
its own workflow and client mod with every device as a neighbour, and with the same threshold.

    python benchmarks/secure_sum.py [--devices 19] [--length 100000] [--dropouts 0] [--no-flower]

`--helper` times the sum with a helper in place of the one among peers. The last line is what the
noise of a private round adds: drawing it on every device, and taking out the surplus.
"""

import argparse
import copy
import logging
import os
import statistics
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from fedwear_common.privacy.mechanism import Mechanism, Noise
from fedwear_common.protocol.secure_aggregation.coordinator import Coordinator, ExchangeResult
from fedwear_common.protocol.secure_aggregation.helper import HelperAnswer, HelperQuery
from fedwear_common.protocol.secure_aggregation.masker import Masker
from fedwear_common.protocol.secure_aggregation.masks import apply_masks
from fedwear_common.protocol.secure_aggregation.roster import (
    new_identity,
    public_identity,
    threshold,
)
from fedwear_common.protocol.secure_aggregation.sealing import RoundTerms, seal_mask
from fedwear_server.aggregation.helper_sum import local_helper

Values = NDArray[np.float32]
Round = Callable[[], NDArray[Any]]
"""Runs a round and returns the mean. The first `dropouts` devices fail to send their vector."""

SCALE = 2.0**32


def peers_round(values: Values, dropouts: int) -> Round:
    identities = {str(index): new_identity() for index in range(len(values))}
    roster = {subject: public_identity(identity) for subject, identity in identities.items()}
    cohort, digest = list(roster), bytes(32)
    states = dict.fromkeys(cohort, b"")
    coordinator = Coordinator(roster)

    def exchange(notes: Mapping[str, bytes], contributors: Collection[str]) -> ExchangeResult:
        replies, total = {}, np.zeros(values.shape[1], np.uint64)
        for subject, note in notes.items():
            if subject in contributors and int(subject) < dropouts:
                continue
            masker = Masker(subject, identities[subject], roster, states[subject])
            masker.accept(note)
            if subject in contributors:
                vector = (values[int(subject)] * SCALE).astype(np.int64).view(np.uint64)
                total += masker.take_mask(cohort, digest)(vector)
            replies[subject], states[subject] = masker.reply(), masker.state
        return ExchangeResult(replies, total)

    def run() -> NDArray[Any]:
        # Dropouts would miss the next round's keys, and leave that round nothing to recover.
        summed = coordinator.collect(cohort, digest, exchange, () if dropouts else cohort)
        return summed.total.view(np.int64) / SCALE / len(summed.survivors)

    return run


def helper_round(values: Values, dropouts: int) -> Round:
    identities = {str(index): new_identity() for index in range(len(values))}
    roster = {subject: public_identity(identity) for subject, identity in identities.items()}
    helper, helper_key = local_helper(roster)
    present = list(roster)[dropouts:]

    def run() -> NDArray[Any]:
        terms = RoundTerms(
            digest=bytes(32), round=os.urandom(32), minimum=len(present), dimension=values.shape[1]
        )
        total, seeds = np.zeros(terms.dimension, np.uint64), []
        for subject in present:
            mask, seed = seal_mask(terms, subject, identities[subject], helper_key)
            vector = (values[int(subject)] * SCALE).astype(np.int64).view(np.uint64)
            assert seed.verify(terms, subject, roster[subject])
            total += apply_masks(vector, [mask])
            seeds.append((helper.certificate(subject), seed))
        answer = HelperAnswer.unpack(
            helper.ask(HelperQuery(terms=terms, seeds=tuple(seeds)).pack())
        )
        total -= np.frombuffer(answer.total, "<u8")
        return total.view(np.int64) / SCALE / len(present)

    return run


def noise_seconds(devices: int, length: int, *, with_helper: bool) -> float:
    noise = Noise(unit="subject", trust="distributed", multiplier=1, clip=1)
    mechanism, start = (
        Mechanism(length, devices, noise, with_helper=with_helper),
        time.process_time(),
    )
    for part in mechanism.parts * devices:
        mechanism.draw(part)
    seeds = [[os.urandom(32)] * (len(mechanism.parts) - 1)] * devices
    mechanism.remove_surplus(np.zeros(length, np.uint64), devices, seeds)
    return time.process_time() - start


def flower_round(values: Values, dropouts: int) -> Round:
    os.environ["FLWR_TELEMETRY_ENABLED"] = "0"  # Flower reads this when it is imported.
    from flwr.app import ConfigRecord, Context, Message, RecordDict
    from flwr.client.mod import secaggplus_mod
    from flwr.common import Code, FitRes, Status, ndarrays_to_parameters
    from flwr.common.secure_aggregation.secaggplus_constants import RECORD_KEY_CONFIGS, Key, Stage
    from flwr.compat.common import recorddict_compat as compat
    from flwr.server import LegacyContext
    from flwr.server.strategy import FedAvg
    from flwr.server.workflow import SecAggPlusWorkflow, constant
    from flwr.supercore.task_identity import TaskIdentity

    logging.getLogger("flwr").setLevel(logging.ERROR)
    TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
    nodes = {node: Context(1, node, {}, RecordDict(), {}) for node in range(len(values))}
    server = LegacyContext(Context(1, 1, {}, RecordDict(), {}), strategy=FedAvg())
    for node in nodes:
        server.client_manager.register(cast(Any, SimpleNamespace(cid=str(node), node_id=node)))
    server.state[constant.MAIN_CONFIGS_RECORD] = ConfigRecord({constant.Key.CURRENT_ROUND: 1})
    no_model = compat.parameters_to_arrayrecord(ndarrays_to_parameters([]), True)

    def fit(message: Message, context: Context) -> Message:
        result = FitRes(
            Status(Code.OK, ""), ndarrays_to_parameters([values[context.node_id]]), 1, {}
        )
        return Message(compat.fitres_to_recorddict(result, False), reply_to=message)

    def send_and_receive(messages: Iterable[Message], timeout: float | None) -> list[Message]:
        replies = []
        for message in messages:
            node, configs = message.metadata.dst_node_id, message.content[RECORD_KEY_CONFIGS]
            if configs[Key.STAGE] == Stage.COLLECT_MASKED_VECTORS and node < dropouts:
                nodes[node].state = RecordDict()
            else:  # The workflow shares content between messages, and the mod changes it.
                replies.append(secaggplus_mod(copy.deepcopy(message), nodes[node], fit))
        return replies

    grid = cast(Any, SimpleNamespace(send_and_receive=send_and_receive))
    workflow = SecAggPlusWorkflow(1.0, threshold(len(values)), max_weight=1)

    def run() -> NDArray[Any]:
        server.state[constant.MAIN_PARAMS_RECORD] = no_model
        workflow(grid, server)
        return server.state.array_records[constant.MAIN_PARAMS_RECORD].to_numpy_ndarrays()[0]

    return run


def cpu_seconds(name: str, run: Round, expected: Values, rounds: int) -> float:
    """The median over rounds, after one that warms up. Every result is checked."""
    seconds = []
    for _ in range(1 + rounds):
        start = time.process_time()
        mean = run()
        seconds.append(time.process_time() - start)
        np.testing.assert_allclose(mean, expected, atol=1e-4)
    median, low, high = (summary(seconds[1:]) for summary in (statistics.median, min, max))
    print(f"{name:15} {median:.3f} CPU-s a round ({low:.3f} to {high:.3f})")
    return median


def main() -> None:
    parser = argparse.ArgumentParser(description="Times the secure sum beside Flower's SecAgg+.")
    parser.add_argument("--devices", type=int, default=19)
    parser.add_argument("--length", type=int, default=100_000)
    parser.add_argument("--dropouts", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--no-flower", action="store_true", help="time the secure sum alone")
    parser.add_argument("--helper", action="store_true", help="sum with a helper")
    options = parser.parse_args()

    shape = options.devices, options.length
    values = np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)
    expected = values[options.dropouts :].mean(axis=0)
    print(f"{options.devices} devices, {options.length} values, {options.dropouts} dropouts")
    run = (helper_round if options.helper else peers_round)(values, options.dropouts)
    ours = cpu_seconds("fedwear", run, expected, options.rounds)
    if not options.no_flower:
        flower = flower_round(values, options.dropouts)
        theirs = cpu_seconds("Flower SecAgg+", flower, expected, options.rounds)
        print(f"{'ratio':15} {ours / theirs:.3f}")
    print(f"{'noise':15} {noise_seconds(*shape, with_helper=options.helper):.3f} CPU-s a round")


if __name__ == "__main__":
    main()
