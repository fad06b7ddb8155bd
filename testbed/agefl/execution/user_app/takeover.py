"""Running an app's ServerApp, with agefl's round loop in place of Flower's `Strategy.start`."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Context, RecordDict
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import Result, Strategy

from agefl.build.scheduling import ClockBuilder
from agefl.build.strategies import fit_an_apps_strategy, staleness_rule
from agefl.build.tasks import Timing
from agefl.execution.user_app.cache import AppCache
from agefl.execution.user_app.client import HostedApp, bits_of
from agefl.execution.user_app.clock import ESTIMATED_SAMPLES, AppClock
from agefl.execution.user_app.grid import OWN_LOOP, AppGrid
from agefl.execution.user_app.loading import import_server, repeatable_on
from agefl.execution.user_app.scores import Scores
from agefl.execution.user_app.training import AppRecorder, AppTraining, EvaluateFn
from agefl.process.threads import worker_pool
from agefl.progress import OnProgress
from agefl.runfolder.checkpoint import Checkpoints
from agefl.runfolder.folder import STATE_FOLDER
from agefl.scenario.experiment import Experiment
from agefl.scenario.schema import FederatedScenario
from agefl_client.array_records import NUMPY_FORMAT
from agefl_server.backends.device_states import DeviceStates
from agefl_server.backends.devices import DeviceBackend
from agefl_server.backends.roster import Roster
from agefl_server.backends.threads import LocalGrid
from agefl_server.flower_internals.messages import SUPERLINK_NODE_ID
from agefl_server.loop import run_rounds
from agefl_server.strategies.traits import is_private
from agefl_sim.errors import AgeflError, InputError, Note, RunError, blame
from agefl_sim.rounds.fleet import DEFAULT_WORKLOAD, with_workload
from agefl_sim.rounds.observation import Signals


def run_app(
    experiment: Experiment,
    scenario: FederatedScenario,
    checkpoints: Checkpoints,
    report: OnProgress,
    connect: Callable[[], Grid] | None,
) -> None:
    """Fill a run folder, carrying on from its checkpoint. By default, clients take turns here."""
    clock_builder = ClockBuilder(experiment, scenario)
    client, server = HostedApp(experiment), import_server(experiment)
    states = DeviceStates(checkpoints.folder.absolute() / STATE_FOLDER)
    devices = scenario.network.devices
    with worker_pool(1) as pool, repeatable_on(scenario.learning.device):
        nodes = connect() if connect else LocalGrid(client, devices, pool, states.folder.path)
        roster = Roster(nodes, devices, ConfigRecord(), scenario.nodes)
        roster.wait_for_all()
        grid = AppGrid(roster, states)
        assert experiment.app is not None
        takeover = _Takeover(experiment.app.name, clock_builder, grid, checkpoints, report)
        try:
            takeover.run(server, client.run_config)
        finally:
            if not checkpoints.path.exists():  # The run has ended, or was refused at its start.
                states.folder.remove_versions()


class _Takeover:
    """One call of a ServerApp's main function, and of `Strategy.start` within it."""

    def __init__(
        self,
        name: str,
        clock_builder: ClockBuilder,
        grid: AppGrid,
        checkpoints: Checkpoints,
        report: OnProgress,
    ) -> None:
        self.name, self.clock_builder, self.scenario = name, clock_builder, clock_builder.scenario
        self.grid, self.checkpoints, self.report = grid, checkpoints, report
        self.context = Context(grid.run.run_id, SUPERLINK_NODE_ID, {}, RecordDict(), {})
        self.finish: Callable[[str | None], None] | None = None
        """Writes the summary, once the rounds are over."""
        self.error: AgeflError | None = None

    def run(self, server: ServerApp, run_config: dict[str, Any]) -> None:
        """The summary waits until the app returns, so that it can tell of an error at the end."""
        error: AgeflError | None = None
        self.context.run_config.update(run_config)
        try:
            with self._in_place_of_flowers_start(), blame("the app's ServerApp"):
                try:
                    server(self.grid, self.context)
                except SystemExit as exit:
                    if exit.code:
                        raise
        except AgeflError as raised:
            error = raised
        error = self.grid.refusal or self.error or error  # The app may have caught ours.
        if not self.finish:
            raise error or InputError(f"app: its ServerApp never starts a strategy. {OWN_LOOP}")
        self.finish(str(error) if error else None)

    @contextmanager
    def _in_place_of_flowers_start(self) -> Iterator[None]:
        def start(strategy: Strategy, *arguments: Any, **options: Any) -> Result:
            try:
                return self._start(strategy, *arguments, **options)
            except AgeflError as error:
                self.error = error
                raise

        flowers_start = Strategy.start
        Strategy.start = start  # type: ignore[method-assign, assignment]
        try:
            yield
        finally:
            Strategy.start = flowers_start  # type: ignore[method-assign]

    def _start(
        self,
        strategy: Strategy,
        grid: Grid,
        initial_arrays: ArrayRecord,
        num_rounds: int = 3,
        timeout: float = 3600,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: EvaluateFn | None = None,
    ) -> Result:
        """Takes Flower's arguments. `timeout` is in real time, and so is not used."""
        if self.finish:
            raise InputError(
                "app: it starts a second strategy, and a run has only one timeline; do each stage "
                "as a run of its own"
            )
        fit_an_apps_strategy(strategy, self.scenario)
        _require_a_model_and_rounds(initial_arrays, num_rounds)
        scenario = self.scenario.model_copy(update={"rounds": int(num_rounds)})
        cache = AppCache(
            strategy, buffers=(), name=type(strategy).__name__, **staleness_rule(scenario)
        )
        cache.train_config = ConfigRecord() if train_config is None else train_config
        clock = self._clock(cache, bits_of(initial_arrays))
        evaluate_config = ConfigRecord() if evaluate_config is None else evaluate_config
        assert scenario.app is not None
        scores = Scores(scenario.app)
        training = AppTraining(
            self.name, scores, cache, self.grid, initial_arrays, evaluate_config, evaluate_fn
        )
        recorder = AppRecorder(
            scenario,
            self.checkpoints,
            simulator=clock.simulator,
            training=training,
            report=self.report,
        )
        roster, states = self.grid.roster, self.grid.states
        backend = DeviceBackend(roster, states, weight_key=cache.weight_key)
        # The grid comes first, so that a strategy which keeps it gets it back.
        state: dict[str, Any] = {"grid": self.grid, "context": _SavedState(self.context)}
        state |= {"clock": clock, "cache": cache, "recorder": recorder, "states": states}
        self.checkpoints.restore_and_track(state, recorder.tables.flush, states.note_checkpoint)
        run_rounds(training.model, clock=clock, backend=backend, cache=cache, recorder=recorder)
        if scenario.stop_at_accuracy and "accuracy" not in training.scores.names:
            note = "stop_at_accuracy had no effect, since none of the app's metrics is an accuracy"
            warnings.warn(note, Note, stacklevel=1)
        self.finish = partial(recorder.finish, clock.samples[0])
        if failure := training.failure_streak_error():  # The app must not take it for a success.
            raise RunError(failure)
        training.result.arrays = ArrayRecord(dict(training.model))
        return training.result

    def _clock(self, cache: AppCache, model_bits: int) -> AppClock:
        """Until a device replies, its jobs are taken to be as large as those of the default CNN."""
        network = self.scenario.network
        samples = np.full(network.devices, float(ESTIMATED_SAMPLES))
        estimate = with_workload(network, DEFAULT_WORKLOAD._replace(model_bits=model_bits), samples)
        clock = self.clock_builder.build(
            Timing(estimate, upload_share=1),
            Signals(samples[None], is_private=is_private(cache.inner)),
            update_bits=model_bits,
            kind=partial(
                AppClock, weight_key=cache.weight_key, counts_cycles=not network.train_cycles
            ),
        )
        assert isinstance(clock, AppClock)
        clock.nodes = self.grid
        return clock


class _SavedState:
    """Lets a checkpoint hold a context's state."""

    def __init__(self, context: Context) -> None:
        self.context = context

    def state_dict(self) -> dict[str, Any]:
        return dict(self.context.state)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.context.state.clear()
        self.context.state.update(state)


def _require_a_model_and_rounds(arrays: Any, rounds: Any) -> None:
    if (
        not isinstance(arrays, ArrayRecord)
        or not arrays
        or any(array.stype != NUMPY_FORMAT for array in arrays.values())
    ):
        raise InputError(
            "app: initial_arrays must be an ArrayRecord that holds the model as numpy or torch "
            "arrays, since agefl works out from it what a device downloads"
        )
    if not hasattr(rounds, "__index__") or rounds < 1:
        raise InputError(f"app: num_rounds must be a whole number from 1, not {rounds!r}")
