"""The learning task that a scenario describes. torch loads only when one is really built."""

from typing import TYPE_CHECKING, Any

from agefl.scenario.experiment import Experiment, is_npz
from agefl.scenario.plugins import find
from agefl.scenario.schema import FederatedScenario
from agefl_client.settings import CNN_WORKLOADS
from agefl_sim.errors import InputError
from agefl_sim.rounds.fleet import DEFAULT_WORKLOAD, Workload

if TYPE_CHECKING:
    from agefl_client.task import Task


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
    from agefl_client.task import Parts, Task

    return Task(
        scenario.learning,
        Parts(**parts),
        devices=scenario.network.devices,
        seed=scenario.seed,
        classes=classes,
        own_data=own_data,
    )


def workload_of(
    experiment: Experiment, scenario: FederatedScenario, task: "Task | None" = None
) -> Workload:
    """What the scenario's model costs a device, for whatever `[network]` does not say."""
    network, settings = scenario.network, scenario.learning
    find_parts(experiment, scenario)
    if settings.model == "cnn" and settings.dataset in CNN_WORKLOADS:
        return CNN_WORKLOADS[settings.dataset]
    if network.train_cycles and network.model_bits:
        return DEFAULT_WORKLOAD  # of which nothing is used
    task = task or build_task(experiment, scenario)
    cycles = 0 if network.train_cycles else task.train_cycles()
    if not cycles and not network.train_cycles:
        raise InputError(
            f"network.train_cycles: must be set for {settings.model}, which has no matrix product "
            "or convolution to count; use 1.5 × the forward FLOPs of one sample"
        )
    return Workload(cycles, task.runner.tensors.usual_bits)
