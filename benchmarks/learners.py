"""agefl's PPO beside Stable-Baselines3's, on the same vector environment and one thread each.

Stable-Baselines3 gets a few settings, and the best counts. Both are judged on the same draws.
"""

import time
from functools import partial

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from agefl_scheduler.rounds.ppo import train_ppo
from agefl_scheduler.rounds.schedulers import mean_action
from agefl_scheduler.settings import PPOSettings
from agefl_sim.rounds.env import RoundsVectorEnv

STEPS = 1_000_000
CANDIDATES = (  # learning rate, discount, initial log standard deviation
    (1e-3, 0.8, -1.4),
    (3e-4, 0.8, -1.4),
    (1e-3, 0.6, -2.0),
)


class AsStableBaselines(VecEnv):
    """A Gymnasium vector environment, behind Stable-Baselines3's own interface."""

    def __init__(self, env):
        self.env = env
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)

    def reset(self):
        return self.env.reset(seed=0)[0]

    def step_async(self, actions):
        self.actions = actions

    def step_wait(self):
        observations, rewards, _, truncated, info = self.env.step(self.actions)
        cut = [
            {"terminal_observation": last, "TimeLimit.truncated": True}
            for last in info.get("final_obs", ())
        ]
        return observations, rewards, truncated, cut or [{}] * self.num_envs

    def get_attr(self, *arguments):
        return [None] * self.num_envs

    set_attr = env_method = env_is_wrapped = close = get_attr


def cost_of(act):
    env = RoundsVectorEnv(256)
    observations, costs = env.reset(seed=999)[0], []
    for _ in range(env.episode_steps):
        observations, rewards, *_ = env.step(act(observations))
        costs.append(-rewards)
    return np.mean(costs)


def stable_baselines(rate, gamma, log_std):
    env = VecNormalize(AsStableBaselines(RoundsVectorEnv(128)), norm_obs=False, gamma=gamma)
    learner = PPO(
        "MlpPolicy",
        env,
        learning_rate=lambda left: rate * left,
        n_steps=64,
        batch_size=512,
        n_epochs=4,
        gamma=gamma,
        gae_lambda=0.8,
        policy_kwargs={"net_arch": [128, 128], "log_std_init": log_std},
        seed=0,
    )
    started_at = time.perf_counter()
    learner.learn(STEPS)
    seconds = time.perf_counter() - started_at
    cost = cost_of(lambda seen: learner.predict(seen, deterministic=True)[0])
    print(
        f"Stable-Baselines3 {rate, gamma, log_std}: cost {cost:.3f} after {seconds:.1f} s",
        flush=True,
    )
    return cost, seconds


def ours(target):
    """Seconds until the cost is at most `target`, counting agefl's own validation."""
    seconds, reached_s, started_at = 0.0, np.inf, time.perf_counter()
    for point in train_ppo(
        [lambda count, copies: RoundsVectorEnv(count, copies=copies)], PPOSettings(), 0
    ):
        seconds += time.perf_counter() - started_at
        cost = cost_of(partial(mean_action, point.policy.weights))
        reached_s = min(reached_s, seconds if cost <= target else np.inf)
        if point.step == 0:
            print(f"agefl, untrained: cost {cost:.3f}")
        started_at = time.perf_counter()
    print(f"agefl: cost {cost:.3f} after {seconds:.1f} s; {target:.3f} after {reached_s:.1f} s")
    return reached_s


if __name__ == "__main__":
    torch.set_num_threads(1)
    best_cost, its_s = min(stable_baselines(*candidate) for candidate in CANDIDATES)
    print(f"agefl needs {ours(best_cost) / its_s:.0%} of the time")
