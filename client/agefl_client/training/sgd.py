"""The built-in local training: minibatch SGD with momentum, with FedProx's and SCAFFOLD's terms."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.sgd import sgd as torchs_sgd

from agefl_client.protocol import CONTROL
from agefl_client.training import control_variates
from agefl_client.training.job import Metrics
from agefl_client.training.objectives import Loss
from agefl_sim.arrays import Ints
from agefl_sim.seeds import stream

Trainer = Callable[[nn.Module, Tensor, Tensor, Mapping[str, Any]], Metrics | None]
"""Trains a model in place on a buffer's inputs and labels, and returns its metrics."""
Redraw = Callable[[int], tuple[Tensor, Tensor]]
"""Gives a job's inputs and labels for an epoch, where augmentation makes them differ."""


class StepSettings(NamedTuple):
    """What a step depends on, besides its batch. Jobs that agree in these can step together."""

    learning_rate: float
    momentum: float
    weight_decay: float
    proximal_mu: float
    has_control_variates: bool

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "StepSettings":
        mu = config.get("proximal-mu", 0)
        rates = (config["learning_rate"], config["momentum"], config["weight_decay"], mu)
        return cls(*rates, CONTROL in config.get("arrays", ()))


class Descent(NamedTuple):
    """The tensors that a step changes or reads, for one model or for a stack of models."""

    parameters: list[Tensor]
    momenta: list[Any]
    anchors: list[Tensor]
    """Under FedProx or SCAFFOLD, the parameters as the job began; otherwise empty."""
    corrections: list[Tensor]
    """Under SCAFFOLD, what is added to each gradient; otherwise empty."""

    @classmethod
    def starting_at(
        cls, parameters: list[Tensor], corrections: list[Tensor], settings: StepSettings
    ) -> "Descent":
        is_anchored = settings.proximal_mu or corrections
        anchors = [each.detach().clone() for each in parameters] if is_anchored else []
        return cls(
            parameters, [torch.zeros_like(each) for each in parameters], anchors, corrections
        )

    def step(self, loss: Tensor, settings: StepSettings) -> None:
        """Move the parameters against the gradient of `loss`. Every value moves by itself."""
        parameters = self.parameters
        for parameter in parameters:
            parameter.grad = None
        loss.backward()
        with torch.no_grad():
            gradients = [_dense_gradient(parameter) for parameter in parameters]
            for place, gradient in enumerate(gradients):
                if settings.proximal_mu:
                    gradient.add_(
                        parameters[place] - self.anchors[place], alpha=settings.proximal_mu
                    )
                if self.corrections:
                    gradient.add_(self.corrections[place])
            # The function behind torch.optim.SGD, whose first use would load torch's compiler.
            torchs_sgd(
                parameters,
                gradients,
                self.momenta,
                fused=all(parameter.dtype == torch.float32 for parameter in parameters),
                lr=settings.learning_rate,
                momentum=settings.momentum,
                weight_decay=settings.weight_decay,
                dampening=0.0,
                nesterov=False,
                maximize=False,
            )

    def control_variate(self, steps: int, settings: StepSettings) -> list[Tensor]:
        """Under SCAFFOLD, one model's new cᵢ after its last step; otherwise empty."""
        length = steps * settings.learning_rate
        return [
            (start - end.detach()) / length - correction
            for start, end, correction in zip(
                self.anchors, self.parameters, self.corrections, strict=False
            )
        ]

    def of_rows(self, rows: Any) -> "Descent":
        """The tensors of some models of a stack."""
        return Descent(*([tensor[rows] for tensor in kind] for kind in self))


def sgd(
    model: nn.Module,
    inputs: Tensor,
    labels: Tensor,
    config: Mapping[str, Any],
    forward: Callable[[Tensor], Tensor] | None = None,
    loss_of: Loss = functional.cross_entropy,
    redraw: Redraw | None = None,
) -> Metrics:
    """Train one model in place, with the terms for which the strategy has sent what they need."""
    forward, settings = forward or model, StepSettings.of(config)
    trained = {name: each for name, each in model.named_parameters() if each.requires_grad}
    by_name = control_variates.corrections(config)
    corrections = [by_name[name] for name in trained] if by_name else []
    descent, losses = Descent.starting_at([*trained.values()], corrections, settings), []
    cuts = minibatch_cuts(len(labels), config)
    for epoch, order in enumerate(epoch_orders(len(labels), config)):
        if epoch and redraw:
            inputs, labels = redraw(epoch)
        shuffled = (each[order] if epoch else each for each in (inputs, labels))
        for batch, targets in zip(*(each.tensor_split(cuts) for each in shuffled), strict=True):
            loss = loss_of(forward(batch), targets)
            descent.step(loss, settings)
            losses.append(loss.detach())
    control = dict(zip(trained, descent.control_variate(len(losses), settings), strict=False))
    return {
        "train_loss": torch.stack(losses).mean().item(),
        **control_variates.kept(config, control),
    }


def epoch_orders(samples: int, config: Mapping[str, Any]) -> Iterator[Ints]:
    """The order of a job's samples in each epoch. A buffer is in random order to begin with."""
    order = np.arange(samples)
    for epoch in range(config["epochs"]):
        if epoch:
            order = order[stream(config["seed"], "epoch", epoch).permutation(samples)]
        yield order


def minibatch_cuts(samples: int, config: Mapping[str, Any]) -> list[int]:
    """Where an epoch is cut. A last lone sample, which BatchNorm cannot take, is not cut off."""
    size = config["batch_size"]
    return list(range(size, samples - (size > 1), size))


def _dense_gradient(parameter: Tensor) -> Tensor:
    """Zero for a parameter that the batch did not use. An embedding's gradient may be sparse."""
    if parameter.grad is None:
        return torch.zeros_like(parameter)
    return parameter.grad.to_dense() if parameter.grad.is_sparse else parameter.grad
