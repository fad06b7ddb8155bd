"""The guard of a PPO policy: a rule, not learnt, that hands some rounds to the solver.

A policy's actions plan for jobs that end by the close, and its reward lets it give up on devices.
So it is trusted only with rounds in which nearly every device can be on time and has been served.
Even there, it may give up only on a device that would be late with an equal split of the band.
Nor may it save energy by a power so low that the loss threshold takes the upload.
Outside basic networks it is also not trusted where energy is dear, or where data that waits in a
buffer grows dearly old. In trials on random cells, the solver was clearly cheaper there.
"""

from dataclasses import dataclass

import numpy as np

from agefl_scheduler.rounds.solver import Solver
from agefl_sim.arrays import Bools, highest, mean_of, total
from agefl_sim.rounds import planning
from agefl_sim.rounds.actions import ACTIONS, decode
from agefl_sim.rounds.decisions import Decision
from agefl_sim.rounds.env import PolicyScheduler
from agefl_sim.rounds.features import Terms, encode
from agefl_sim.rounds.observation import Observation

_BEHIND_SHARE = 0.25
"""The policy may leave up to this share of the active devices behind, for a short while."""
_USUAL_MISSING_SHARE = 0.5
_DEAR_ENERGY_SHARE = 0.2
_DEAR_IDLE_AGE_SHARE = 0.3
"""Of the cost of a round at top speed: its energy, and an age as long as a device's idle time."""


@dataclass(frozen=True)
class Guarded:
    """Follows a policy, except in the rounds that `needs_solver` marks."""

    policy: PolicyScheduler

    def decide(self, seen: Observation) -> Decision:
        needs_solver = self.needs_solver(seen)
        if not needs_solver.any():
            return self._follow_policy(seen)
        solved = Solver(self.policy.fixed).decide(seen)
        if needs_solver.all():
            return solved
        both = (each.at_full_power_unless_set(seen) for each in (solved, self._follow_policy(seen)))
        pairs = zip(*both, strict=True)
        return Decision(*(np.where(needs_solver, *pair) for pair in pairs))

    def needs_solver(self, seen: Observation) -> Bools:
        """Whether any of the reasons in this module's description holds."""
        may_be_late = (seen.fleet.close_after > 0) | self._is_crowded(seen)
        return may_be_late | _has_fallen_behind(seen) | self._is_a_hard_cell(seen)

    def _follow_policy(self, seen: Observation) -> Decision:
        policy = self.policy
        jobs = planning.jobs_at_top_speed(seen, policy.fixed)
        rows = encode(seen, jobs, policy.features)
        action = policy.act(rows.reshape(*rows.shape[:-2], -1)).reshape(*rows.shape[:-1], -1)
        must_try = jobs.shared_equally_s(seen.active) <= seen.fleet.deadline_s
        action[must_try, ACTIONS.index("give_up")] = -1
        power = action[..., len(ACTIONS) :]
        np.maximum(power, 0, out=power, where=seen.fleet.loss_threshold[..., None] > 0)
        return decode(action, seen, jobs, policy.fixed)

    def _is_a_hard_cell(self, seen: Observation) -> Bools:
        is_cell = ~seen.fleet.is_basic
        if not is_cell.any():
            return is_cell
        terms = Terms(seen, planning.jobs_at_top_speed(seen, self.policy.fixed))
        idle_age_share = seen.fleet.age_weight * terms.idle_s / terms.unit_cost
        collects = highest(seen.fleet.collects_while_idle)
        ages_dearly = collects & (idle_age_share > _DEAR_IDLE_AGE_SHARE)
        return is_cell & ((terms.energy_share > _DEAR_ENERGY_SHARE) | ages_dearly)

    def _is_crowded(self, seen: Observation) -> Bools:
        """Whether the active devices could not all be on time even on their mean channels."""
        fleet, top_hz = seen.fleet, planning.top_hz(seen, self.policy.fixed)
        usual = planning.usual_jobs(
            fleet, top_hz, np.where(fleet.data_cache, _USUAL_MISSING_SHARE, 1.0)
        )
        needed = planning.needed_share(usual, np.minimum(fleet.finite_deadline_s, fleet.max_age_s))
        return total(needed * seen.active) > 1


def _has_fallen_behind(seen: Observation) -> Bools:
    """Whether many devices have missed a round, or any has been left out for long."""
    fleet = seen.fleet
    # With the model cache a missed job is still running; without it, only the AoI shows the miss.
    waited_s = np.where(fleet.model_cache, seen.busy * seen.data_age_s, seen.active * seen.aoi_s)
    for_long = waited_s - seen.last_gap_s > fleet.max_age_s
    return highest(for_long) | (mean_of(1.0 * seen.busy, among=seen.active) > _BEHIND_SHARE)
