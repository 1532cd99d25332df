"""Stores this version's files, made from synthetic data, for later versions to open.

    python tests/stored/make.py

It replaces the folder of the current version. Once a version is released, its folder stays as it
is. No private key is stored: the tests write the throwaway ones of `add_keys`.
"""

import io
import os
import shutil
from contextlib import chdir, redirect_stdout, suppress
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd
from cryptography.hazmat.primitives.asymmetric import ec

from fedwear.cli import app
from fedwear.export import bundling, web_runtime
from fedwear_client.deployment.folder import DeviceFolder
from fedwear_common.protocol.identities import private_pem, public_pem
from fedwear_common.protocol.secure_aggregation.roster import public_identity
from fedwear_common.signals.sensors import Preparation
from fedwear_server.privacy.participants import Participants
from fedwear_server.study.progress import Silent
from fedwear_simulation.datasets.synthetic import Synthetic
from fedwear_simulation.hosts.exchange import LocalLink
from fedwear_simulation.hosts.inline import host
from fedwear_simulation.simulation import Simulation

STORED = Path(__file__).resolve().parent
THROWAWAY = b"a throwaway key, just for tests."
NODE_KEY = ec.derive_private_key(12345, ec.SECP256R1())
COMMON = {"data.source": "synthetic:5", "data.sensors": "acc", "data.overlap": 0}
PLAIN = {"model.encoder": "separable", "pretrain.rounds": 2, "finetune.rounds": 2}
PRIVATE = {
    "data.tasks": "activity",
    "privacy.epsilon": 4,
    "privacy.insist": True,
    "privacy.linear.rounds": 4,
}
ANSWERS = {
    "run.csv": "predict run recording.csv",
    "bundle.csv": "predict bundle recording.csv",
    "int8.csv": "predict bundle recording.csv --int8",
    "private.csv": "predict private recording.csv",
    "private.json": "budget show private --json",
    "stopped.json": "budget show stopped --json",
    "device.json": "budget show device --json",
}


def fedwear(command):
    """What it prints. The phone page's runtime is megabytes, and is left out of bundles."""
    absent = web_runtime.Unavailable("a test needs none")
    with (
        patch.object(bundling, "web_runtime", side_effect=absent),
        redirect_stdout(io.StringIO()) as out,
    ):
        app(command.split(), standalone_mode=False)
    return out.getvalue()


def simulate(out, settings, progress=None, *, resume=False):
    plan = Simulation.plan(settings, Path(out), resume=resume)
    return plan.run(lambda people: LocalLink(host, people.pack()), progress or Silent())


def add_keys(folder):
    (folder / "device/node.key").write_bytes(private_pem(NODE_KEY))
    for name in "device/identity.key", "stopped/devices/secret", "private/devices/secret":
        (folder / name).write_bytes(THROWAWAY)


class Interrupting(Silent):
    def advance(self, step, done, row):
        if row and (row.stage, row.round) == ("linear", 2):
            raise KeyboardInterrupt


def make_runs():
    simulate("run", COMMON | PLAIN)
    fedwear("export run --out bundle")
    simulate("private", COMMON | PRIVATE)
    with suppress(KeyboardInterrupt):
        simulate("stopped", COMMON | PRIVATE, Interrupting())
    signal = Synthetic().load("5", Preparation(sensors=("acc",), rate=25)).signal[: 25 * 40]
    table = pd.DataFrame(signal, np.arange(len(signal)) / 25, ["acc_x", "acc_y", "acc_z"])
    table.to_csv("recording.csv", index_label="timestamp", float_format="%.2f")


def make_deployment():
    fedwear("device init device --name 1 --data synthetic:5 --epsilon 6 --share-score --yes")
    device, identity = DeviceFolder(Path("device")), public_identity(THROWAWAY).hex()
    card = device.card().replace(node_key=public_pem(NODE_KEY.public_key()), identity=identity)
    card.write(Path("device/card.json"))
    fedwear("server init server --address localhost:8443")
    fedwear("server enrol server device/card.json")
    fedwear("device approve device server/invitation.json --yes")
    for event in Participants.read(Path("private")).events["1"]:
        for _ in range(event.steps):
            device.ledger.charge(event.replace(steps=1), device.policy().guarantee, 6)


def main():
    with TemporaryDirectory() as work, TemporaryDirectory() as cache, chdir(work):
        os.environ["FEDWEAR_CACHE"] = cache
        make_runs()
        make_deployment()
        Path("answers").mkdir()
        for name, command in ANSWERS.items():
            Path("answers", name).write_text(fedwear(command))
        shutil.rmtree(target := STORED / version("fedwear"), ignore_errors=True)
        shutil.copytree(work, target, ignore=shutil.ignore_patterns("*.key", "secret", "*.html"))


if __name__ == "__main__":
    main()
