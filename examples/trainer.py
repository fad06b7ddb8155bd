"""A local training step: Adam with label smoothing."""

import torch
from torch.nn import functional

import agefl


def adam(model, inputs, labels, config):
    optimiser = torch.optim.Adam(model.parameters(), config["learning_rate"])
    size = config["batch_size"]
    for batch, targets in zip(inputs.split(size), labels.split(size), strict=True):
        optimiser.zero_grad()
        loss = functional.cross_entropy(model(batch), targets, label_smoothing=0.1)
        loss.backward()
        optimiser.step()
    return {"train_loss": loss.item()}


if __name__ == "__main__":
    results = agefl.run(trainer=adam, overrides={"rounds": 10, "learning.learning_rate": 0.003})
    print("accuracy", results.summary["accuracy"])
