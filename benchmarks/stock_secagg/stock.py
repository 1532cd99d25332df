"""Flower's SecAgg+ as its documentation sets it up, around fedwear's own local training.

Only the one message that trains imports torch, which is the best case for the stock runtime.
"""

import time
from pathlib import Path

import numpy as np
from flwr.client import NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters
from flwr.server import LegacyContext, ServerConfig
from flwr.server.strategy import FedAvg
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from flwr.serverapp import ServerApp


class Trainer(NumPyClient):
    def __init__(self, context):
        self.run, self.name = context.run_config, str(context.node_config["name"])

    def fit(self, parameters, config):
        import torch

        from fedwear.owner_data import OwnerData
        from fedwear_client.backends.pytorch.backend import TorchBackend
        from fedwear_common.protocol.instruction import Instruction

        torch.set_num_threads(1)
        instruction = Instruction.unpack(Path(self.run["instruction"]).read_bytes())
        backend = TorchBackend(self.name, OwnerData.open(self.run["data"], self.name).load, b"")
        [blocks] = backend.compute(instruction.replace(weights=parameters[0].tobytes()))
        return [np.concatenate(blocks, 1)[0].astype(np.float32)], 1, {}


class Counted(FedAvg):
    def aggregate_fit(self, server_round, results, failures):
        print(f"contributors {len(results)}")
        return super().aggregate_fit(server_round, results, failures)


client = ClientApp(lambda context: Trainer(context).to_client(), mods=[secaggplus_mod])
server = ServerApp()


@server.main()
def main(grid, context):
    while len(list(grid.get_node_ids())) < 3:
        time.sleep(0.5)
    weights = ndarrays_to_parameters([np.fromfile(context.run_config["weights"], np.float32)])
    strategy = Counted(fraction_evaluate=0, min_fit_clients=3, initial_parameters=weights)

    def timed(*given):
        began = time.perf_counter()
        SecAggPlusWorkflow(num_shares=3, reconstruction_threshold=2)(*given)
        print(f"round seconds {time.perf_counter() - began}")

    DefaultWorkflow(timed)(grid, LegacyContext(context, ServerConfig(num_rounds=1), strategy))
