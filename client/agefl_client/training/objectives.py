"""What a model's outputs mean: how they are scored against targets, and what they predict."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from torch import Tensor
from torch.nn import functional

from agefl_sim.errors import InputError

Loss = Callable[[Tensor, Tensor], Tensor]
"""The mean loss of a batch, from its outputs and its targets."""
IGNORED = -100
"""The label of a position that counts neither in the loss nor in the accuracy, as in torch."""


class Objective(NamedTuple):
    """A loss, and the predictions that go with it."""

    loss: Loss
    predict: Callable[[Tensor], Tensor]
    has_accuracy: bool
    """Whether a prediction is a class, and so is right or wrong."""


def objective_for(loss: str | Loss, outputs: Tensor, targets: Tensor) -> Objective:
    """The objective that `learning.loss` names, from a few outputs and all training targets.

    Raises:
        InputError: If the outputs do not fit the targets.
    """
    if not isinstance(loss, str):
        value = loss(outputs, targets[: len(outputs)])
        if not isinstance(value, Tensor) or value.ndim:
            raise InputError("learning.loss must return one number for a batch, as a tensor")
        try:
            classes = targets[:, 0] if targets.shape[1:] == (1,) else targets
            return _class_scores(outputs, classes)._replace(loss=loss)
        except InputError:
            return Objective(loss, Tensor.detach, has_accuracy=False)
    shape, fits = targets.shape[1:], outputs.shape[1:].numel() == targets.shape[1:].numel()
    has_one_logit = fits and not shape and targets.max() <= 1
    if loss == "cross-entropy" and not has_one_logit:
        return _class_scores(outputs, targets)
    if not fits:
        raise InputError(
            f"under the loss {loss} it needs one output for each target, but it gives a sample "
            f"the shape {tuple(outputs.shape[1:])}, and a target has {tuple(shape)}"
        )
    if loss == "mse":
        return Objective(
            partial(_value_by_value, functional.mse_loss),
            lambda outputs: outputs.reshape(-1, *shape),
            has_accuracy=False,
        )
    return Objective(
        partial(_value_by_value, functional.binary_cross_entropy_with_logits),
        lambda outputs: (outputs.reshape(-1, *shape) > 0).long(),
        has_accuracy=bool(((targets == 0) | (targets == 1)).all()),
    )


def _value_by_value(loss: Loss, outputs: Tensor, targets: Tensor) -> Tensor:
    return loss(outputs.reshape(targets.shape), targets.to(outputs.dtype))


def _class_scores(outputs: Tensor, labels: Tensor) -> Objective:
    """A score for each class, for each sample or for each of its positions.

    Sequence models put the classes last, and image models first. The shapes tell which.
    """
    positions, given = labels.shape[1:], outputs.shape[1:]
    axes = [-1] * (given[:-1] == positions) + [1] * (given[1:] == positions)
    if not (given and axes) or labels.is_floating_point():
        wanted = ", ".join(["samples", *map(str, positions), "classes"])
        hint = "; store one-hot labels as class numbers, or for several labels set learning.loss = "
        hint = f'{hint}"binary"' if len(positions) == 1 and labels.max() == 1 else ""
        raise InputError(f"it must give ({wanted}) scores, not shape {tuple(outputs.shape)}{hint}")
    axis = axes[0] if len(positions) == 1 else axes[-1]
    if outputs.shape[axis] <= (label := int(labels.max())):
        raise InputError(
            f"it scores {outputs.shape[axis]} classes, but a label is {label}; give it one output "
            "for each class"
        )
    loss = partial(_by_position, axis) if positions else functional.cross_entropy
    return Objective(loss, lambda outputs: outputs.argmax(axis), has_accuracy=True)


def _by_position(axis: int, outputs: Tensor, labels: Tensor) -> Tensor:
    """The mean over the positions that count, or 0 if none does."""
    scores = outputs.movedim(axis, -1).flatten(end_dim=-2)
    summed = functional.cross_entropy(scores, labels.flatten(), reduction="sum")
    return summed / (labels != IGNORED).sum().clamp(min=1)
