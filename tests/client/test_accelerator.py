"""What can be known about training on a GPU without one.

torch's fake tensors refuse an operation on two devices, as real ones do. `meta` plays the GPU.
"""

import pytest
import torch
from torch import nn
from torch._subclasses.fake_tensor import DataDependentOutputException, FakeTensorMode

import agefl
from agefl.comparison import batch
from agefl.scenario.experiment import load
from agefl_client import accelerator
from agefl_client.parts import Parts
from agefl_client.protocol import Assignment
from agefl_client.settings import Learning
from agefl_client.task import Task
from agefl_client.training.stack import Stack
from agefl_sim.errors import Note

GPU = torch.device("meta")


def with_statistics():
    """In float64, since the fused step of float32 has no fake kernel."""
    layers = (nn.Conv2d(1, 2, 28), nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(2, 10))
    return nn.Sequential(*layers).double()


def task_on_a_gpu(monkeypatch, memory_bytes, drift=None, **settings):
    task = Task(Learning(**settings), Parts(model=with_statistics, drift=drift), devices=3, seed=0)
    monkeypatch.setattr(accelerator, "_bytes_for_a_run", lambda device: memory_bytes)
    assert len(task.partitions) == 3  # They are drawn from real labels.
    task.runner.device = GPU
    task.runner.own_copy()  # A fake model cannot be moved.
    return task


def jobs_of(task):
    start, sent = task.runner.tensors.initial_state, {"proximal-mu": 0.1, "epochs": 2}
    blank = Assignment(*[1] * len(Assignment._fields))._replace(scripted_epochs=0)
    return [
        task.prepare(blank._replace(device=device, buffer_samples=samples), start, sent)
        for device, samples in enumerate((40, 36, 40))
    ]


@pytest.mark.parametrize(
    ("memory_bytes", "options", "data_is_on"),
    [
        (1e9, {}, "meta"),
        (1e9, {"augment": "crop-flip"}, "meta"),
        (1e9, {"drift_deg_per_s": 1}, "meta"),
        (1e9, {"drift": lambda inputs, times_s: inputs + times_s.view(-1, 1, 1, 1)}, "cpu"),
        (1e6, {}, "cpu"),
    ],
)
def test_no_tensor_of_a_job_is_on_the_wrong_device(monkeypatch, memory_bytes, options, data_is_on):
    task = task_on_a_gpu(monkeypatch, memory_bytes, **options)
    assert task._training_set_at_hand.inputs.device.type == data_is_on
    with FakeTensorMode(allow_non_fake_inputs=True):
        jobs = jobs_of(task)
        stack = Stack(task.runner, jobs, task, task.objective.loss)
        stack.train()
        assert stack.steps.device.type == "cpu" and stack.loss_sums.device == GPU
        # One job by itself gets as far as reading its loss, which a fake tensor does not hold.
        with pytest.raises(agefl.RunError, match=DataDependentOutputException.__name__):
            task.train(jobs[0])
        stack.inputs = stack.inputs.cpu()
        with pytest.raises(RuntimeError, match="device"):
            stack.train()


def test_apples_gpu_is_a_device_like_any_other(monkeypatch):
    monkeypatch.setattr(torch.mps, "device_count", lambda: 0)
    with pytest.raises(agefl.InputError, match="torch finds no mps device"):
        agefl.run(overrides={"learning.device": "mps"})
    monkeypatch.setattr(torch.mps, "device_count", lambda: 1)
    assert Task(Learning(device="mps"), Parts(), devices=1, seed=0).runner.device.type == "mps"


def test_a_comparison_puts_four_runs_on_a_gpu_at_most(monkeypatch):
    started = []
    monkeypatch.setattr(
        "joblib.Parallel", lambda count, **_: started.append(count) or (lambda _: ())
    )
    for changes in ({}, {"learning.device": "cuda", "timing_only": True}):
        list(batch.fill_folders([batch.PlannedRun(load("demo", changes), None)] * 9, 8, None, ""))
    on_a_gpu = batch.PlannedRun(load("demo", {"learning.device": "cuda"}), None)
    with pytest.warns(Note, match="4 runs go at a time, and not 8"):
        list(batch.fill_folders([on_a_gpu] * 9, 8, None, ""))
    assert started == [8, 8, 4]
