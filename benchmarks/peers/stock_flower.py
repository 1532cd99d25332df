"""A study on stock Flower and PyTorch: FedAvg on Ray, with one actor for each core.

    python stock_flower.py FOLDER

FOLDER holds `work.json` and each subject's finished windows. It gains `flower.json`.
"""

import json
import math
import sys
import time
from pathlib import Path

import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation
from stock_torch import OPTIMISERS, Classifier, SimCLR, batches, examples

client, server = ClientApp(), ServerApp()


@client.train()
def train(message, context):
    stage = message.content["config"]
    model = SimCLR(stage["recipe"]) if stage["name"] == "pretrain" else Classifier(stage["classes"])
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    windows, classes = examples(stage["folder"], context.node_config["partition-id"])
    progress = (stage["server-round"] - 1) / stage["rounds"] * (stage["schedule"] == "cosine")
    rate = stage["rate"] * (1 + math.cos(math.pi * progress)) / 2
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    descent = OPTIMISERS[stage["optimiser"]](weights, rate)
    seen = 0
    for batch in batches(len(windows), stage):
        descent.zero_grad()
        with torch.autocast("cpu", enabled=stage["precision"] == "mixed"):
            loss = model.loss(windows[batch], classes[batch])
        loss.backward()
        descent.step()
        seen += len(batch)
    reply = {
        "arrays": ArrayRecord(model.state_dict()),
        "metrics": MetricRecord({"num-examples": seen}),
    }
    return Message(RecordDict(reply), reply_to=message)


@server.main()
def study(grid, context):
    folder = Path(sys.argv[1]).resolve()
    work, result = json.loads((folder / "work.json").read_text()), {}
    everyone = {"min_train_nodes": work["subjects"], "min_available_nodes": work["subjects"]}

    def run(name, model):
        stage, ends = work[name], result.setdefault(name, [])
        shared = {key: work[key] for key in ("recipe", "classes")}
        averaged = FedAvg(fraction_evaluate=0, **everyone).start(
            grid,
            ArrayRecord(model.state_dict()),
            stage["rounds"],
            train_config=ConfigRecord(stage | shared | {"name": name, "folder": str(folder)}),
            evaluate_fn=lambda *_: ends.append(time.time()),
        )
        model.load_state_dict(averaged.arrays.to_torch_state_dict())
        return model

    torch.manual_seed(work["seed"])
    pretrained = run("pretrain", SimCLR(work["recipe"]))
    if work["finetune"]["rounds"]:
        model = Classifier(work["classes"])
        model.encoder.load_state_dict(pretrained.encoder.state_dict())
        run("finetune", model).eval()
        windows, classes = examples(folder, "test")
        with torch.no_grad():
            cells = classes * work["classes"] + model(windows).argmax(1)
        counts = cells.bincount(minlength=work["classes"] ** 2)
        result["confusion"] = counts.view(work["classes"], -1).tolist()
    (folder / "flower.json").write_text(json.dumps(result | {"ended": time.time()}))


if __name__ == "__main__":
    nodes = json.loads((Path(sys.argv[1]) / "work.json").read_text())["subjects"]
    resources = {"client_resources": {"num_cpus": 1, "num_gpus": 0}}
    run_simulation(server, client, nodes, backend_config=resources)
