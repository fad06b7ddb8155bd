"""`learning.backend = "batched"` gives what training one job at a time gives."""

import copy
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from flwr.serverapp.strategy import FedAvg
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from safetensors.torch import load_file
from torch import nn

import agefl
from agefl.execution.dispatch import execute
from agefl.process.threads import worker_pool
from agefl.progress import silent
from agefl.scenario.experiment import load
from agefl_client import accelerator
from agefl_client.models.runner import Runner
from agefl_client.settings import Learning
from agefl_client.training.job import LocalJob
from agefl_client.training.sgd import sgd
from agefl_client.training.stack import Footprint, Stack
from agefl_client.training.stacked_updates import UpdateRows
from agefl_sim.errors import Note
from tests import plugins
from tests.support import BLOBS, LATE, SMALL, played, without_job_metrics

BATCHED = {"learning.backend": "batched"}
WITH_LATE_UPDATES = SMALL | LATE | {"network.buffer_samples": 256}
CONFIG = {
    "epochs": 1,
    "batch_size": 4,
    "learning_rate": 0.05,
    "momentum": 0.9,
    "weight_decay": 0.01,
}


def convolutional(norm):
    layers = (nn.Unflatten(1, (2, 2, 2)), nn.Conv2d(2, 4, 1), norm, nn.Tanh(), nn.Flatten())
    return nn.Sequential(*layers, nn.Linear(16, 3))


class Unusual(nn.Module):
    """Has a frozen layer, a shared one, a tied one, an unused one, and a buffer that it assigns."""

    def __init__(self):
        super().__init__()
        self.frozen = nn.Linear(8, 8).requires_grad_(False)
        self.first = self.again = nn.Linear(8, 8)
        self.tied = nn.Linear(8, 8)
        self.tied.weight = self.first.weight
        self.unused, self.output = nn.Linear(2, 2), nn.Linear(8, 3)
        self.register_buffer("centre", torch.zeros(8))

    def forward(self, inputs):
        if self.training:
            self.centre = 0.5 * (self.centre + inputs.mean(dim=0))
        hidden = self.again(self.first(self.frozen(inputs - self.centre)).tanh())
        return {"logits": self.output(self.tied(hidden))}


MODELS = {
    "BatchNorm": lambda: convolutional(nn.BatchNorm2d(4)),
    "GroupNorm": lambda: convolutional(nn.GroupNorm(2, 4)),
    "unusual": Unusual,
}


@pytest.fixture(autouse=True, scope="module")
def _with_a_runs_one_torch_thread():
    with worker_pool(1):
        yield


def runner_of(model):
    return Runner(model, torch.randn(2, 8), 3, "cpu")


class Samples:
    """Stands in for a task."""

    redraws = False
    generator = torch.Generator().manual_seed(0)
    inputs, labels = torch.randn(99, 8, generator=generator), torch.arange(99) * 7 % 3

    def __init__(self, runner):
        self.runner = runner

    def draw(self, jobs, epoch):
        numbers = np.concatenate([job.numbers for job in jobs])
        return self.runner.cast(self.inputs[numbers]), self.labels[numbers]


def job_of(runner, samples, seed=0, **config):
    numbers, config = 20 * seed + np.arange(samples), CONFIG | {"seed": seed} | config
    return LocalJob(runner.tensors.initial_state, numbers, np.zeros(samples), config, samples)


def stacked(runner, jobs):
    stack = Stack(runner, jobs, Samples(runner), nn.functional.cross_entropy)
    stack.train()
    return stack.results(may_stay=False)


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=12)
@given(
    sizes=st.lists(st.tuples(st.integers(2, 14), st.integers(1, 2)), min_size=1, max_size=4),
    mu=st.sampled_from([0, 0.5]),
)
def test_a_stack_trains_each_job_as_if_it_were_alone(name, sizes, mu):
    torch.manual_seed(0)
    runner = runner_of(MODELS[name]().double())
    jobs = []
    for seed, (samples, epochs) in enumerate(sizes):
        job = job_of(runner, samples, seed, epochs=epochs, **{"proximal-mu": mu})
        start = {key: values + seed % 2 for key, values in job.start.items()}
        jobs.append(job._replace(start=start))
    for job, result in zip(jobs, stacked(runner, jobs), strict=True):
        alone = runner.fresh(job.start).train()
        metrics = sgd(alone, *Samples(runner).draw([job], 0), job.config, runner.forward(alone, 0))
        assert result.metrics == pytest.approx(metrics, rel=1e-5)
        assert result.state.keys() == job.start.keys()
        for key, values in result.state.items():
            np.testing.assert_allclose(values, alone.state_dict()[key], atol=1e-9, err_msg=key)


def test_each_job_drops_out_its_own_share_of_the_inputs():
    runner = runner_of(nn.Sequential(nn.Dropout(0.3), nn.Linear(8, 3)))
    job = job_of(runner, 1, weight_decay=0)
    first, again = (stacked(runner, [job] * 500) for _ in range(2))
    # The weights of an input that was dropped get no gradient.
    dropped = np.array([(each.state["1.weight"] == job.start["1.weight"])[0] for each in first])
    assert dropped.mean() == pytest.approx(0.3, abs=0.03) and len(np.unique(dropped, axis=0)) > 100
    assert [each.metrics for each in first] == [each.metrics for each in again]


class OwnSettings(FedAvg):
    """Sends two learning rates, two batch sizes, and to device 2 epochs that cannot be run."""

    def configure_train(self, server_round, arrays, config, grid):
        messages = list(super().configure_train(server_round, arrays, config, grid))
        for message in messages:
            device, message.content = message.metadata.dst_node_id, copy.deepcopy(message.content)
            message.content["config"]["learning_rate"] = 0.01 * (1 + device % 2)
            message.content["config"]["batch_size"] = 16 if device < 4 else 10
            message.content["config"]["epochs"] = [1, 2, 0.5, 1, 3, 1][device]
        return messages


@pytest.mark.parametrize(
    "changes",
    [
        {"learning.model": "cnn", "learning.dataset": "mnist-sample", "rounds": 1},
        {"learning.model": "tests.plugins:normalised", "strategy.name": "FedProx"},
        {"network.buffer_samples": [64, 17, 40, 64, 5, 33], "learning.epochs": 2},
        WITH_LATE_UPDATES,
        WITH_LATE_UPDATES | {"strategy.name": "DampedAvg"},
        {"network.buffer_samples": [64, 17, 40, 64, 5, 33], "strategy.name": "FedAvgM"},
        {"strategy.name": "FedMedian"},
        {"learning": {"augment": "tests.plugins:jittered", "epochs": 3, "batch_size": 24}},
        WITH_LATE_UPDATES | {"strategy.name": "SCAFFOLD", "learning.epochs": 2},
        WITH_LATE_UPDATES | {"compression": {"name": "top-k", "ratio": 0.3}},
        {"strategy.name": OwnSettings},
        {"learning.model": Unusual},
    ],
)
def test_a_batched_run_gives_the_threads_model_and_tables(changes):
    objects = {key: value for key, value in changes.items() if isinstance(value, type)}
    base = BLOBS | {key: value for key, value in changes.items() if key not in objects}
    threads, batched = played(base, **objects), played(base | BATCHED, **objects)
    assert threads.summary["jobs_trained"] == "one at a time"
    assert batched.summary["jobs_trained"] == "batched"
    assert_frame_equal(batched.updates, threads.updates, rtol=1e-3, atol=1e-4)
    assert without_job_metrics(batched).equals(without_job_metrics(threads))
    models = [load_file(each.folder / "model.safetensors") for each in (threads, batched)]
    torch.testing.assert_close(*models, rtol=1e-3, atol=2e-5)


def test_updates_stay_in_their_stack_until_the_round_closes_and_no_longer(monkeypatch):
    stacks, alive, fetched, results = [], [], [], Stack.results

    def noting(stack, may_stay):
        alive.append(sum(each() is not None for each in stacks))
        trained = results(stack, may_stay)
        stacks.append(weakref.ref(trained[0].in_a_stack.arrays["weight"].stack))
        return trained

    fetch = UpdateRows.fetch
    monkeypatch.setattr(Stack, "results", noting)
    monkeypatch.setattr(UpdateRows, "fetch", lambda *which: fetched.append(1) or fetch(*which))
    played(BLOBS | BATCHED)
    assert stacks and not fetched
    assert "cached" in set(played(BLOBS | BATCHED | WITH_LATE_UPDATES).updates.fate)
    assert fetched and not any(alive)


def test_updates_that_find_no_room_give_the_same_model(monkeypatch):
    monkeypatch.setattr(accelerator, "bytes_for_a_stack", lambda device: 25_000)
    staying = load_file(played(BLOBS | BATCHED).folder / "model.safetensors")
    monkeypatch.setattr(accelerator, "has_room_for_updates", lambda *_: False)
    monkeypatch.setattr(UpdateRows, "weighted_sum", None)  # No update is left in a stack.
    torch.testing.assert_close(
        load_file(played(BLOBS | BATCHED).folder / "model.safetensors"), staying
    )


def test_one_seed_gives_one_batched_model_for_any_workers(monkeypatch):
    monkeypatch.setattr(accelerator, "bytes_for_a_stack", lambda device: 25_000)
    base = BLOBS | BATCHED | {"learning.model": "tests.plugins:with_dropout"}
    hashes = {played(base, workers=workers).summary["model_sha256"] for workers in (1, 2, 5)}
    assert len(hashes) == 1


@pytest.mark.parametrize(("jobs_that_fit", "sizes"), [(0.5, [1] * 6), (4.5, [4, 2]), (9, [6])])
def test_stacks_are_as_large_as_the_memory_allows(monkeypatch, jobs_that_fit, sizes):
    # 27 parameters five times over, 16 inputs kept with their gradients, and 64 samples.
    job_bytes, seen, train = 4 * (5 * 27 + 2 * 16 * 8 + 64 * 8), [], Stack.train
    assert Footprint(runner_of(plugins.linear())).bytes_of(64, 16) == job_bytes
    monkeypatch.setattr(accelerator, "bytes_for_a_stack", lambda _: jobs_that_fit * job_bytes)
    monkeypatch.setattr(Stack, "train", lambda stack: seen.append(len(stack.jobs)) or train(stack))
    played(BLOBS | BATCHED | {"rounds": 1})
    assert seen == sizes


class Branching(nn.Linear):
    def forward(self, inputs):
        return super().forward(inputs if inputs.sum() > 0 else 2 * inputs)


class WithAList(nn.Linear):
    def __init__(self):
        super().__init__(8, 3)
        self.kept = [self.weight]

    def forward(self, inputs):
        return inputs @ self.kept[0].T + self.bias


class Counting(nn.Linear):
    def __init__(self):
        super().__init__(8, 3)
        self.register_buffer("passes", torch.zeros(()), persistent=False)

    def forward(self, inputs):
        self.passes += 1
        return super().forward(inputs)


@pytest.mark.parametrize(
    ("objects", "reason"),
    [
        ({"learning_trainer": sgd}, "learning.trainer is your own"),
        ({"learning_model": lambda: Branching(8, 3)}, "data-dependent control flow"),
        ({"learning_model": WithAList}, "through a reference of its own"),
        ({"learning_model": Counting}, "not in its state dict"),
    ],
)
def test_what_cannot_be_stacked_is_trained_one_job_at_a_time(objects, reason):
    with pytest.warns(Note, match=reason):
        summary = played(BLOBS | BATCHED, **objects).summary
    assert summary["jobs_trained"] == "one at a time" and reason in summary["not_batched_because"]
    assert summary["model_sha256"] == played(BLOBS, **objects).summary["model_sha256"]


def test_a_stack_that_runs_out_of_memory_loses_no_job(monkeypatch):
    train = Stack.train

    def full_in_round_2(stack):
        if stack.jobs[0].config["round"] == 2:
            raise torch.OutOfMemoryError
        train(stack)

    monkeypatch.setattr(Stack, "train", full_in_round_2)
    with pytest.warns(Note, match="did not fit"):
        results = played(BLOBS | BATCHED)
    assert results.summary["jobs_trained"] == "partly batched"
    assert set(results.updates["fate"]) == {"on_time"}


def test_a_job_that_diverges_spoils_no_other_in_its_stack(monkeypatch):
    runner = runner_of(MODELS["BatchNorm"]())
    jobs = [job_of(runner, 8, seed) for seed in range(3)]
    monkeypatch.setattr(Samples, "inputs", Samples.inputs.index_fill(0, torch.tensor(20), np.nan))
    losses = [each.metrics["train_loss"] for each in stacked(runner, jobs)]
    assert np.isnan(losses).tolist() == [False, True, False]


def test_kernels_are_repeatable_for_a_run_on_cuda_and_no_longer(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)

    def flags():
        return torch.are_deterministic_algorithms_enabled(), torch.backends.cudnn.benchmark

    with accelerator.repeatable_kernels("cpu"):
        assert flags() == (False, True)
    with accelerator.repeatable_kernels("cuda:1"):
        assert flags() == (True, False)
    assert flags() == (False, True)


def test_other_engines_refuse_the_batched_backend():
    with pytest.raises(agefl.InputError, match=r"learning\.backend: .* needs the local engine"):
        execute(load("demo", BATCHED), Path(), silent, 1, connect=list)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, False),
        ({"device": "mps"}, False),
        ({"device": "cuda:1"}, True),
        ({"device": "cuda", "trainer": "mine:train"}, False),
        ({"device": "cuda", "backend": "threads"}, False),
        ({"backend": "batched"}, True),
    ],
)
def test_by_default_only_the_built_in_trainer_on_cuda_is_batched(settings, expected):
    assert Learning(**settings).is_batched_locally is expected
