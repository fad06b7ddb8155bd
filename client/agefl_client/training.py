"""The built-in local training step."""

from collections.abc import Callable, Mapping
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
    trained: list[Tensor] = [
        parameter for parameter in model.parameters() if parameter.requires_grad
    ]
    mu = config.get("proximal-mu", 0)
    anchors = [parameter.detach().clone() for parameter in trained] if mu else []
    momenta: list[Any] = [torch.zeros_like(parameter) for parameter in trained]
    # A last batch of one sample, which BatchNorm cannot take, joins the batch before it.
    cuts = list(
        range(config["batch_size"], len(labels) - (config["batch_size"] > 1), config["batch_size"])
    )
    losses = []
    for epoch in range(config["epochs"]):
        if epoch > 0:  # A buffer is in random order to begin with.
            order = torch.from_numpy(
                stream(config["seed"], "epoch", epoch).permutation(len(labels))
            )
            inputs, labels = inputs[order], labels[order]
        for batch, targets in zip(
            inputs.tensor_split(cuts), labels.tensor_split(cuts), strict=True
        ):
            loss = functional.cross_entropy(forward(batch), targets)
            for parameter in trained:
                parameter.grad = None
            loss.backward()
            losses.append(loss.detach())
            with torch.no_grad():
                gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in trained]
                for gradient, parameter, anchor in zip(gradients, trained, anchors, strict=False):
                    gradient.add_(parameter - anchor, alpha=mu)
                # The function behind torch.optim.SGD, whose first use would load torch's compiler.
                sgd_step(
                    trained,
                    gradients,
                    momenta,
                    fused=True,
                    lr=config["learning_rate"],
                    momentum=config["momentum"],
                    weight_decay=config["weight_decay"],
                    dampening=0.0,
                    nesterov=False,
                    maximize=False,
                )
    return {"train_loss": torch.stack(losses).mean().item()}
