from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import agefl
from agefl.scenario.experiment import load
from agefl.training.agents import agent_for
from agefl_scheduler.learning import one_thread
from agefl_scheduler.policy import SHIPPED, load_policy
from agefl_scheduler.rounds.ppo import PPO, advantages, clipped_objective, train_ppo
from agefl_scheduler.settings import PPOSettings
from agefl_sim.rounds.env import RoundsVectorEnv
from tests.support import cli, played

BRIEF = {"agent": {"steps": 4096, "envs": 16}}


def test_advantages_bootstrap_from_the_state_at_the_cut():
    gains = advantages(torch.tensor([1.0, 2.0]), torch.tensor([0.5, 1.0, 4.0]), 0.5, 0.5)
    # The errors are 1 + 0.5 − 0.5 = 1 and 2 + 2 − 1 = 3.
    assert gains.tolist() == [1 + 0.25 * 3, 3]


def test_the_last_return_of_an_episode_holds_the_critics_value():
    env = RoundsVectorEnv(1)
    env.reset(seed=0)
    rollout = PPO(PPOSettings(gamma=0.9), 0, len(env.features), len(env.actions)).play(env)
    # A new critic says −1 / (1 − γ) = −10, and a round earns about −1.
    assert rollout.returns[-1].item() == pytest.approx(-1 + 0.9 * -10, abs=0.7)


def test_the_ratio_is_clipped_only_where_that_lowers_the_objective():
    ratio, advantage = torch.tensor([1.5, 0.5, 1.5, 0.5]), torch.tensor([1.0, 1.0, -1.0, -1.0])
    assert clipped_objective(ratio, advantage, 0.25).tolist() == [1.25, 0.5, -1.5, -0.75]


def curve(network=None, **settings):
    def make(networks, copies):
        return RoundsVectorEnv(networks, network=network, copies=copies)

    with one_thread():
        return list(train_ppo([make], PPOSettings(**settings), seed=0))


@pytest.mark.slow
def test_a_brief_training_lowers_the_cost():
    first, *_, last = curve(steps=50_000, envs=64)
    assert last.metrics["cost"] < first.metrics["cost"] - 0.05


@pytest.mark.parametrize(("devices", "steps"), [(6, 96), (48, 1000)])
def test_the_steps_reported_are_those_asked_for_and_played(monkeypatch, devices, steps):
    rollouts, play = [], PPO.play
    monkeypatch.setattr(PPO, "play", lambda *given: rollouts.append(play(*given)) or rollouts[-1])
    last = curve({"devices": devices}, steps=steps, envs=32)[-1]
    assert last.step == sum(len(rollout.rows) for rollout in rollouts) == steps


class Counting:
    """Fails unless it is asked about rounds 1, 2, 3 and so on, once each."""

    def __init__(self):
        self.rounds = []

    def select(self, seen):
        self.rounds.append(seen.round)
        assert len(self.rounds) == seen.round
        return [0, 1]


@pytest.mark.parametrize("selector", [Counting, lambda: Counting(), Counting()])
def test_each_network_of_a_training_has_a_fresh_selector_in_each_episode(selector):
    env = agent_for(load("demo", {}, {"selection.name": selector}))._env(3, 1)
    for _ in range(2):
        env.reset()
        env.step(np.zeros(env.action_space.shape))
        assert [plugin.rounds for plugin in env.selector.plugins] == [[1, 2]] * 3


def test_a_policy_reads_the_features_that_it_names():
    shipped = load_policy(None, "ppo")
    order = [0, *range(31, 0, -1)]
    weights = shipped.weights | {"0.weight": shipped.weights["0.weight"][order]}
    names = [shipped.details["features"][index] for index in order]

    def cost(features):
        details = shipped.details | {"features": features}
        Path("p").write_bytes(replace(shipped, weights=weights, details=details).to_bytes())
        return played({"timing_only": True, "scheduler.policy": "p"}).summary["cost"]

    assert cost(names) == pytest.approx(played({"timing_only": True}).summary["cost"], rel=1e-4)
    with pytest.raises(agefl.InputError, match=r"reads the feature 'battery'.*upgrade agefl"):
        cost([*names[:-1], "battery"])


@pytest.mark.slow
def test_one_seed_trains_one_policy_that_decides_alike_in_a_new_process():
    for out in "ab":
        agefl.train(
            overrides=BRIEF | {"scheduler.fix": "collect_interval"}, out=out, progress=False
        )
    assert Path("a/policy.safetensors").read_bytes() == Path("b/policy.safetensors").read_bytes()
    here = played({"timing_only": True, "scheduler.policy": "a"})
    assert (
        cli("run", "--timing-only", "--set", "scheduler.policy=b", "--out", "there").returncode == 0
    )
    assert (here.folder / "decisions.csv").read_bytes() == Path("there/decisions.csv").read_bytes()
    assert set(here.decisions["collect_interval"]) == {6}  # as it was trained
    assert load_policy("a", "ppo").details["guard"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "does not exist"),
        (b"not a policy", "is damaged"),
        ((SHIPPED / "ppo.safetensors").read_bytes()[:-100], "is damaged"),
        ((SHIPPED / "sddqn.safetensors").read_bytes(), "is a sddqn policy"),
        (
            (SHIPPED / "ppo.safetensors").read_bytes().replace(b'format\\": 2', b'format\\": 9'),
            "upgrade",
        ),
    ],
    ids=["missing", "text", "cut short", "other kind", "newer"],
)
def test_a_bad_policy_file_gets_a_clear_error(content, message):
    if content:
        Path("policy").write_bytes(content)
    with pytest.raises(agefl.InputError, match=f"scheduler.policy: .*{message}"):
        agefl.run(overrides={"scheduler.policy": "policy"}, timing_only=True, progress=False)


def test_the_shipped_policies_are_small():
    assert [path.stat().st_size < 2**20 for path in SHIPPED.glob("*.safetensors")] == [True] * 3
