"""The small networks of both learners, as functions of a dict of weights.

One definition serves torch, which trains them, and numpy, which runs them with no wait for
torch to load. `xp` is whichever of the two modules the weights belong to.
"""

from collections.abc import Mapping
from itertools import pairwise
from types import ModuleType
from typing import Any

import numpy as np

from agefl_sim.arrays import Floats

Weights = Mapping[str, Any]


def initial_weights(
    generator: np.random.Generator, sizes: list[int], pooled: bool = False
) -> dict[str, Floats]:
    """He-initialised layers. The last is small, so that outputs start near zero."""
    weights = {}
    for layer, (inputs, outputs) in enumerate(pairwise(sizes)):
        scale = 0.01 if layer == len(sizes) - 2 else np.sqrt(2)
        weights[f"{layer}.weight"] = generator.normal(0, scale / np.sqrt(inputs), (inputs, outputs))
        weights[f"{layer}.bias"] = np.zeros(outputs)
    if pooled:
        weights["pooled"] = generator.normal(0, 0.3 / np.sqrt(sizes[1]), (2 * sizes[1], sizes[2]))
    return {name: values.astype(np.float32) for name, values in weights.items()}


def perceptron(weights: Weights, rows: Any, first_layer: int = 0) -> Any:
    """Fully connected layers with ReLU between them, applied to each row alone."""
    rows = _linear(weights, first_layer, rows)
    if f"{first_layer + 1}.weight" in weights:
        return perceptron(weights, _relu(rows), first_layer + 1)
    return rows


def device_network(xp: ModuleType, weights: Weights, rows: Any) -> Any:
    """One network for any number of devices: (..., devices, features) to (..., devices, outputs).

    Each device sees itself, and the mean and maximum over the active devices (feature 0).
    """
    own = _relu(_linear(weights, 0, rows))
    active = rows[..., :1]
    masked = own * active
    mean = masked.sum(axis=-2, keepdims=True) / active.sum(axis=-2, keepdims=True).clip(min=1)
    others = xp.concatenate([mean, xp.amax(masked, axis=-2, keepdims=True)], axis=-1)
    hidden = _relu(_linear(weights, 1, own) + others @ weights["pooled"])
    return perceptron(weights, hidden, first_layer=2)


def _linear(weights: Weights, layer: int, rows: Any) -> Any:
    flat = rows.reshape(-1, rows.shape[-1]) @ weights[f"{layer}.weight"] + weights[f"{layer}.bias"]
    return flat.reshape(*rows.shape[:-1], -1)


def _relu(rows: Any) -> Any:
    return np.maximum(rows, 0) if isinstance(rows, np.ndarray) else rows.relu()
