"""Each device trains on its own points, and tests the global model on others."""

from typing import Any

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from torch.nn.functional import cross_entropy

from clusters.task import new_model, points

app = ClientApp()
BATCH, TEST_POINTS = 32, 200


def received_model(message: Any) -> torch.nn.Module:
    model = new_model()
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    return model


@app.train()
def train(message: Message, context: Context) -> Message:
    device, model = int(context.node_config["partition-id"]), received_model(message)
    inputs, labels = points(2 * device, count=64 * (1 + device % 4))
    optimiser = torch.optim.SGD(model.parameters(), float(context.run_config["learning-rate"]))
    for batch, targets in zip(inputs.split(BATCH), labels.split(BATCH), strict=True):
        optimiser.zero_grad()
        (loss := cross_entropy(model(batch), targets)).backward()
        optimiser.step()
    metrics = MetricRecord({"num-examples": len(labels), "train_loss": loss.item()})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)


@app.evaluate()
@torch.no_grad()
def evaluate(message: Message, context: Context) -> Message:
    inputs, labels = points(2 * int(context.node_config["partition-id"]) + 1, TEST_POINTS)
    scores = received_model(message)(inputs)
    metrics = {
        "num-examples": TEST_POINTS,
        "eval_acc": (scores.argmax(1) == labels).float().mean().item(),
        "eval_loss": cross_entropy(scores, labels).item(),
    }
    return Message(RecordDict({"metrics": MetricRecord(metrics)}), reply_to=message)
