"""A data set, with a model to match: tell noisy sine waves of four frequencies apart."""

import torch
from torch import nn
from torch.utils.data import TensorDataset

import agefl


def waves():
    labels = torch.randint(4, (4000,))  # agefl seeds torch before it calls this.
    phases = torch.linspace(0, 2 * torch.pi, 64) * (labels[:, None] + 1) + 6 * torch.rand(4000, 1)
    signals = phases.sin() + 0.5 * torch.randn(4000, 64)
    return TensorDataset(signals[:3000], labels[:3000]), TensorDataset(
        signals[3000:], labels[3000:]
    )


def network():
    return nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 4))


if __name__ == "__main__":
    results = agefl.run(dataset=waves, model=network, overrides={"rounds": 10})
    print("accuracy", results.summary["accuracy"])
