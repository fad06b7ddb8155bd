"""Training on a real card. `benchmarks/gpu.py` runs these, and they skip without one."""

import math
from pathlib import Path

import pytest
import torch
from torch import nn

from agefl.execution.dispatch import execute
from agefl.scenario.experiment import load
from agefl_client.training import cuda_graphs
from tests.client.test_batching import Branching, OwnSettings, Unusual, assert_same_to_rounding
from tests.support import BLOBS, LATE, MNIST, SMALL, need, played, same_results

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

CUDA = {"learning.device": "cuda"}


def normalised_cnn(dropout=0):
    blocks = [(nn.Conv2d(inputs, 16, 3, 2), nn.BatchNorm2d(16), nn.Tanh()) for inputs in (1, 16)]
    layers = (*blocks[0], *blocks[1], nn.Flatten(), nn.Dropout(dropout), nn.Linear(576, 10))
    return nn.Sequential(*layers)


@pytest.fixture
def replays(monkeypatch):
    """Gets an entry for each step that a CUDA graph takes."""
    calls, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda one: calls.append(1) or replay(one))
    return calls


@pytest.fixture(params=["vmap", "graphs", "threads"])
def way(request, monkeypatch):
    """How jobs train on the card, whatever the size of the model."""
    least = 0 if request.param == "graphs" else math.inf
    monkeypatch.setattr(cuda_graphs, "_LEAST_ACTIVATION_BYTES", least)
    monkeypatch.setitem(
        CUDA, "learning.backend", "threads" if request.param == "threads" else "auto"
    )
    return request.param


@pytest.mark.parametrize(
    ("changes", "objects"),
    [
        (BLOBS | {"learning.model": "tests.plugins:normalised", "strategy.name": "FedProx"}, {}),
        (BLOBS | {"network.buffer_samples": [64, 17, 40, 64, 5, 33], "learning.epochs": 2}, {}),
        (SMALL | LATE | {"strategy.name": "FedMedian"}, {}),
        (BLOBS | {"strategy.name": "SCAFFOLD", "learning.learning_rate_decay": 0.7}, {}),
        (BLOBS | {"learning": {"augment": "tests.plugins:jittered", "epochs": 3}}, {}),
        (BLOBS, {"learning_model": Unusual}),
        (BLOBS, {"strategy_name": OwnSettings}),
        ({"rounds": 2, "scheduler.name": "fixed"}, {"learning_model": normalised_cnn}),
    ],
)
def test_a_gpu_gives_the_cpus_model_and_tables(changes, objects, way, replays, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    cpu, gpu = played(changes, **objects), played(changes | CUDA, **objects)
    assert gpu.summary["jobs_trained"] == ("one at a time" if way == "threads" else "batched")
    assert bool(replays) == (way == "graphs")
    assert_same_to_rounding(gpu, cpu, model_atol=1e-4)


@pytest.mark.parametrize("way", ["graphs"], indirect=True)
def test_a_model_that_waits_for_the_card_steps_with_no_graph(way, replays):
    model = {"learning_model": lambda: Branching(8, 3)}
    assert_same_to_rounding(played(BLOBS | CUDA, **model), played(BLOBS, **model), model_atol=1e-4)
    assert not replays and torch.cuda.get_sync_debug_mode() == 0


@pytest.mark.parametrize("model", [None, normalised_cnn, lambda: normalised_cnn(dropout=0.2)])
def test_one_seed_gives_one_model(model, way):
    changes, objects = CUDA | LATE | {"rounds": 6}, {"learning_model": model} if model else {}
    runs = [played(changes, workers=workers, **objects) for workers in (1, 4, 4)]
    assert len({run.summary["model_sha256"] for run in runs}) == 1
    assert not torch.are_deterministic_algorithms_enabled()


def test_a_resumed_run_equals_an_unbroken_one(way, interrupted):
    changes = CUDA | LATE | {"rounds": 8, "strategy.name": "FedAdam"}
    interrupted(load("demo", changes), after=4)
    rounds = []
    execute(load("demo", changes), Path("out"), lambda *_: rounds.append(1), 1)
    assert len(rounds) == 5 and same_results(Path("out"), played(changes).folder)


def test_all_of_mnist_reaches_the_cpus_accuracy():
    need(MNIST, "AGEFL_TEST_MNIST")
    changes = {"learning.data_dir": MNIST}
    cpu, gpu = (played(each, "mnist", workers=8).summary for each in (changes, changes | CUDA))
    print(f"mnist: {cpu['accuracy']:.2%} on the CPU, {gpu['accuracy']:.2%} on the GPU")
    assert gpu["accuracy"] == pytest.approx(cpu["accuracy"], abs=0.003)
