"""Rounds of SimCLR on pfl-research: FedAvg, with one process for each core and balanced loads.

    python stock_pfl.py FOLDER

FOLDER holds `work.json` and each subject's finished windows. It gains `pfl.json`.
"""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import torch
from stock_torch import OPTIMISERS, SimCLR, batches, examples


def launch():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
    torchrun += [f"--master-port={port}", f"--nproc-per-node={len(os.sched_getaffinity(0))}"]
    subprocess.run(
        [*torchrun, *sys.argv], check=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    )


def study(folder):
    from pfl.aggregate.simulate import SimulatedBackend
    from pfl.aggregate.weighting import WeightByDatapoints
    from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
    from pfl.callback.base import TrainingProcessCallback
    from pfl.data import FederatedDataset, get_user_sampler
    from pfl.data.dataset import Dataset
    from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
    from pfl.metrics import Metrics
    from pfl.model.pytorch import PyTorchModel

    work, ends = json.loads((folder / "work.json").read_text()), []
    stage = work["pretrain"]

    class Subject(Dataset):
        def iter(self, batch_size):
            return ([self.raw_data[0][batch]] for batch in batches(len(self), stage))

    class Clock(TrainingProcessCallback):
        def after_central_iteration(self, *_, **__):
            ends.append(time.time())
            return False, Metrics()

    subjects = {n: Subject(examples(folder, n), str(n)) for n in range(work["subjects"])}
    sampler = get_user_sampler("minimize_reuse", list(subjects))
    data = FederatedDataset(subjects.get, sampler, {n: len(s) for n, s in subjects.items()})
    torch.manual_seed(work["seed"])
    network = SimCLR(work["recipe"])
    network.metrics = lambda *_: {}
    model = PyTorchModel(
        network,
        OPTIMISERS[stage["optimiser"]],
        torch.optim.SGD(network.parameters(), 1.0),
        amp_dtype=torch.bfloat16 if stage["precision"] == "mixed" else None,
    )
    FederatedAveraging().run(
        NNAlgorithmParams(stage["rounds"], 10**6, len(subjects), None),
        SimulatedBackend(data, None, [WeightByDatapoints()]),
        model,
        NNTrainHyperParams(
            local_batch_size=stage["batch"], local_num_epochs=1, local_learning_rate=stage["rate"]
        ),
        NNEvalHyperParams(local_batch_size=None),
        [Clock()],
        send_metrics_to_platform=False,
    )
    if os.environ["RANK"] == "0":
        (folder / "pfl.json").write_text(json.dumps({"pretrain": ends}))


if __name__ == "__main__":
    study(Path(sys.argv[1])) if "RANK" in os.environ else launch()
