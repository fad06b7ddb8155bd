"""SDDQN, the IIoT paper's algorithm 1. With its three parts switched off, it is DQN."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from agefl_scheduler.learning import frozen, on_the_curve, trainable
from agefl_scheduler.networks import Weights, initial_weights
from agefl_scheduler.policy import Policy, Progress
from agefl_scheduler.settings import SDDQNSettings
from agefl_scheduler.slots.baselines import best_senders
from agefl_scheduler.slots.qnetwork import FEATURES, VALUE_UNIT, Describer, QScheduler, q_values
from agefl_scheduler.slots.replay import Replay, Transitions
from agefl_scheduler.trials import slot_means
from agefl_sim import EPISODE_SLOTS
from agefl_sim.arrays import Bools, Floats, top
from agefl_sim.seeds import derive, stream
from agefl_sim.slots.settings import Cell
from agefl_sim.slots.simulator import RandomDraws, SlotObservation, SlotSimulator

EXPLORING_SHARE = 0.2
"""ε falls from 1 to its floor over this share of the steps."""
_DEVICES_PER_ENV = 20
"""Cells larger than this are played fewer than `envs` at a time, to keep a step's work."""
_MAX_GRADIENT_NORM = 10.0
_HUBER_DELTA = 10.0  # Up to this, which is nearly always, the loss is equation 17's square.


def next_values(evaluated: Tensor, target: Tensor, price: Tensor, double: bool) -> Tensor:
    """The value of the next slot in equation 15, from both networks' Q of (wait, send)."""
    prices = torch.stack([torch.zeros_like(price), price], dim=-1)
    action = ((evaluated if double else target) - prices).argmax(dim=-1, keepdim=True)
    return (target - prices).gather(-1, action)[..., 0]


def channel_prices(advantage: Floats, channels: int) -> Floats:
    """What a channel costs each device: the advantage of the one that would otherwise have it."""
    ranked = -np.sort(-np.maximum(advantage, 0), axis=-1)
    ranked = np.pad(ranked, [(0, 0), (0, 1)])
    last_in = min(channels, advantage.shape[-1]) - 1
    weakest_winner, best_loser = ranked[:, last_in, None], ranked[:, last_in + 1, None]
    return np.where(advantage >= weakest_winner, best_loser, weakest_winner)


class SDDQN:
    """An evaluation network and a target network, and how they explore and learn."""

    def __init__(self, settings: SDDQNSettings, seed: int, agent: str = "sddqn") -> None:
        self.settings = settings
        parts = (settings.double_q, settings.hybrid_exploration, settings.hybrid_updates)
        self.double_q, self.hybrid_exploration, self.hybrid_updates = (
            agent == "sddqn" if part is None else part for part in parts
        )
        self.own_utility = settings.reward == "utility"
        self.generator = stream(seed, "exploration")
        inputs = len(FEATURES) - 1 - self.own_utility  # `q_values` keeps the rest from the network
        sizes = [inputs, *[settings.hidden_units] * settings.layers, 1]
        self.evaluation = trainable(initial_weights(stream(seed, "weights"), sizes))
        self.target = {name: values.detach().clone() for name, values in self.evaluation.items()}
        self.optimiser = torch.optim.Adam(self.evaluation.values(), fused=True)
        self.step = 0

    @property
    def epsilon(self) -> float:
        """The chance of a random action under ε-greedy."""
        falling = 1 - self.step / (EXPLORING_SHARE * self.settings.steps)
        return max(falling, self.settings.epsilon_floor)

    def behaviour(self) -> tuple[Weights, float]:
        """The network that acts in this step, and the chance of a random action instead."""
        if not self.hybrid_exploration:
            return self.evaluation, self.epsilon
        if self.epsilon > self.settings.epsilon_floor:
            return self.target, self.epsilon
        return (self.evaluation, self.target)[self.step % 2], 0.0

    @torch.no_grad()
    def act(self, seen: SlotObservation, rows: Floats) -> tuple[Bools, Floats]:
        """The devices to choose, and the price that each faced."""
        weights, epsilon = self.behaviour()
        values = q_values(torch, weights, torch.from_numpy(rows), self.own_utility).numpy()
        chosen, channels = best_senders(seen, values), seen.cell.channels
        if epsilon > 0:
            at_random = top(channels, self.generator.random(chosen.shape))
            chosen = np.where(self.generator.random((len(chosen), 1)) < epsilon, at_random, chosen)
        # Equation 12 is the whole cell's reward, so it already counts what others lose.
        prices = channel_prices(values[..., 1] - values[..., 0], channels) * self.own_utility
        return chosen, prices

    def learn(self, batch: Transitions) -> None:
        """One step on equation 17, then equation 18."""
        settings = self.settings
        with torch.no_grad():
            target = evaluated = q_values(torch, self.target, batch.next_rows, self.own_utility)
            if self.double_q:
                evaluated = q_values(torch, self.evaluation, batch.next_rows, self.own_utility)
            future = next_values(evaluated, target, batch.next_price, self.double_q)
        predicted = q_values(torch, self.evaluation, batch.row, self.own_utility)
        errors = predicted - (batch.reward + settings.gamma * future)
        if self.own_utility:  # Relative errors, so that overloaded cells do not drown the rest.
            errors = errors / (1 + (predicted.detach() - batch.reward).abs() / VALUE_UNIT)
        self.optimiser.zero_grad()
        functional.huber_loss(errors, torch.zeros_like(errors), delta=_HUBER_DELTA).backward()
        torch.nn.utils.clip_grad_norm_(self.evaluation.values(), _MAX_GRADIENT_NORM)
        share = 1 - self.step / settings.steps if settings.anneal else 1.0
        self.optimiser.param_groups[0]["lr"] = settings.learning_rate * share
        self.optimiser.step()
        self.step += 1
        self.update_target()

    @torch.no_grad()
    def update_target(self) -> None:
        """Equation 18: a copy at intervals and, with hybrid updates, a soft step in between."""
        for name, values in self.target.items():
            if self.step % self.settings.hard_update_every == 0:
                values.copy_(self.evaluation[name])
            elif self.hybrid_updates:
                values.lerp_(self.evaluation[name], self.settings.soft_update_rate)


def _episode(agent: SDDQN, cell: Cell, replay: Replay, prices: list[float]) -> Iterator[None]:
    """Play an episode into the replay, pausing after each slot."""
    cells = max(
        round(agent.settings.envs * _DEVICES_PER_ENV / max(cell.devices, _DEVICES_PER_ENV)), 1
    )
    draws = RandomDraws(cell, int(agent.generator.integers(2**62)), cells)
    simulator, describer = SlotSimulator(cell, draws, cells), Describer(cell)
    before: tuple[Any, ...] = ()
    for _ in range(EPISODE_SLOTS + 1):  # The last slot only completes the transition before it.
        seen = simulator.observe()
        rows = describer.rows(seen)
        chosen, price = agent.act(seen, rows)
        prices.append(float(price.mean()))
        if before:
            replay.add(*before, rows, np.where(seen.sendable > 0, price, np.inf))
            yield
        metrics = simulator.step(seen, chosen)
        row = np.where(chosen[..., None], rows[..., 1, :], rows[..., 0, :])
        shared = np.broadcast_to(metrics.reward[:, None], chosen.shape)
        before = (row, row[..., 0] if agent.own_utility else shared)


def train_sddqn(
    next_cell: Callable[[], Cell],
    validation_cells: Sequence[Cell],
    settings: SDDQNSettings,
    seed: int,
    agent_name: str,
) -> Iterator[Progress]:
    """Train on a cell from `next_cell` in each episode, and report points along the way."""
    agent = SDDQN(settings, seed, agent_name)
    capacity = settings.replay_slots * _DEVICES_PER_ENV
    replay = Replay(capacity, len(FEATURES), stream(seed, "replay"))
    details = {"reward": settings.reward, "features": FEATURES}
    prices: list[float] = []

    def progress() -> Progress:
        policy = Policy(agent_name, frozen(agent.evaluation), details)
        trial = (derive(seed, "validation"), 2 * EPISODE_SLOTS, settings.envs)
        means = [slot_means(QScheduler(policy, cell), cell, *trial) for cell in validation_cells]
        metrics = {name: float(np.mean([each[name] for each in means])) for name in means[0]}
        metrics["price"] = float(np.mean(prices[-EPISODE_SLOTS:])) if prices else np.nan
        goals = [each["utility" if agent.own_utility else "reward"] for each in means]
        score = float(np.arcsinh(goals).mean())  # so that one overloaded cell does not decide
        return Progress(agent.step, score, metrics, policy)

    yield progress()
    while True:
        for _ in _episode(agent, next_cell(), replay, prices):
            agent.learn(replay.sample(settings.batch_size))
            if on_the_curve(agent.step, settings.steps):
                yield progress()
            if agent.step == settings.steps:
                return
