"""The built-in local training step."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.sgd import sgd as sgd_step

from agefl_sim.seeds import stream

Metrics = dict[str, Any]
Trainer = Callable[[nn.Module, Tensor, Tensor, Mapping[str, Any]], Metrics | None]
"""Trains a model in place on a buffer's inputs and labels, and returns its metrics."""


def sgd(
    model: nn.Module,
    inputs: Tensor,
    labels: Tensor,
    config: Mapping[str, Any],
    forward: Callable[[Tensor], Tensor] | None = None,
) -> Metrics:
    """Minibatch SGD with momentum, and FedProx's term if the strategy sends `proximal-mu`."""
    forward = forward or model
    trained: list[Tensor] = [each for each in model.parameters() if each.requires_grad]
    mu = config.get("proximal-mu", 0)
    anchors = [parameter.detach().clone() for parameter in trained] if mu else []
    momenta: list[Any] = [torch.zeros_like(parameter) for parameter in trained]
    fused = all(parameter.dtype == torch.float32 for parameter in trained)
    losses = []
    for batch, targets in _batches(inputs, labels, config):
        loss = functional.cross_entropy(forward(batch), targets)
        for parameter in trained:
            parameter.grad = None
        loss.backward()
        losses.append(loss.detach())
        with torch.no_grad():
            gradients = [_dense_gradient(parameter) for parameter in trained]
            for gradient, parameter, anchor in zip(gradients, trained, anchors, strict=False):
                gradient.add_(parameter - anchor, alpha=mu)
            # The function behind torch.optim.SGD, whose first use would load torch's compiler.
            sgd_step(
                trained,
                gradients,
                momenta,
                fused=fused,
                lr=config["learning_rate"],
                momentum=config["momentum"],
                weight_decay=config["weight_decay"],
                dampening=0.0,
                nesterov=False,
                maximize=False,
            )
    return {"train_loss": torch.stack(losses).mean().item()}


def _batches(
    inputs: Tensor, labels: Tensor, config: Mapping[str, Any]
) -> Iterator[tuple[Tensor, Tensor]]:
    size = config["batch_size"]
    # A last batch of one sample, which BatchNorm cannot take, joins the batch before it.
    cuts = list(range(size, len(labels) - (size > 1), size))
    for epoch in range(config["epochs"]):
        if epoch > 0:  # A buffer is in random order to begin with.
            order = stream(config["seed"], "epoch", epoch).permutation(len(labels))
            inputs, labels = inputs[torch.from_numpy(order)], labels[torch.from_numpy(order)]
        yield from zip(inputs.tensor_split(cuts), labels.tensor_split(cuts), strict=True)


def _dense_gradient(parameter: Tensor) -> Tensor:
    """Zero for a parameter that the batch did not use. An embedding's gradient may be sparse."""
    if parameter.grad is None:
        return torch.zeros_like(parameter)
    return parameter.grad.to_dense() if parameter.grad.is_sparse else parameter.grad
