"""Gymnasium's interfaces around a batched simulator, for both environments."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from agefl_sim.arrays import Floats
from agefl_sim.errors import InputError

FEATURE_LIMIT = 10.0
"""Observations are clipped to ± this."""

Info = dict[str, Any]


class BatchedEnv(VectorEnv[Floats, Floats, Any], ABC):
    """Episodes of one length, in lockstep. They are truncated, never terminated.

    Args:
        num_envs: The size of the batch.
        features: The length of one observation.
        actions: The length of one action.
        max_episode_steps: An episode's length: None for the usual one, or −1 for no limit.
        autoreset_mode: `SAME_STEP` resets within an episode's last step, and puts its last
            observation in `info["final_obs"]`. `NEXT_STEP` spends the step after it on the reset;
            Gymnasium's vector wrappers for observations need this mode.
        render_mode: None, since nothing is drawn.

    Raises:
        InputError: If the length or the autoreset mode is not one of these.
        TypeError: For any other `render_mode`. Libraries that try one then do without it.
    """

    USUAL_STEPS: ClassVar[int]

    def __init__(
        self,
        num_envs: int,
        features: int,
        actions: int,
        *,
        max_episode_steps: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.SAME_STEP,
        render_mode: None = None,
    ) -> None:
        modes = {mode.value: mode for mode in (AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP)}
        mode = modes.get(str(getattr(autoreset_mode, "value", autoreset_mode)))
        if mode is None:
            raise InputError(f"autoreset_mode: must be {' or '.join(modes)}, not {autoreset_mode}")
        if render_mode is not None:
            raise TypeError(f"render_mode: must be None, not {render_mode!r}; nothing is drawn")
        self.episode_steps = self.USUAL_STEPS if max_episode_steps is None else max_episode_steps
        if self.episode_steps < 1 and self.episode_steps != -1:
            raise InputError("max_episode_steps: must be at least 1, or -1 for no limit")
        self.metadata = {"autoreset_mode": mode, "render_modes": []}
        self.num_envs = num_envs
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

    @property
    def is_over(self) -> bool:
        """Whether the episode has reached its length."""
        return 0 < self.episode_steps <= self.steps

    def play(self, actions: Floats) -> tuple[Floats, Floats, Info]:
        """One step with no reset: the observations, the rewards and the metrics."""
        rewards, metrics = self.advance(np.asarray(actions, dtype=float))
        self.steps += 1
        return self.observe(), rewards, metrics

    def step(self, actions: Floats) -> tuple[Floats, Floats, Any, Any, Info]:
        terminated = np.zeros(self.num_envs, dtype=bool)
        if self.is_over:  # Only under NEXT_STEP is an ended episode still here.
            return self.reset()[0], np.zeros(self.num_envs), terminated, terminated.copy(), {}
        observations, rewards, metrics = self.play(actions)
        info, truncated = self._for_every_env(metrics), np.full(self.num_envs, self.is_over)
        if truncated.all() and self.metadata["autoreset_mode"] == AutoresetMode.SAME_STEP:
            info |= self._for_every_env({"final_obs": observations, "final_info": dict(info)})
            observations, _ = self.reset()
        return observations, rewards, terminated, truncated, info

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
        observations, rewards, metrics = self.batch.play(np.asarray(action)[None])
        info = {name: values[0].item() for name, values in metrics.items()}
        # `gymnasium.make` sets `spec`, and truncates with a `TimeLimit` of the length asked for.
        truncated = self.spec is None and self.batch.is_over
        return observations[0], float(rewards[0]), False, truncated, info
