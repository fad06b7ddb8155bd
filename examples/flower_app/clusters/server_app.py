"""FedAvg, with federated evaluation after each round."""

import torch
from flwr.app import ArrayRecord, Context
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from clusters.task import new_model

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    torch.manual_seed(0)
    rounds = int(context.run_config["num-server-rounds"])
    result = FedAvg().start(grid, ArrayRecord(new_model().state_dict()), num_rounds=rounds)
    if path := context.run_config["save-to"]:
        torch.save(result.arrays.to_torch_state_dict(), str(path))
