from dataclasses import replace

import numpy as np
import pytest
import torch

import agefl
from agefl.reports.training_headline import training_headline
from agefl_scheduler.learning import one_thread
from agefl_scheduler.policy import load_policy
from agefl_scheduler.settings import SDDQNSettings
from agefl_scheduler.slots.qnetwork import QScheduler
from agefl_scheduler.slots.sddqn import SDDQN, channel_prices, next_values, train_sddqn
from agefl_scheduler.trials import slot_means
from agefl_sim.slots.settings import Cell
from tests.support import ROOT


def test_double_q_lets_one_network_choose_and_the_other_judge():
    evaluated, target, price = (
        torch.tensor([[1.0, 5.0]]),
        torch.tensor([[4.0, 3.0]]),
        torch.tensor([1.0]),
    )
    assert next_values(evaluated, target, price, double=True).item() == 3 - 1
    assert next_values(evaluated, target, price, double=False).item() == 4


def test_hybrid_exploration_uses_the_target_network_and_then_both_in_turn():
    settings = SDDQNSettings(steps=1000, epsilon_floor=0.05)  # ε would reach 0 at step 200.

    def behaviour(name, step):
        agent = SDDQN(settings, 0, name)
        agent.step = step
        weights, epsilon = agent.behaviour()
        return "target" if weights is agent.target else "evaluation", pytest.approx(epsilon)

    assert behaviour("sddqn", 50) == ("target", 0.75)
    assert behaviour("sddqn", 300) == ("evaluation", 0)
    assert behaviour("sddqn", 301) == ("target", 0)
    assert behaviour("dqn", 50) == ("evaluation", 0.75)
    assert behaviour("dqn", 301) == ("evaluation", 0.05)


@pytest.mark.parametrize(
    ("name", "step", "expected"),
    [("sddqn", 199, 0.25), ("sddqn", 200, 1), ("dqn", 199, 0), ("dqn", 200, 1)],
)
def test_hybrid_updates_are_soft_at_every_step_and_hard_every_200(name, step, expected):
    agent = SDDQN(SDDQNSettings(soft_update_rate=0.25), 0, name)
    agent.evaluation["0.bias"].data.fill_(1)
    agent.step = step
    agent.update_target()
    assert set(agent.target["0.bias"].tolist()) == {expected}


@pytest.mark.parametrize("part", ["double_q", "hybrid_exploration", "hybrid_updates"])
def test_each_part_can_be_switched_alone(part):
    agent = SDDQN(SDDQNSettings.parse({part: True}), 0, "dqn")
    assert getattr(agent, part)
    assert agent.double_q + agent.hybrid_exploration + agent.hybrid_updates == 1


def test_a_channel_costs_what_its_next_best_user_would_gain():
    assert channel_prices(np.array([[5.0, 3.0, 2.0, -1.0]]), channels=2).tolist() == [[2, 2, 3, 3]]


@pytest.mark.slow
def test_a_brief_training_beats_max_rate():
    settings = SDDQNSettings(steps=300, envs=4, batch_size=256, soft_update_rate=0.05)
    with one_thread():
        first, *_, last = train_sddqn(Cell, [Cell()], settings, 0, "sddqn")
    before, after = (utility(point.policy) for point in (first, last))
    assert before < 13.56 < after  # the long-run utility of max-rate


def utility(policy):
    return slot_means(QScheduler(policy, Cell()), Cell(), seed=9, slots=200, cells=50)["utility"]


def test_a_policy_reads_the_features_that_it_names():
    shipped = load_policy(None, "sddqn")
    names = shipped.details["features"]
    weights = shipped.weights | {"0.weight": shipped.weights["0.weight"][::-1]}
    details = shipped.details | {"features": names[:2] + names[:1:-1]}
    reordered = replace(shipped, weights=weights, details=details)
    assert utility(reordered) == pytest.approx(utility(shipped), abs=0.01)


def test_the_headline_gives_the_validation_figure_beside_the_final_one():
    results = agefl.Results(ROOT / "tests/stored/format-1/sddqn")
    validated = results.training.set_index("step")["utility"][results.summary["best_step"]]
    first, *_, last = training_headline(results)
    assert f"{results.summary['utility']:.3f}" in first and "final test" in first
    assert f"{validated:.3f}" in last and "validation" in last
