"""Training on a real card. `benchmarks/gpu.py` runs these, and they skip without one."""

from pathlib import Path

import pytest
import torch
from pandas.testing import assert_frame_equal
from safetensors.torch import load_file
from torch import nn

from agefl.execution.dispatch import execute
from agefl.scenario.experiment import load
from tests.support import BLOBS, LATE, MNIST, SMALL, need, played, same_results, without_job_metrics

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

CUDA = {"learning.device": "cuda"}


def normalised_cnn():
    blocks = [(nn.Conv2d(inputs, 16, 3, 2), nn.BatchNorm2d(16), nn.ReLU()) for inputs in (1, 16)]
    return nn.Sequential(*blocks[0], *blocks[1], nn.Flatten(), nn.Dropout(0.2), nn.Linear(576, 10))


@pytest.mark.parametrize("backend", ["auto", "threads"])
@pytest.mark.parametrize(
    "changes",
    [
        BLOBS | {"learning.model": "tests.plugins:normalised", "strategy.name": "FedProx"},
        BLOBS | {"network.buffer_samples": [64, 17, 40, 64, 5, 33], "learning.epochs": 2},
        SMALL | LATE | {"strategy.name": "FedMedian"},
    ],
)
def test_a_gpu_gives_the_cpus_model_and_tables(changes, backend):
    cpu, gpu = played(changes), played(changes | CUDA | {"learning.backend": backend})
    assert gpu.summary["jobs_trained"] == ("batched" if backend == "auto" else "one at a time")
    assert_frame_equal(gpu.updates, cpu.updates, rtol=1e-3, atol=1e-4)
    assert without_job_metrics(gpu).equals(without_job_metrics(cpu))
    models = [load_file(each.folder / "model.safetensors") for each in (cpu, gpu)]
    torch.testing.assert_close(*models, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("backend", ["auto", "threads"])
@pytest.mark.parametrize("objects", [{}, {"learning_model": normalised_cnn}])
def test_one_seed_gives_one_model(backend, objects):
    changes = CUDA | LATE | {"learning.backend": backend, "rounds": 6}
    runs = [played(changes, workers=workers, **objects) for workers in (1, 4, 4)]
    assert len({run.summary["model_sha256"] for run in runs}) == 1
    assert not torch.are_deterministic_algorithms_enabled()


def test_a_resumed_run_equals_an_unbroken_one(interrupted):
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
