"""Device state: each device keeps a last layer of its own, and shares only the layers before it."""

from copy import deepcopy

import torch
from torch.nn import functional

import agefl


def with_a_personal_layer(model, inputs, labels, config):
    servers_layer = deepcopy(model.output)
    model.load_state_dict(config["state"].get("personal", {}), strict=False)
    optimiser = torch.optim.SGD(model.parameters(), config["learning_rate"])
    size = config["batch_size"]
    for batch, targets in zip(inputs.split(size), labels.split(size), strict=True):
        optimiser.zero_grad()
        functional.cross_entropy(model(batch), targets).backward()
        optimiser.step()
    # Under this key, the values also count in the device's accuracy.
    config["state"]["personal"] = model.output.state_dict(prefix="output.")
    model.output = servers_layer  # so that the server never sees the personal one


if __name__ == "__main__":
    settings = {"rounds": 10, "learning.partition": "shards"}
    results = agefl.run(trainer=with_a_personal_layer, overrides=settings)
    print("accuracy", results.devices["accuracy"].mean(), "on each device's own classes")
