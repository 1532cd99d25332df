"""Many light devices answer private rounds through a real server and helper, on loopback.

    python benchmarks/many_devices.py [DEVICES ...] [--rounds 2] [--answering N]

By default it runs 50 devices and then 2,000. With --answering, only N of those enrolled connect.

A light device has the real core, ledger, TLS session and messages, and a backend that returns a
constant vector. It connects, answers, and leaves. One process hosts them all, a few at a time. The
first round includes each device's greeting. Times are wall and processor seconds, and memory is
each process's peak resident size.
"""

import argparse
import multiprocessing
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from flwr.app import Context, RecordDict

sys.path.pop(0)  # Its deployment.py would hide the package of the tests.
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from deployment.rig import Site, succeed, until
from fedwear_client.core.device import Device
from fedwear_client.core.ledger import Ledger
from fedwear_client.core.policy import Policy
from fedwear_client.deployment.client_app import client_app, reply_to
from fedwear_client.recordings.prepared import Prepared, Spans
from fedwear_common.flower.envelope import parts_of
from fedwear_common.flower.internals import SuperNode
from fedwear_common.protocol.identities import Card, public_pem
from fedwear_common.protocol.instruction import Instruction
from fedwear_common.protocol.secure_aggregation.roster import new_identity, public_identity
from fedwear_common.protocol.tasks import Moments
from fedwear_server.deployment import deployment
from fedwear_server.deployment.certificates import new_key
from fedwear_server.deployment.fleet import Fleet
from fedwear_server.deployment.status import Patience
from fedwear_server.privacy.budget import noises
from fedwear_server.study.progress import Silent
from ports import free_port

VALUES, AT_ONCE = 1000, 32
VECTOR = np.full((1, VALUES), 0.9 / VALUES**0.5)
STUDY = {
    "data.sensors": "acc",
    "data.window": 4,
    "data.classes": "sit,walk",
    "data.test_subjects": "none",
    "privacy.epsilon": 8,
}


class ConstantBackend:
    def load(self, preparation):
        whole = Spans(np.array([0]), np.array([1000]), np.zeros(1))
        return Prepared(np.zeros((1000, 3), np.float32), whole)

    def check(self, instruction):
        pass

    def compute(self, instruction):
        yield [VECTOR]


def visit(invitation, root, name, key, identity):
    """Returns the processor seconds that the device took, and the bytes of its messages."""
    began, size = time.thread_time(), 0
    device = Device(
        *(name, ConstantBackend(), Policy(), Ledger(root / f"{name}.sqlite"), identity, {}),
        deployed=True,
        helper_key=bytes.fromhex(invitation.helper_key),
        outbox=root / f"{name}.outbox",
    )
    app = client_app(device, None, synthetic=True)
    with closing(SuperNode(invitation.address, invitation.authority, key)) as node:
        node.connect(120)
        while True:
            if (message := node.receive()) is None:
                time.sleep(1)
                continue
            reply = reply_to(app, message, Context(0, node.node_id, {}, RecordDict(), {}))
            node.send(reply, message)
            size += sum(len(p) for m in (message, reply) for p in parts_of(m.content).values())
            if "last" in parts_of(message.content):
                return time.thread_time() - began, size


def host(pipe, invitation, root, secrets):
    """Has every device visit once, each time that it is told to."""
    while pipe.recv():
        with ThreadPoolExecutor(AT_ONCE) as threads:
            costs = list(threads.map(lambda own: visit(invitation, root, *own), secrets))
        pipe.send(np.median(costs, axis=0))


def cpu(process):
    return sum(process.cpu_times()[:2])


def peak_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def set_up(site, count):
    helper = site.root / "helper"
    succeed("helper", "init", helper, f"--address=127.0.0.1:{free_port()}")
    site.start("helper", "helper", "up", helper)
    until(lambda: "Ready" in site.log("helper"))
    succeed("server", "pair", site.server.path, succeed("helper", "invite", helper))
    secrets = [(f"p{number}", new_key(), new_identity()) for number in range(count)]
    cards = {}
    for name, key, identity in secrets:
        Ledger.create(site.root / f"{name}.sqlite")
        public = public_pem(key.public_key())
        cards[name] = Card(name=name, node_key=public, identity=public_identity(identity).hex())
    site.server.update(lambda register: register.replace(devices=cards))
    site.up("server")
    until(lambda: "Ready" in site.log("server"), 600)
    return secrets


def measure(site, enrolled, count, rounds):
    secrets, (ours, theirs) = set_up(site, enrolled)[:count], multiprocessing.Pipe()
    hosting = theirs, site.server.invitation(), site.root, secrets
    devices = multiprocessing.get_context("fork").Process(target=host, args=hosting, daemon=True)
    devices.start()
    run = deployment.plan_run(site.server, STUDY, site.root / "run", resume=False)
    [study] = run.studies
    processes = {
        "study": psutil.Process(),
        "SuperLink": site.superlink(),
        "helper": psutil.Process(site.processes["helper"].pid),
    }
    with deployment._turn(run, Silent()), closing(Fleet(site.server, 600)) as fleet:
        tracker = deployment._tracker(
            run, Patience(deadline=600, quorum=count, keep_open=0), Silent()
        )
        availability = deployment.meet_devices(run, fleet)
        federation = deployment._federation(run, fleet, availability, tracker)
        for index in range(rounds):
            began, before = time.monotonic(), {name: cpu(p) for name, p in processes.items()}
            instruction = Instruction(
                stage="linear",
                cohort=federation.attending(study.design.split.train),
                spec=study.design.spec,
                weights=b"",
                task=Moments(
                    of="inputs", target=study.design.spec.contract.tasks[0], moment="mean"
                ),
                dimension=VALUES,
                noise=noises(study.design, study.budget)["linear"],
                draw=index,
            )
            ours.send(True)
            total = federation.sum(instruction)
            seconds, size = ours.recv()
            error = (total.vector.numpy() - count * VECTOR[0]).std() / total.variance**0.5
            assert len(total.subjects) == count and 0.8 < error < 1.2, error
            used = ", ".join(f"{name} {cpu(p) - before[name]:.1f}" for name, p in processes.items())
            print(
                f"{count} of {enrolled} devices, round {index + 1}: "
                f"{time.monotonic() - began:.0f} s ({used}). "
                f"A device: {1000 * seconds:.0f} ms, {size / 1000:.1f} kB",
                flush=True,
            )
        tracker.update(state="stopped")
    ours.send(False)
    print(", ".join(f"{name} {peak_megabytes(p):.0f} MB" for name, p in processes.items()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("devices", type=int, nargs="*", default=[50, 2000])
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--answering", type=int)
    given = parser.parse_args()
    os.environ["no_proxy"] = "127.0.0.1"
    for count in given.devices:
        with TemporaryDirectory() as root, closing(Site(Path(root))) as site:
            measure(site, count, min(given.answering or count, count), given.rounds)
