import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import PPO
from stable_baselines3.common import env_checker

from agefl_scheduler.rounds.domain_randomisation import VariedNetworks

LENGTHS = {"agefl/Rounds-v0": 64, "agefl/Slots-v0": 50}
each_env = pytest.mark.parametrize("name", LENGTHS)


@each_env
def test_it_passes_both_checkers_and_trains_under_stable_baselines(name):
    check_env(gymnasium.make(name).unwrapped)
    env_checker.check_env(gymnasium.make(name))
    learner = PPO("MlpPolicy", gymnasium.make(name), n_steps=128, n_epochs=1).learn(128)
    assert [episode["l"] for episode in learner.ep_info_buffer] == [LENGTHS[name]] * 2


@each_env
def test_one_seed_repeats_across_episodes_that_differ_from_each_other(name):
    def rewards():
        env, played = gymnasium.make_vec(name, 3), []
        env.reset(seed=5)
        for step in range(1, 3 * LENGTHS[name] + 1):
            _, reward, terminated, truncated, info = env.step(np.zeros(env.action_space.shape))
            assert not terminated.any()
            assert truncated.all() == ("final_obs" in info) == (step % LENGTHS[name] == 0)
            played.append(reward)
        return np.reshape(played, (3, -1))

    first = rewards()
    np.testing.assert_array_equal(first, rewards())
    assert not np.array_equal(first[0], first[1])


@given(st.integers(0, 999), st.sampled_from([None, "collect_interval", "cpu_hz", "bandwidth_hz"]))
def test_every_action_meets_the_constraints_on_any_network(seed, fix):
    env, generator = VariedNetworks(16, 5, fixed={"fix": fix}), np.random.default_rng(seed)
    env.reset(seed=seed)
    for _ in range(8):
        observation, reward, *_ = env.step(
            generator.uniform(-2, 2, env.action_space.shape).clip(-1, 1)
        )
        assert env.observation_space.contains(observation) and np.isfinite(reward).all()


@pytest.mark.parametrize(("setting", "figure"), [("paper", "reward"), ("utility", "utility")])
def test_the_slot_reward_follows_its_setting_and_no_action_exceeds_the_channels(setting, figure):
    env = gymnasium.make("agefl/Slots-v0", reward=setting)
    env.reset(seed=0)
    for _ in range(5):
        _, reward, _, _, info = env.step(np.ones(20, dtype=np.float32))
        assert (reward, info["chosen"]) == (info[figure], 10)
