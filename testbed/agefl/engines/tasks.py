"""The learning task that a scenario describes. torch loads only when one is really built."""

from pathlib import Path
from typing import TYPE_CHECKING, Any
from zipfile import BadZipFile, ZipFile

import numpy as np

from agefl.scenario.experiment import Experiment, is_npz
from agefl.scenario.plugins import find
from agefl.scenario.schema import FederatedScenario
from agefl_client.settings import CNN_WORKLOADS
from agefl_sim.errors import InputError
from agefl_sim.rounds.fleet import Workload

if TYPE_CHECKING:
    from agefl_client.task import Task

MAX_NPZ_GIGABYTES = 16


def find_parts(experiment: Experiment, scenario: FederatedScenario) -> dict[str, Any]:
    """The user's own data set, model, trainer and drift; None for each that is built in."""
    settings = scenario.learning
    built_in = {
        "dataset": [settings.dataset] if is_npz(settings.dataset) else [*CNN_WORKLOADS],
        "model": ["cnn"],
        "trainer": ["sgd"],
        "drift": ["none"],
    }
    return {
        part: find(experiment, f"learning.{part}", getattr(settings, part) or "none", names)
        for part, names in built_in.items()
    }


def build_task(
    experiment: Experiment,
    scenario: FederatedScenario,
    classes: int | None = None,
    own_data: str | None = None,
) -> "Task":
    """A task whose model is known to fit its data. A node is told the `classes` by the server."""
    parts = find_parts(experiment, scenario)
    if is_npz(file := own_data or scenario.learning.dataset):
        _check_size(Path(file))
    from agefl_client.task import Parts, Task

    task = Task(
        scenario.learning, Parts(**parts), scenario.network.devices, scenario.seed, own_data
    )
    task.prepare(classes or task.data.classes)
    return task


def workload_of(
    experiment: Experiment, scenario: FederatedScenario, task: "Task | None" = None
) -> Workload:
    """What the scenario's model and epochs cost a device, where `[network]` does not say."""
    network, settings = scenario.network, scenario.learning
    find_parts(experiment, scenario)
    if settings.model == "cnn" and settings.dataset in CNN_WORKLOADS:
        cycles, bits = CNN_WORKLOADS[settings.dataset]
    elif network.train_cycles and network.model_bits:
        cycles, bits = float(np.max(network.train_cycles)), network.model_bits
    else:
        cycles, bits = (task or build_task(experiment, scenario)).workload()
    if not cycles and not network.train_cycles:
        raise InputError(
            f"network.train_cycles: must be set for {settings.model}, since torch cannot count its "
            "FLOPs (it misses recurrent layers); use 1.5 × the forward FLOPs of one sample × epochs"
        )
    return Workload(cycles * settings.epochs, bits)


def _check_size(path: Path) -> None:
    try:
        with ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
    except (OSError, BadZipFile, ValueError, NotImplementedError) as error:
        raise InputError(f"learning.dataset: {path} is not a readable .npz file: {error}") from None
    if size > MAX_NPZ_GIGABYTES * 2**30:
        raise InputError(f"learning.dataset: {path} unpacks to over {MAX_NPZ_GIGABYTES} GB")
