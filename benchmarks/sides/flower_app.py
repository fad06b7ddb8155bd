"""A stock Flower app, shaped like Flower's PyTorch quickstart."""

import torch
import work
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

client = ClientApp()
server = ServerApp()


@client.train()
def train(message, context):
    model = work.model()
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    optimiser = torch.optim.SGD(model.parameters(), work.LEARNING_RATE, work.MOMENTUM)
    samples = TensorDataset(*work.job(context.node_config["partition-id"]))
    for images, labels in DataLoader(samples, work.BATCH):
        optimiser.zero_grad()
        functional.cross_entropy(model(images), labels).backward()
        optimiser.step()
    metrics = MetricRecord({"num-examples": len(samples)})
    return Message(
        RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics}),
        reply_to=message,
    )


@server.main()
def main(grid, context):
    model = work.model()

    def evaluate(server_round, arrays):
        model.load_state_dict(arrays.to_torch_state_dict())
        work.test_if_due(model, server_round)

    strategy = FedAvg(fraction_evaluate=0, min_train_nodes=work.DEVICES)
    strategy.start(grid, ArrayRecord(model.state_dict()), work.ROUNDS, evaluate_fn=evaluate)
