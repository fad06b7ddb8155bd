"""A per-round optimiser of the cost, which needs no training.

For a closing time T, each device k picks one of its `options`, with a cost c_k and a share b_k of
the band. The solver seeks

    the least  n·(latency_weight + age_weight)·T + Σ c_k   such that  Σ b_k ≤ 1,

where n devices are selected. Only the band ties the devices together, so it is relaxed with a price
λ (a Lagrange multiplier), at which each device alone picks its least c_k + λ·b_k. Bisection finds
the λ at which the picks just fit. That is done on a coarse grid of T, and then on a fine one around
the best. The time taken is linear in the devices.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from agefl_scheduler.rounds.options import NEVER, PAUSED, Options, RoundProblem, leading
from agefl_scheduler.rounds.refill import best_refill_s
from agefl_sim.ages import TOLERANCE
from agefl_sim.arrays import Floats, Ints, total
from agefl_sim.rounds import planning
from agefl_sim.rounds.decisions import Decision
from agefl_sim.rounds.observation import Observation
from agefl_sim.rounds.settings import FixedValues

_COARSE_DELAYS = (0.0005, 0.03, 0.08, 0.2, 0.5, 1.2, 4.0, NEVER)  # in shares of the soonest close
_FINE_DELAYS = (0.4, 0.55, 0.75, 1.0, 1.3, 1.7, 2.3)  # in multiples of the best coarse delay
_FIRST_REFILL_GAPS = 1.5  # the coarse search takes buffers to refill in this many gaps and a round
_PRICE_STEPS = 15
_PRICE_RANGE = 28.0  # the price lies within e^±this of the round's rough cost


class _Plan(NamedTuple):
    close_s: Floats
    picks: Options


@dataclass(frozen=True)
class Solver:
    """Minimises this round's cost, plus what its choices are expected to cost in later ones."""

    values: FixedValues

    def decide(self, seen: Observation) -> Decision:
        problem = RoundProblem(seen, self.values)
        close_s, picks = plan = _search(problem)
        shares = picks.share / total(picks.share)  # Any band that is left over is shared out too.
        paced_hz = planning.paced_hz(seen, problem.jobs, shares, close_s)
        return planning.decision_from(
            seen,
            self.values,
            shares=shares,
            cpu_hz=np.where(picks.on_time, paced_hz, picks.cpu_hz),
            refill_s=best_refill_s(problem, *plan),
            lowest_speed=PAUSED,
        )


def _search(problem: RoundProblem) -> _Plan:
    """The cheapest plan over all closing times."""
    soonest_s, latest_s = problem.soonest_s, problem.latest_s
    refill_s = _FIRST_REFILL_GAPS * problem.seen.expected_gap_s + problem.fleet.deadline_s
    if np.all(latest_s <= soonest_s):
        return _best_plan(problem, latest_s[None], refill_s)
    closes_s = soonest_s * (1 + leading(_COARSE_DELAYS, soonest_s))
    plan = _best_plan(problem, np.minimum(closes_s, latest_s), refill_s)
    closes_s = soonest_s + (plan.close_s - soonest_s) * leading(_FINE_DELAYS, soonest_s)
    return _best_plan(problem, np.minimum(closes_s, latest_s), best_refill_s(problem, *plan))


def _best_plan(problem: RoundProblem, closes_s: Floats, refill_s: Floats) -> _Plan:
    """The cheapest of some closing times, which lie along the first axis."""
    fleet, options = problem.fleet, problem.options(closes_s, refill_s)
    price, choice = _share_out_the_band(options, problem.worth)
    picks = Options(*(np.take_along_axis(values, choice[None], 0)[0] for values in options))
    round_cost = total(picks.cost) + price * (total(picks.share) - 1)
    round_cost += problem.selected * (fleet.latency_weight + fleet.age_weight) * closes_s
    best = round_cost.argmin(axis=0)[None]
    close_s, *chosen = (np.take_along_axis(values, best, 0)[0] for values in (closes_s, *picks))
    return _Plan(close_s, Options(*chosen))


def _share_out_the_band(options: Options, worth: Floats) -> tuple[Floats, Ints]:
    """The lowest price at which the devices' picks fit in the band, and the option of each."""
    rough_cost = total(np.minimum(np.abs(options.cost.min(axis=0)) + worth, NEVER**0.5))
    cost, share = (np.ascontiguousarray(np.moveaxis(a, 0, -1)) for a in options[:2])
    first_option = np.arange(0, cost.size, cost.shape[-1]).reshape(cost.shape[:-1])

    priced = np.empty_like(cost)

    def picks_at(log_price: Floats) -> tuple[Ints, Floats]:
        np.multiply((rough_cost * np.exp(log_price))[..., None], share, out=priced)
        choice = np.add(cost, priced, out=priced).argmin(axis=-1)
        return choice, share.take(first_option + choice)

    log_price, step = np.full(rough_cost.shape, _PRICE_RANGE), 2 * _PRICE_RANGE
    for _ in range(_PRICE_STEPS):
        step /= 2
        log_price -= step * (total(picks_at(log_price - step)[1]) <= 1 + TOLERANCE)

    # Like devices all change their picks at one price, which could leave the whole band unused.
    # So as many as fit take their pick at the next lower price.
    (choice, shares), (eager, eager_shares) = picks_at(log_price), picks_at(log_price - step)
    fits = total(shares) + (eager_shares - shares).cumsum(axis=-1) <= 1 + TOLERANCE
    return rough_cost * np.exp(log_price), np.where(fits, eager, choice)
