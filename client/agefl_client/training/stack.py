"""Several jobs trained as one stacked model, with `torch.func.vmap`.

Every parameter and buffer gets a first axis, with a row for each job. The jobs' losses are added,
so one backward pass gives each row the gradient of its own loss, and the step is that of `sgd`.

Jobs step together whenever their next minibatches have one size. Nothing is padded, so BatchNorm
sees exactly the samples that it would see in a job by itself.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count, pairwise
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.func import vmap

from agefl_client.models.runner import Runner
from agefl_client.models.tensors import copy_of
from agefl_client.stacked_arrays import StackedArray
from agefl_client.training import control_variates
from agefl_client.training.job import CLIPPING_NORM, InAStack, LocalJob, Trained
from agefl_client.training.job_pass import JobPass
from agefl_client.training.objectives import Loss
from agefl_client.training.sgd import Descent, StepSettings, epoch_orders, minibatch_cuts
from agefl_client.training.stacked_updates import UpdateRows
from agefl_sim.arrays import Ints

Rows = slice | list[int]
"""Some jobs of a stack. A slice picks them without a copy."""
_COPIES_OF_A_MODEL = 5
"""A job's values, their gradients and a copy of those, their momenta, and FedProx's anchors."""
_COPIES_OF_ACTIVATIONS = 2
"""Those that the forward pass keeps, and their gradients."""


class Source(Protocol):
    """Where jobs' samples come from: a `Task`."""

    @property
    def redraws(self) -> bool:
        """Whether a job's samples differ from epoch to epoch."""

    def draw(self, jobs: Sequence[LocalJob], epoch: int) -> tuple[Tensor, Tensor]:
        """The inputs and labels of some jobs, one after the other, where the model is."""


class Stack:
    """Jobs with the same `StepSettings`. They are cheapest in the order of their sizes."""

    def __init__(
        self, runner: Runner, jobs: Sequence[LocalJob], source: Source, loss_of: Loss
    ) -> None:
        self.source, self.job_pass = source, JobPass(runner, loss_of)
        self.runner, self.jobs, self.settings = runner, jobs, StepSettings.of(jobs[0].config)
        self.inputs, self.labels = source.draw(jobs, 0)
        self._ends = np.cumsum([len(job.numbers) for job in jobs]).tolist()
        self.starts = runner.tensors.stacked([job.start for job in jobs], runner.device)
        self.tensors = {
            name: start.clone(memory_format=torch.contiguous_format)
            for name, start in self.starts.items()
        }
        trained = [self.tensors[name] for name in runner.tensors.trained]
        by_job = [control_variates.corrections(job.config) for job in jobs]
        names = runner.tensors.trained if self.settings.has_control_variates else []
        corrections = [torch.stack([each[name] for each in by_job]) for name in names]
        self.descent = Descent.starting_at(trained, corrections, self.settings)
        self.buffers = [self.tensors[name] for name in runner.tensors.buffers]
        self.loss_sums = torch.zeros(len(jobs), device=runner.device)
        self.steps = torch.zeros(len(jobs))
        self._seeds = count(jobs[0].config["seed"])

    def train(self) -> None:
        """Take every job through all its minibatches.

        Raises:
            Exception: Whatever torch raises for a model that `vmap` cannot run.
        """
        for rows, places in self._joint_minibatches():
            self._step(rows, *self.samples_at(places))
            self.job_pass.require_no_stray_gradient()

    def minibatches(self, row: int) -> Iterator[Ints]:
        """For each step of one job, its places in `inputs`."""
        job, end = self.jobs[row], self._ends[row]
        size = len(job.numbers)
        bounds = [0, *minibatch_cuts(size, job.config), size]
        for epoch, order in enumerate(epoch_orders(size, job.config)):
            if epoch and self.source.redraws:
                own = slice(end - size, end)
                self.inputs[own], self.labels[own] = self.source.draw([job], epoch)
            places = order + (end - size)
            yield from (places[first:last] for first, last in pairwise(bounds))

    def samples_at(self, places: Ints) -> tuple[Tensor, Tensor]:
        """The inputs and labels at some places."""
        picked = torch.from_numpy(places).to(self.runner.device, non_blocking=True)
        return self.inputs[picked], self.labels[picked]

    def results(self, may_stay: bool) -> list[Trained]:
        """Each job's update and loss. Its parameters stay in the stack if they may.

        Those of a job that has diverged, or that must be clipped, are read at once.
        """
        names, results = self.runner.tensors, []
        updates = UpdateRows({name: self.tensors[name] for name in names.trained})
        like = {name: names.initial_state[name] for name in names.trained}
        buffers = {name: self.tensors[name].cpu() for name in names.buffers}
        losses, norms = (
            (self.loss_sums.cpu() / self.steps).tolist(),
            updates.change_norms(self.starts),
        )
        for row, job in enumerate(self.jobs):
            to_read, in_a_stack = buffers | updates.parameters, None
            if may_stay and math.isfinite(norms[row]) and CLIPPING_NORM not in job.config:
                to_read = buffers
                in_a_stack = InAStack(StackedArray.of_a_row(updates, row, like), norms[row])
            state = names.update_from(
                {name: each[row] for name, each in to_read.items()}, job.start
            )
            results.append(Trained(state, {"train_loss": losses[row]}, in_a_stack))
        if self.settings.has_control_variates:  # No state changes before all that can fail is done.
            controls = [self._new_control_variate(row) for row in range(len(self.jobs))]
            for job, result, control in zip(self.jobs, results, controls, strict=True):
                result.metrics.update(control_variates.kept(job.config, control))
        return results

    def _new_control_variate(self, row: int) -> dict[str, Tensor]:
        values = self.descent.of_rows(row).control_variate(int(self.steps[row]), self.settings)
        return dict(zip(self.runner.tensors.trained, values, strict=True))

    def _joint_minibatches(self) -> Iterator[tuple[Rows, Ints]]:
        """Each step's jobs, with a row of places in `inputs` for each.

        An epoch's odd last minibatch waits until no job has a full one.
        """
        queues = [self.minibatches(row) for row in range(len(self.jobs))]
        heads = {row: next(queue) for row, queue in enumerate(queues)}
        while heads:
            by_size = defaultdict(list)
            for row, places in heads.items():
                by_size[len(places)].append(row)
            full = by_size.get(self.jobs[0].config["batch_size"])
            for rows in [full] if full else by_size.values():
                is_a_run = rows[-1] - rows[0] + 1 == len(rows)
                places = np.array([heads[row] for row in rows])
                yield slice(rows[0], rows[-1] + 1) if is_a_run else rows, places
                for row in rows:
                    if (head := next(queues[row], None)) is None:
                        del heads[row]
                    else:
                        heads[row] = head

    def _step(self, rows: Rows, inputs: Tensor, labels: Tensor) -> None:
        descent = self.descent.of_rows(rows)
        parameters = [each.requires_grad_() for each in descent.parameters]
        buffers = [buffer[rows] for buffer in self.buffers]
        with self.runner.repeatable(next(self._seeds)):
            passes = vmap(self.job_pass, randomness="different")
            losses, buffers = passes(parameters, buffers, inputs, labels)
        descent.step(losses.sum(), self.settings)

        changed = list(zip(self.buffers, buffers, strict=True))
        if not isinstance(rows, slice):  # The step worked on copies.
            changed += zip(self.descent.parameters, parameters, strict=True)
            changed += zip(self.descent.momenta, descent.momenta, strict=True)
        for whole, part in changed:
            whole[rows] = part.detach()
        self.loss_sums[rows] += losses.detach()
        self.steps[rows] += 1


class Footprint:
    """An estimate of the memory that one job adds to a stack, from a trial pass."""

    def __init__(self, runner: Runner) -> None:
        model, sample, saved = copy_of(runner.model).train(), runner.sample, []
        weights = {each.untyped_storage().data_ptr() for each in model.parameters()}

        def note(tensor: Tensor) -> Tensor:
            if tensor.layout == torch.strided:
                saved.append(tensor.untyped_storage())
            return tensor

        with runner.repeatable(0), torch.autograd.graph.saved_tensors_hooks(note, lambda t: t):
            model(sample)
        sizes = {each.data_ptr(): each.nbytes() for each in saved}
        activations = sum(size for place, size in sizes.items() if place not in weights)
        self.model_bytes = _COPIES_OF_A_MODEL * sum(runner.tensors.bits.values()) / 8
        self.activation_bytes = _COPIES_OF_ACTIVATIONS * activations / len(sample)
        self.sample_bytes = sample[0].nbytes

    def bytes_of(self, samples: int, batch_size: int) -> float:
        """For a job of this many samples."""
        in_a_step = min(samples, batch_size) * self.activation_bytes
        return self.model_bytes + in_a_step + samples * self.sample_bytes
