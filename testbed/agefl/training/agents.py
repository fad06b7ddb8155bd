"""Training the agent that a scenario describes, and setting it beside other schedulers."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from agefl.build.scheduling import build_selector
from agefl.build.tasks import timing_without_training
from agefl.scenario.experiment import Experiment
from agefl.scenario.schema import FederatedScenario, IIoTScenario
from agefl.scenario.traces import read_measured
from agefl_scheduler.policy import Policy, Progress
from agefl_scheduler.rounds.domain_randomisation import CELL_SIZES, SIZES, VariedNetworks
from agefl_scheduler.rounds.guard import Guarded
from agefl_scheduler.rounds.schedulers import Fixed, ppo_scheduler
from agefl_scheduler.rounds.solver import Solver
from agefl_scheduler.scenario_sampler import ScenarioSampler
from agefl_scheduler.slots.baselines import BASELINES
from agefl_scheduler.slots.domain_randomisation import random_cell
from agefl_scheduler.slots.qnetwork import QScheduler
from agefl_scheduler.trials import round_means, slot_means
from agefl_sim import EPISODE_ROUNDS
from agefl_sim.errors import InputError
from agefl_sim.rounds.decisions import Decision, Scheduler
from agefl_sim.rounds.env import RoundsVectorEnv
from agefl_sim.rounds.features import FEATURES, V0_FEATURES
from agefl_sim.rounds.observation import Observation
from agefl_sim.seeds import derive, seed_globals, stream
from agefl_sim.slots.settings import Cell

BOUND = "upper bound"
_TRIAL_DEVICES = 400
"""A trial plays as many networks or cells at once as hold about this many devices."""
_TRIAL_SLOTS = 500
_VALIDATION_CELLS = 16
_CONSTANTS = {
    "collect_interval": ("collect_interval", np.geomspace(1, 64, 13).round(2)),
    "cpu_hz": ("cpu_share", np.linspace(0.4, 1, 13).round(2)),
}


class WatchedScheduler:
    """Notes how often a policy's guard hands a round to the solver."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self.solver_shares: list[float] = []

    def decide(self, seen: Observation) -> Decision:
        guard = self.scheduler
        self.solver_shares.append(
            guard.needs_solver(seen).mean() if isinstance(guard, Guarded) else 0.0
        )
        return guard.decide(seen)


class RoundAgent:
    """PPO on a federated scenario's timing."""

    def __init__(self, experiment: Experiment, scenario: FederatedScenario) -> None:
        self.experiment, self.scenario = experiment, scenario
        self.traces = read_measured(scenario)
        self.network, self.upload_share = timing_without_training(experiment, scenario)
        self.features = V0_FEATURES if self.network.is_basic else tuple(FEATURES)

    def train(self) -> Iterator[Progress]:
        """The points of the learning curve."""
        from agefl_scheduler.rounds.ppo import train_ppo

        makers: list[Any] = [self._env]
        if self.scenario.agent.preset == "general":
            sizes = SIZES if self.network.is_basic else CELL_SIZES
            makers = [partial(self._varied_env, devices) for devices in sizes]
        seed_globals(derive(self.scenario.seed, "set-up"))
        return train_ppo(makers, self.scenario.agent, self.scenario.seed)

    def baselines(self, policy: Policy) -> dict[str, dict[str, float]]:
        """The metrics of the policy and its rivals, on draws that training never met."""
        values = self.scenario.scheduler
        ppo = WatchedScheduler(ppo_scheduler(policy, values))
        rivals: dict[str, Scheduler] = {
            "ppo": ppo,
            "solver": Solver(values),
            "fixed": Fixed(values),
        }
        trials = {name: self._trial(rival, "test", 1) for name, rival in rivals.items()}
        trials["ppo"]["solver_share"] = float(np.mean(ppo.solver_shares))
        return {name: means | {"reward": -means["cost"]} for name, means in trials.items()}

    def best_constant(self) -> dict[str, float]:
        """The fixed variable's value at which the solver does best, as a change of settings."""
        values = self.scenario.scheduler
        if values.fix not in _CONSTANTS:
            raise InputError(f"tune: needs scheduler.fix to be one of {', '.join(_CONSTANTS)}")
        key, candidates = _CONSTANTS[values.fix]
        solvers = [Solver(values.model_copy(update={key: value})) for value in candidates]
        costs = [self._trial(solver, "tuning", 0.25)["cost"] for solver in solvers]
        return {f"scheduler.{key}": float(candidates[np.argmin(costs)])}

    def _trial(self, scheduler: Scheduler, purpose: str, size: float) -> dict[str, float]:
        env = self._env(max(round(size * _TRIAL_DEVICES / self.network.devices), 1), 1)
        env.begin(derive(self.scenario.seed, purpose))
        return round_means(env.simulator, env.selector, scheduler, EPISODE_ROUNDS)

    def _env(self, networks: int, copies: int) -> RoundsVectorEnv:
        return RoundsVectorEnv(
            networks,
            network=self.network,
            cost=self.scenario.cost,
            fixed=self.scenario.scheduler,
            selector=build_selector(self.experiment, self.scenario, for_training=True),
            traces=self.traces,
            copies=copies,
            epochs=self.scenario.learning.epochs,
            upload_share=self.upload_share,
            features=self.features,
        )

    def _varied_env(self, devices: int, networks: int, copies: int) -> RoundsVectorEnv:
        return VariedNetworks(
            networks,
            devices,
            cells=not self.network.is_basic,
            copies=copies,
            fixed=self.scenario.scheduler,
            features=self.features,
        )


class SlotAgent:
    """SDDQN or DQN on an IIoT scenario."""

    def __init__(self, scenario: IIoTScenario) -> None:
        self.scenario = scenario

    def train(self) -> Iterator[Progress]:
        """The points of the learning curve."""
        from agefl_scheduler.slots.sddqn import train_sddqn

        scenario = self.scenario
        rest = (scenario.agent, scenario.seed, scenario.scheduler.name)
        if scenario.agent.preset != "general":
            return train_sddqn(lambda: scenario.placed_cell, [scenario.placed_cell], *rest)
        next_cell = partial(random_cell, ScenarioSampler(stream(scenario.seed, "cells")))
        return train_sddqn(next_cell, [next_cell() for _ in range(_VALIDATION_CELLS)], *rest)

    def baselines(self, policy: Policy) -> dict[str, dict[str, float]]:
        """The metrics of the policy and its rivals, on draws that training never met."""
        from agefl_scheduler.slots.relaxed import relax

        cell, seed = self.scenario.placed_cell, derive(self.scenario.seed, "test")
        rivals: dict[str, Any] = {policy.agent: QScheduler(policy, cell)}
        rivals |= {name: kind() for name, kind in BASELINES.items()}
        if (bound := upper_bound(cell)) is not None:
            rivals["index"] = relax(cell)
        size = (_TRIAL_SLOTS, max(2 * _TRIAL_DEVICES // cell.devices, 1))
        trials = {name: slot_means(rival, cell, seed, *size) for name, rival in rivals.items()}
        return trials if bound is None else trials | {BOUND: {"utility": bound}}


def agent_for(experiment: Experiment) -> RoundAgent | SlotAgent:
    """The agent of either kind of scenario."""
    scenario = experiment.scenario
    if isinstance(scenario, IIoTScenario):
        return SlotAgent(scenario)
    return RoundAgent(experiment, scenario)


def upper_bound(cell: Cell) -> float | None:
    """The utility that no scheduler can beat, if the cell is small enough to compute it.

    The bound takes fading to be independent between slots, and each device's mean SNR to be known.
    """
    from agefl_scheduler.slots.relaxed import relax, why_too_large  # scipy is slow to load

    has_none = cell.fading_correlation or cell.is_placed_at_random or why_too_large(cell)
    return None if has_none else relax(cell).bound
