"""The schedulers in networks that are not basic."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agefl_scheduler.policy import load_policy
from agefl_scheduler.rounds.domain_randomisation import MACRO_CELL, random_cell
from agefl_scheduler.rounds.schedulers import ppo_scheduler
from agefl_scheduler.rounds.selectors import RandomSelector
from agefl_scheduler.scenario_sampler import ScenarioSampler
from agefl_scheduler.trials import round_means
from agefl_sim.ages import Fate
from agefl_sim.errors import Note
from agefl_sim.rounds import planning
from agefl_sim.rounds.env import RoundsVectorEnv
from agefl_sim.rounds.settings import FixedValues
from benchmarks.optimum import FIXED, SOLVER, cost_under, optimum, random_round
from tests.support import ROOT, played

PPO = ppo_scheduler(load_policy(None, "ppo", "ppo-cell"), FixedValues())
CELL = MACRO_CELL | {"cell_radius_m": 500, "shadowing_db": 8, "noise_dbm_hz": -174}
CELL |= {"devices": 8, "bandwidth_hz": 8e6, "power_dbm": 23, "power_control": True}
CELL |= {"collect_cycles": 0, "deadline_s": math.inf, "max_age_s": math.inf, "request_gap_s": 0}


def mean_cost(scheduler, network, cost=None):
    (env := RoundsVectorEnv(12, network=network, cost=cost)).begin(seed=3)
    return round_means(env.simulator, None, scheduler, 15)["cost"]


@pytest.mark.parametrize("devices", [3, 12])
@pytest.mark.parametrize("power_control", [False, True])
@pytest.mark.parametrize("density", [False, True])
def test_the_solver_is_within_a_percent_of_the_optimum(density, power_control, devices):
    env = random_round(devices, devices, density, power_control)
    assert 1 - 1e-5 <= cost_under(SOLVER, env) / optimum(env) <= 1.01


@given(st.integers(0, 999))
def test_at_the_earliest_close_the_needed_shares_fill_the_band_and_every_job_just_ends(seed):
    (env := RoundsVectorEnv(network=CELL | {"downlink_bps": 2e7})).begin(seed)
    jobs = planning.jobs_at_top_speed(seen := env.simulator.observe(), FixedValues())
    close_s = planning.earliest_close_s(jobs, seen.active)
    shares = planning.needed_share(jobs, close_s)
    assert shares.sum() == pytest.approx(1, abs=1e-3)
    assert jobs.compute_s + jobs.upload_on_s(shares) == pytest.approx(close_s.item(), rel=1e-9)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"power_control": False},
        {"loss_rate": 0.1, "loss_threshold_db": 5},
        {"online_s": 20, "offline_s": 20},
        {"deadline_s": 3},
    ],
    ids=str,
)
def test_the_shipped_policy_is_near_the_solver_and_both_beat_fixed(changes):
    fixed, solver, ppo = (mean_cost(each, CELL | changes) for each in (FIXED, SOLVER, PPO))
    assert ppo <= 1.05 * solver and max(ppo, solver) < fixed


def test_the_solver_does_not_lengthen_rounds_for_more_than_a_lost_upload_costs():
    lossy = {"network": {"loss_threshold_db": 10, "deadline_s": 2, "max_age_s": 20}}
    lossy |= {"timing_only": True, "rounds": 60}
    fixed, solver = (
        played(lossy | {"scheduler.name": name}, "cell").summary["cost"]
        for name in ("fixed", "solver")
    )
    assert solver < 0.95 * fixed


@pytest.mark.parametrize("scheduler", [SOLVER, PPO], ids=["solver", "ppo"])
def test_power_control_saves_energy_but_not_by_losing_the_uploads(scheduler):
    network, cost = CELL | {"loss_threshold_db": 0}, {"age_weight": 0, "energy_weight": 10}
    full_power = mean_cost(scheduler, network | {"power_control": False}, cost)
    assert mean_cost(scheduler, network, cost) < 0.97 * full_power
    (env := RoundsVectorEnv(50, network=network, cost=cost)).begin(seed=0)
    assert np.mean(env.simulator.step(None, scheduler).events.job_fate == Fate.LOST) < 0.25
    # However dear energy is. Full power on equal shares loses 2.5% here.
    (env := RoundsVectorEnv(50, network=network, cost=cost | {"energy_weight": 1000})).begin(seed=0)
    assert np.mean(env.simulator.step(None, scheduler).events.job_fate == Fate.LOST) < 0.05


@settings(max_examples=15)
@given(st.integers(0, 9999), st.sampled_from([None, 2]), st.sampled_from([None, *"cb"]))
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_decisions_are_valid_and_rounds_end_in_any_cell(seed, close_after, fix):
    network, cost = random_cell(ScenarioSampler(generator := np.random.default_rng(seed)), 5, 3)
    changes = {"close_after": close_after, "online_s": 5.0, "offline_s": 5.0}
    changes |= (
        {"speed_m_s": 20.0, "fading": "rician", "fading_correlation": 0.7} if seed % 2 else {}
    )
    env = RoundsVectorEnv(3, network=network.model_copy(update=changes), cost=cost)
    values = FixedValues(fix={"c": "cpu_hz", "b": "bandwidth_hz"}.get(fix))
    policy = ppo_scheduler(load_policy(None, "ppo", "ppo-cell"), values)
    for scheduler in (type(SOLVER)(values), policy):
        env.begin(seed)
        means = round_means(env.simulator, RandomSelector(3, generator), scheduler, 8)
        assert 0 <= means["cost"] < np.inf and means["latency_s"] < 1e4
    env.reset(seed=seed)
    for _ in range(8):
        observation, reward, *_ = env.step(generator.uniform(-1, 1, env.action_space.shape))
        assert np.isfinite(observation).all() and np.isfinite(reward).all()


def test_only_power_control_changes_the_environments_spaces():
    plain = RoundsVectorEnv(network={"devices": 8})
    for power_control, actions in ((False, 4), (True, 5)):
        env = RoundsVectorEnv(network=CELL | {"power_control": power_control})
        assert env.single_action_space.shape == (8 * actions,)
        assert env.observation_space == plain.observation_space


def test_a_policy_from_before_power_control_sends_at_full_power():
    changes = {"timing_only": True, "scheduler.policy": ROOT / "tests/stored/format-1/ppo"}
    controlled = played(changes | {"network.power_control": True})
    assert controlled.decisions.equals(played(changes).decisions)


def test_no_environment_rewards_spent_batteries():
    with pytest.warns(Note, match="battery_j is left out"):
        (env := RoundsVectorEnv(network={"battery_j": 0.01})).reset(seed=0)
    assert [env.step(np.zeros((1, 24)))[-1]["available"] for _ in range(3)] == [6] * 3
