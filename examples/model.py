"""A model. Its FLOPs and its size set the simulated computing and upload times."""

import math

from torch import nn

import agefl


def perceptron(shape, classes):
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(math.prod(shape), 128),
        nn.BatchNorm1d(128),
        nn.ReLU(),
        nn.Dropout(0.1),
        nn.Linear(128, classes),
    )


if __name__ == "__main__":
    results = agefl.run(model=perceptron, overrides={"rounds": 10})
    print("accuracy", results.summary["accuracy"], "bits", results.summary["model_bits"])
