"""The built-in local training: minibatch SGD with momentum, with FedProx's and SCAFFOLD's terms."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.sgd import sgd as torchs_sgd

from agefl_client.protocol import CONTROL
from agefl_client.training import control_variates
from agefl_client.training.job import Metrics, Redraw
from agefl_client.training.objectives import Loss
from agefl_sim.seeds import stream

Trainer = Callable[[nn.Module, Tensor, Tensor, Mapping[str, Any]], Metrics | None]
"""Trains a model in place on a buffer's inputs and labels, and returns its metrics."""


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
    for batch, targets in minibatches(inputs, labels, config, redraw):
        loss = loss_of(forward(batch), targets)
        descent.step(loss, settings)
        losses.append(loss.detach())
    starts = dict(zip(trained, descent.anchors, strict=False))
    control = control_variates.renewed(config, starts, trained, len(losses))
    return {
        "train_loss": torch.stack(losses).mean().item(),
        **control_variates.kept(config, control),
    }


def minibatches(
    inputs: Tensor, labels: Tensor, config: Mapping[str, Any], redraw: Redraw | None
) -> Iterator[tuple[Tensor, Tensor]]:
    """The inputs and labels of each step of a job, through all its epochs."""
    size, order = config["batch_size"], torch.arange(len(labels))
    # A last batch of one sample, which BatchNorm cannot take, joins the batch before it.
    cuts = list(range(size, len(labels) - (size > 1), size))
    shuffled = inputs, labels  # A buffer is in random order to begin with.
    for epoch in range(config["epochs"]):
        if epoch > 0:
            order = order[stream(config["seed"], "epoch", epoch).permutation(len(labels))]
            inputs, labels = redraw(epoch) if redraw else (inputs, labels)
            shuffled = inputs[order], labels[order]
        yield from zip(*(each.tensor_split(cuts) for each in shuffled), strict=True)


def _dense_gradient(parameter: Tensor) -> Tensor:
    """Zero for a parameter that the batch did not use. An embedding's gradient may be sparse."""
    if parameter.grad is None:
        return torch.zeros_like(parameter)
    return parameter.grad.to_dense() if parameter.grad.is_sparse else parameter.grad
