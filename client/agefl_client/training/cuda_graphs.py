"""A stack's jobs trained side by side on CUDA streams, with each step replayed as a CUDA graph.

Under `vmap`, convolutions become grouped ones, and those are slow for a large model. Here each job
keeps the ordinary kernels, and a graph launches all those of a step without running any Python.

A graph reads and writes fixed addresses. So each stream has tensors of its own, into which a job is
copied from its row of the stack, and from which it is copied back when it is done.
"""

import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import cast

import torch
from torch import Tensor

from agefl_client.models.runner import Runner
from agefl_client.training.sgd import Descent, StepSettings
from agefl_client.training.stack import Footprint, Stack

_STREAMS = 4
_LEAST_ACTIVATION_BYTES = 2**20
"""Of one sample. Below this, `vmap` is faster."""


def suit(runner: Runner, footprint: Footprint) -> bool:
    """Whether to train this model's stacks with graphs.

    A graph would repeat the random numbers that Python drew while it was captured. And only the
    fused step, which is for float32, reads its rate on the GPU.
    """
    types = {runner.tensors.types[name] for name in runner.tensors.trained}
    can_capture = runner.device.type == "cuda" and not runner.is_random and types == {torch.float32}
    return can_capture and footprint.activation_bytes >= _LEAST_ACTIVATION_BYTES


class GraphedStreams:
    """Trains stacks from one thread, and keeps its graphs for as long as their steps are alike."""

    def __init__(self) -> None:
        self.streams: list[_Stream] = []
        self.made_for: tuple[StepSettings, int] | None = None

    def train(self, stack: Stack) -> None:
        """Take every job through all its minibatches, as `Stack.train` does."""
        largest = stack.jobs[0]
        samples = min(largest.config["batch_size"], len(largest.numbers))
        if (needed := (stack.settings._replace(learning_rate=0), samples)) != self.made_for:
            self.streams, self.made_for = [], needed
        while len(self.streams) < min(len(stack.jobs), _STREAMS):
            self.streams.append(_Stream(stack, samples))
        main = torch.get_device_module(stack.runner.device).current_stream(stack.runner.device)
        for each in self.streams:
            each.stream.wait_stream(main)
        try:
            for row in range(len(stack.jobs)):
                self.streams[row % _STREAMS].train(stack, row)
        finally:
            for each in self.streams:
                main.wait_stream(each.stream)


class _Stream:
    """One CUDA stream, with the graph of a step on a minibatch of `samples`."""

    def __init__(self, stack: Stack, samples: int) -> None:
        runner, self.job_pass = stack.runner, stack.job_pass
        self.processor = torch.get_device_module(runner.device)
        self.stream = self.processor.Stream(runner.device)
        copies = partial(_copies_of, channels_last=runner.channels_last)
        self.descent = Descent(*map(copies, stack.descent.of_rows(0)))
        for parameter in self.descent.parameters:
            parameter.requires_grad_()
        self.buffers = copies(buffer[0] for buffer in stack.buffers)
        self.loss_sum = torch.zeros((), device=runner.device)
        # As a tensor, the rate can change from round to round without a new graph.
        self.rate = torch.zeros((), dtype=runner.float_type, device=runner.device)
        self.settings = stack.settings._replace(learning_rate=cast(float, self.rate))
        self.inputs, self.labels = stack.inputs[:samples].clone(), stack.labels[:samples].clone()
        self.replay = _captured(partial(self._step, self.inputs, self.labels), self.stream)

    def train(self, stack: Stack, row: int) -> None:
        """Queue all the work of one job. A minibatch of another size is stepped with no graph."""
        in_the_stack, buffers = stack.descent.of_rows(row), [each[row] for each in stack.buffers]
        with self.processor.stream(self.stream):
            for own, start in zip(self.descent, in_the_stack, strict=True):
                _copy(start, to=own)
            _copy(buffers, to=self.buffers)
            self.rate.fill_(stack.settings.learning_rate)
            self.loss_sum.zero_()
            for places in stack.minibatches(row):
                if self.replay and len(places) == len(self.inputs):
                    _copy(stack.samples_at(places), to=(self.inputs, self.labels))
                    self.replay()
                else:
                    self._step(*stack.samples_at(places))
                stack.steps[row] += 1
            _copy(self.descent.parameters, to=in_the_stack.parameters)
            _copy(self.buffers, to=buffers)
            stack.loss_sums[row] = self.loss_sum

    def _step(self, inputs: Tensor, labels: Tensor) -> None:
        loss, buffers = self.job_pass(self.descent.parameters, self.buffers, inputs, labels)
        self.descent.step(loss, self.settings)
        self.job_pass.require_no_stray_gradient()
        _copy(buffers, to=self.buffers)
        self.loss_sum += loss.detach()


def _captured(step: Callable[[], None], stream: torch.cuda.Stream) -> Callable[[], None] | None:
    """A function that replays a step, unless the step has to wait for the GPU.

    A capture that fails leaves torch's allocator and generator unusable, so a trial comes first.
    It is also the warm-up that cuDNN and cuBLAS need.
    """
    stream.wait_stream(torch.cuda.current_stream(stream.device))
    with torch.cuda.stream(stream):
        before = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(action="ignore"):  # torch calls this mode a prototype.
            torch.cuda.set_sync_debug_mode("error")
        try:
            step()
        except RuntimeError:
            return None
        finally:
            torch.cuda.set_sync_debug_mode(before)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            step()
    return graph.replay


def _copies_of(tensors: Iterable[Tensor], channels_last: bool) -> list[Tensor]:
    layouts = {4: torch.channels_last} if channels_last else {}
    return [
        each.clone(memory_format=layouts.get(each.ndim, torch.contiguous_format))
        for each in tensors
    ]


@torch.no_grad()
def _copy(sources: Iterable[Tensor], to: Iterable[Tensor]) -> None:
    for source, target in zip(sources, to, strict=True):
        target.copy_(source)
