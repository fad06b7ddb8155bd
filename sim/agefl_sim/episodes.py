"""Gymnasium's interfaces around a batched simulator, for both environments."""

from abc import ABC, abstractmethod
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from agefl_sim.arrays import Floats

FEATURE_LIMIT = 10.0
"""Observations are clipped to ± this."""

Info = dict[str, Any]


class BatchedEnv(VectorEnv[Floats, Floats, Any], ABC):
    """Episodes of one length, in lockstep. They are truncated, and reset within the same step."""

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012

    def __init__(self, num_envs: int, features: int, actions: int, episode_steps: int) -> None:
        self.num_envs = num_envs
        self.episode_steps = episode_steps
        self.single_observation_space = Box(-FEATURE_LIMIT, FEATURE_LIMIT, (features,))
        self.single_action_space = Box(-1.0, 1.0, (actions,))
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.steps = 0

    @abstractmethod
    def begin(self, seed: int) -> None:
        """Start a new simulator."""

    @abstractmethod
    def observe(self) -> Floats:
        """The observations, (envs, features)."""

    @abstractmethod
    def advance(self, actions: Floats) -> tuple[Floats, Info]:
        """Play one step, and return the rewards and the step's metrics."""

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Floats, Info]:
        super().reset(seed=seed)
        self.steps = 0
        self.begin(int(self.np_random.integers(2**62)))
        return self.observe(), {}

    def play(self, actions: Floats) -> tuple[Floats, Floats, bool, Info]:
        """One step with no reset: observations, rewards, whether time is up, and the metrics."""
        rewards, metrics = self.advance(np.asarray(actions, dtype=float))
        self.steps += 1
        return self.observe(), rewards, self.steps >= self.episode_steps, metrics

    def step(self, actions: Floats) -> tuple[Floats, Floats, Any, Any, Info]:
        observations, rewards, over, metrics = self.play(actions)
        info = self._for_every_env(metrics)
        if over:
            info |= self._for_every_env({"final_obs": observations, "final_info": dict(info)})
            observations, _ = self.reset()
        terminated = np.zeros(self.num_envs, dtype=bool)
        return observations, rewards, terminated, np.full(self.num_envs, over), info

    def _for_every_env(self, info: Info) -> Info:
        return info | {f"_{key}": np.ones(self.num_envs, dtype=bool) for key in info}


class SingleEnv(gymnasium.Env[Floats, Floats]):
    """A batch of one, as an ordinary environment."""

    def __init__(self, batch: BatchedEnv) -> None:
        self.batch = batch
        self.observation_space = batch.single_observation_space
        self.action_space = batch.single_action_space

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Floats, Info]:
        super().reset(seed=seed)
        self.batch.np_random = self.np_random
        return self.batch.reset()[0][0], {}

    def step(self, action: Floats) -> tuple[Floats, float, bool, bool, Info]:
        observations, rewards, over, metrics = self.batch.play(np.asarray(action)[None])
        info = {name: values[0].item() for name, values in metrics.items()}
        return observations[0], float(rewards[0]), False, over, info
