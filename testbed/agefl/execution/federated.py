"""A federated run: puts a clock, a backend, a cache and a recorder together, and runs the loop."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from agefl.build.scheduling import ClockBuilder
from agefl.build.tasks import build_task, timing_of, timing_without_training
from agefl.execution.recorder import RunRecorder
from agefl.process.threads import worker_pool
from agefl.progress import OnProgress
from agefl.runfolder.checkpoint import Checkpoints
from agefl.runfolder.folder import STATE_FOLDER
from agefl.scenario.experiment import Experiment
from agefl.scenario.schema import FederatedScenario
from agefl_server.loop import run_rounds
from agefl_server.timing_only import NoBackend, NoCache
from agefl_sim.errors import InputError
from agefl_sim.rounds.observation import Signals

if TYPE_CHECKING:
    from flwr.serverapp import Grid

Connect = Callable[[], "Grid"]
"""Gives an engine's grid. It is called once the scenario, its data and its model are accepted."""


def run_timing_only(
    experiment: Experiment,
    scenario: FederatedScenario,
    checkpoints: Checkpoints,
    report: OnProgress,
) -> None:
    """Fill a run folder with no training, carrying on from its checkpoint."""
    clock = ClockBuilder(experiment, scenario).build(timing_without_training(experiment, scenario))
    recorder = RunRecorder(
        scenario, checkpoints, simulator=clock.simulator, training=None, report=report
    )
    checkpoints.restore_and_track({"clock": clock, "recorder": recorder}, recorder.tables.flush)
    run_rounds(None, clock=clock, backend=NoBackend(), cache=NoCache(), recorder=recorder)
    has_partitions = scenario.network.local_data == "partition"
    recorder.finish(clock.simulator.fleet.buffer_samples[0] if has_partitions else None)


def run_with_training(
    experiment: Experiment,
    scenario: FederatedScenario,
    checkpoints: Checkpoints,
    report: OnProgress,
    workers: int,
    connect: Connect | None,
) -> None:
    """Fill a run folder, carrying on from its checkpoint. By default, clients are threads."""
    learning = scenario.learning
    if learning.backend == "batched" and connect:
        raise InputError(
            "learning.backend: batched trains all devices in one process, so it needs the local "
            "engine"
        )
    is_batched = learning.is_batched_locally and not connect
    if is_batched and learning.device != "cpu":
        workers = 1  # One stack takes all of the run's share of the GPU.
    clock_builder = ClockBuilder(experiment, scenario)
    # Flower and then torch are slow to load, so each waits until the checks before it have passed.
    from agefl.build.strategies import build_cache, build_strategy

    strategy = build_strategy(experiment, scenario)
    task = build_task(experiment, scenario)

    from agefl.execution.task_training import TaskTraining
    from agefl_client.accelerator import repeatable_kernels
    from agefl_client.app import client_app, task_record
    from agefl_client.batching import BatchedClients
    from agefl_server.backends.batched import BatchedGrid
    from agefl_server.backends.device_states import DeviceStates
    from agefl_server.backends.devices import DeviceBackend
    from agefl_server.backends.roster import Roster
    from agefl_server.backends.threads import LocalGrid
    from agefl_server.strategies.traits import is_private

    if scenario.stop_at_accuracy and not task.objective.has_accuracy:
        raise InputError(f"stop_at_accuracy: there is no accuracy under the loss {learning.loss}")
    tensors = task.runner.tensors
    states = DeviceStates(checkpoints.folder.absolute() / STATE_FOLDER)
    cache = build_cache(scenario, strategy, tensors)
    with worker_pool(workers) as pool, repeatable_kernels(learning.device):
        batched = BatchedClients(task) if is_batched else None
        local = (client_app(lambda *_: task), len(task.partitions), pool, states.folder.path)
        if connect:
            grid = connect()
        else:
            grid = BatchedGrid(*local, batched) if batched else LocalGrid(*local)
        roster = Roster(grid, scenario.network.devices, task_record(task), scenario.nodes)
        roster.wait_for_all()
        signals = Signals(roster.samples[None], is_private=is_private(strategy))
        timing = timing_of(experiment, scenario, task, roster.samples)
        clock = clock_builder.build(timing, signals, update_bits=tensors.usual_bits)
        training = TaskTraining(task, pool, batched, states, roster.with_own_data())
        backend = DeviceBackend(roster, states, codec=task.codec, buffers=tensors.buffers)
        recorder = RunRecorder(
            scenario, checkpoints, simulator=clock.simulator, training=training, report=report
        )
        state: dict[str, object] = {"clock": clock, "cache": cache, "recorder": recorder}
        state |= {"trainer": task.parts.trainer, "drift": task.parts.drift, "batched": batched}
        state |= {"states": states}
        checkpoints.restore_and_track(state, recorder.tables.flush, states.note_checkpoint)
        run_rounds(training.model, clock=clock, backend=backend, cache=cache, recorder=recorder)
        recorder.finish(roster.samples)
        states.folder.remove_versions()  # With its summary written, the run will never resume.
