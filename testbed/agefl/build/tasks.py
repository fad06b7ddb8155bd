"""The learning task that a scenario describes. torch loads only when one is really built."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from agefl.scenario.experiment import LEARNING_PARTS, Experiment, is_npz
from agefl.scenario.plugins import find, instance
from agefl.scenario.schema import FederatedScenario
from agefl_client.settings import COMPRESSORS, DATASETS, LOSSES, MODELS, PARTITIONS, WORKLOADS
from agefl_sim.errors import InputError
from agefl_sim.rounds.fleet import DEFAULT_WORKLOAD, Workload, with_workload
from agefl_sim.rounds.settings import Network

if TYPE_CHECKING:
    from agefl_client.task import Task


def find_parts(experiment: Experiment, scenario: FederatedScenario) -> dict[str, Any]:
    """The user's own functions and compressor; None for each that is built in."""
    settings, compression = scenario.learning, scenario.compression
    built_in: dict[str, Sequence[str]] = {
        "dataset": [settings.dataset] if is_npz(settings.dataset) else DATASETS,
        "partition": PARTITIONS,
        "model": MODELS,
        "loss": LOSSES,
        "augment": ["none", "crop-flip"],
        "trainer": ["sgd"],
    }
    parts = {
        part: find(
            experiment,
            f"learning.{part}",
            getattr(settings, part) or "none",
            built_in.get(part, ["none"]),
        )
        for part in LEARNING_PARTS
    }
    if (own := find(experiment, "compression.name", compression.name, COMPRESSORS)) is not None:
        culprit = f"compression {compression.name}"
        parts["compressor"] = instance(own, culprit, "compress", compression.options)
    return parts


def build_task(
    experiment: Experiment,
    scenario: FederatedScenario,
    classes: int | None = None,
    own_data: str | None = None,
) -> "Task":
    """A task whose model is known to fit its data. A node is told the `classes` by the server."""
    parts = find_parts(experiment, scenario)
    from agefl_client.parts import Parts
    from agefl_client.task import Task

    return Task(
        scenario.learning,
        Parts(**parts),
        devices=scenario.network.devices,
        seed=scenario.seed,
        compression=scenario.compression,
        classes=classes,
        own_data=own_data,
    )


class Timing(NamedTuple):
    """What the simulator needs to know of a learning task."""

    network: Network
    """With the model's workload, and any partitions' sizes."""
    upload_share: float
    """A usual upload, as a share of `model_bits`."""


def timing_without_training(experiment: Experiment, scenario: FederatedScenario) -> Timing:
    """The timing of a scenario in which no client trains."""
    has_partitions = scenario.network.local_data == "partition"
    is_plain = scenario.compression.name == "none" and not scenario.strategy.has_control_variates
    if is_plain and not has_partitions:
        return Timing(with_workload(scenario.network, _workload_of(experiment, scenario)), 1.0)
    task = build_task(experiment, scenario)
    samples = [len(partition) for partition in task.partitions] if has_partitions else None
    return timing_of(experiment, scenario, task, samples)


def timing_of(
    experiment: Experiment, scenario: FederatedScenario, task: "Task", samples: Any
) -> Timing:
    """The timing of a task whose devices hold these numbers of `samples`."""
    tensors, upload_bits = task.runner.tensors, task.upload_bits()
    if scenario.strategy.has_control_variates:
        upload_bits += tensors.bits_of(tensors.trained)
    network = with_workload(scenario.network, _workload_of(experiment, scenario, task), samples)
    return Timing(network, upload_bits / tensors.usual_bits)


def _workload_of(
    experiment: Experiment, scenario: FederatedScenario, task: "Task | None" = None
) -> Workload:
    """What the scenario's model costs a device, for whatever `[network]` does not say."""
    network, settings = scenario.network, scenario.learning
    find_parts(experiment, scenario)
    known = WORKLOADS.get((settings.model, settings.dataset))
    if known and settings.loss == "cross-entropy":
        return known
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
