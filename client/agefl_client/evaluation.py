"""Tests of a model on the server's test set."""

import math
from collections.abc import Iterable
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from agefl_client.protocol import State
from agefl_client.randomness import seeded
from agefl_client.task import Task
from agefl_sim.arrays import Floats
from agefl_sim.errors import blame

_MOST_SAMPLES, _MOST_OUTPUTS = 250, 2**24
"""In one batch. A language model has millions of outputs for a sample."""


class Score(NamedTuple):
    """A model's result on the test set. Where a prediction is no class, the accuracy is NaN."""

    accuracy: float
    loss: float
    metrics: dict[str, float]
    """Those of `learning.metrics`."""
    ignores_input: bool
    right: Floats
    counted: Floats
    """For each sample, the labels that were predicted rightly, and all of its labels."""


class _Batch(NamedTuple):
    loss: float
    right: Tensor
    counted: Tensor
    is_constant: bool
    outputs: Tensor
    """Only those of its first sample, unless the user's metrics need all."""


def batch_size_for(task: Task) -> int:
    """How many samples go through the model at once, outside training."""
    return min(max(_MOST_OUTPUTS // task.runner.outputs[0].numel(), 1), _MOST_SAMPLES)


def evaluate(task: Task, state: State, now_s: float, pool: Executor) -> Score:
    """Test a model on the data as it is at `now_s`."""
    test, runner, objective = task.data.test, task.runner, task.objective
    values, size = runner.values_of(state), batch_size_for(task)
    stored_inputs = task.test_set_at_hand.inputs

    @torch.no_grad()
    def batch_from(start: int) -> _Batch:
        stored, targets = stored_inputs[start : start + size], test.labels[start : start + size]
        inputs = task.preparation.collected(stored, np.full(len(stored), now_s), start)
        forward = runner.forward(runner.loaded(values).eval(), start)
        with blame(f"learning.model {task.settings.model}"):
            outputs = forward(runner.cast(inputs).to(runner.device)).cpu()
        right = counts = torch.ones_like(targets, dtype=torch.bool)
        if objective.has_accuracy:
            right, counts = objective.predict(outputs).view_as(targets) == targets, targets >= 0
        with blame(f"learning.loss {task.settings.loss}"):
            loss = objective.loss(outputs if task.parts.loss else outputs.double(), targets).item()
        per_sample = (each.reshape(len(targets), -1).sum(dim=1) for each in (right, counts))
        kept = outputs if task.parts.metrics else outputs[:1].clone()
        return _Batch(loss, next(per_sample), next(per_sample), _are_alike(outputs), kept)

    batches = list(pool.map(batch_from, range(0, len(test), size)))
    right = torch.cat([each.right for each in batches]).numpy().astype(float)
    counted = torch.cat([each.counted for each in batches]).numpy().astype(float)
    outputs = torch.cat([each.outputs for each in batches])
    labels = max(float(counted.sum()), 1)
    return Score(
        accuracy=float(right.sum()) / labels if objective.has_accuracy else math.nan,
        loss=sum(each.loss * int(each.counted.sum()) for each in batches if each.counted.any())
        / labels,
        metrics=_own_metrics(task, outputs),
        ignores_input=all(each.is_constant for each in batches) and _are_alike(outputs),
        right=right,
        counted=counted,
    )


def device_accuracies(task: Task, score: Score, devices: Iterable[int]) -> list[float]:
    """For some devices, the accuracy on their own test samples, or else on their mix of classes."""
    train, test = task.data.train, task.data.test
    by_owner = task.settings.partition == "natural" and test.owners is not None
    held, tested = (train.owners, test.owners) if by_owner else (train.classes, test.classes)
    if not task.objective.has_accuracy or held is None or tested is None:
        return [math.nan for _ in devices]
    # A group is an owner or a class. Each training sample counts as its group's mean test sample.
    groups = np.unique(np.concatenate([held, tested]), return_inverse=True)[1]
    held, tested = np.split(groups, [len(held)])
    sizes = np.bincount(tested, minlength=groups.max() + 1).clip(min=1)
    right = (np.bincount(tested, score.right, len(sizes)) / sizes)[held]
    counted = (np.bincount(tested, score.counted, len(sizes)) / sizes)[held]
    parts = (task.partitions[device] for device in devices)
    return [right[own].sum() / (counted[own].sum() or math.nan) for own in parts]


def _own_metrics(task: Task, outputs: Tensor) -> dict[str, float]:
    if task.parts.metrics is None:
        return {}
    with seeded(task.seed), blame(f"learning.metrics {task.settings.metrics}"):
        metrics = task.parts.metrics(outputs, task.data.test.labels.clone())
        return {str(name): float(value) for name, value in metrics.items()}


def _are_alike(outputs: Tensor) -> bool:
    return bool(torch.allclose(outputs, outputs[:1], rtol=1e-5, atol=1e-7))
