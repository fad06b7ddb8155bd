from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agefl_scheduler.rounds.schedulers import Fixed
from agefl_scheduler.trials import round_means
from agefl_sim.ages import Fate, is_used
from agefl_sim.errors import ConstraintError
from agefl_sim.rounds.conditions import Draws, RandomConditions
from agefl_sim.rounds.decisions import Decision
from agefl_sim.rounds.fleet import Fleet
from agefl_sim.rounds.jobs import JobSize
from agefl_sim.rounds.settings import Cost, FixedValues, Network
from agefl_sim.rounds.simulator import RoundSimulator

DEVICES, ROUNDS = 4, 25
networks = st.builds(
    Network,
    devices=st.just(DEVICES),
    deadline_s=st.floats(0.2, 6) | st.just(np.inf),
    max_age_s=st.floats(1, 30) | st.just(np.inf),
    noise_dbm_hz=st.sampled_from([None, -125.0]),
    downlink_bps=st.sampled_from([None, 2e6]),
    collect_cycles=st.sampled_from([2.5e6, 0.0, [0.0, 1e6] * 2]),
    battery_j=st.sampled_from([None, 3.0]),
    loss_rate=st.sampled_from([0.0, 0.3]),
    loss_threshold_db=st.sampled_from([None, 5.0]),
    cpu_load=st.sampled_from([0.0, 0.3]),  # `Dealt` takes it for the chance of being offline.
    request_gap_s=st.sampled_from([0.0, 0.5, 5.0]),
    close_after=st.none() | st.integers(1, DEVICES),
    data_cache=st.booleans(),
    model_cache=st.booleans(),
)


@dataclass
class Dealt:
    """Draws, selections and valid decisions that were all made in advance."""

    numbers: np.ndarray  # (rounds, 11, networks, devices), from 0 to 1
    fleet: Fleet

    def at_open(self, round, open_s, mean_snr):
        fading, online = self.numbers[round - 1, [0, 8]]
        return Draws(
            -mean_snr * np.log(fading), self.fleet.max_cpu_hz, online > self.fleet.cpu_load
        )

    def lost(self, round, link_snr):
        return self.numbers[round - 1, 9] < self.fleet.loss_chance(link_snr)

    def gap_s(self, round):
        return -self.fleet.request_gap_s * np.log(self.numbers[round - 1, 1, :, :1])

    def job_size(self, round):
        epochs, share = self.numbers[round - 1, 6:8]
        return JobSize(np.ceil(3 * epochs), 2 * share * self.fleet.model_bits)

    def select(self, seen):
        return self.numbers[seen.round - 1, 2] > 0.3

    def decide(self, seen):
        interval, cpu, band, power = self.numbers[seen.round - 1, [3, 4, 5, 10]]
        return Decision(1 / interval, cpu * seen.available_hz, band * 5e6 / DEVICES, power * 0.5)


def outcomes(settings, numbers):
    fleet = Fleet.of([(network, Cost()) for network in settings])
    dealt = Dealt(numbers, fleet)
    simulator = RoundSimulator(fleet, dealt)
    return [simulator.step(dealt, dealt) for _ in range(ROUNDS)]


def numbers_for(seed, count):
    return np.random.default_rng(seed).uniform(0.02, 1, (ROUNDS, 11, count, DEVICES))


@given(networks, st.integers(0, 999))
def test_deadlines_and_ages_hold_under_any_decisions(network, seed):
    for metrics, events, *_ in outcomes([network], numbers_for(seed, 1)):
        used = is_used(events.job_fate) | is_used(events.cached_fate)
        assert 0 <= metrics.latency_s <= network.deadline_s and metrics.cost < np.inf
        assert metrics.age_s >= 0 and metrics.energy_j >= 0 and (events.aoi_s >= 0).all()
        assert (events.update_age_s[used] >= 0).all()
        assert (events.update_age_s[used] <= network.max_age_s + 1e-9).all()
        assert metrics.used == used.sum()
        parts_j = (metrics.collect_j, metrics.compute_j, metrics.upload_j)
        assert min(parts_j) >= 0 and sum(parts_j) == pytest.approx(metrics.energy_j)


@given(networks, st.integers(0, 999))
def test_each_job_has_one_fate(network, seed):
    started, settled = set(), []
    for number, (_, events, *_) in enumerate(outcomes([network], numbers_for(seed, 1)), start=1):
        started |= {(number, device) for device in np.flatnonzero(events.started)}
        for rounds, fates in (
            (events.job_round, events.job_fate),
            (events.cached_round, events.cached_fate),
        ):
            settled += [
                (rounds[0, device], device) for device in np.flatnonzero(fates != Fate.PENDING)
            ]
    assert len(settled) == len(set(settled)) and set(settled) <= started
    assert len(started) - len(settled) <= 2 * DEVICES  # one in flight and one cached, at most


@given(networks, st.integers(0, 999))
def test_an_unavailable_device_holds_no_job_and_a_spent_one_spends_no_more(network, seed):
    spent_j = np.zeros((1, DEVICES))
    for _, events, *_ in outcomes([network], numbers_for(seed, 1)):
        is_spent, away = spent_j >= (network.battery_j or np.inf), ~events.available
        assert away[is_spent].all() and not events.energy_j[is_spent].any()
        assert not events.selected[away].any() and np.isnan(events.finish_s[away]).all()
        assert away[events.job_fate == Fate.DROPPED].all()
        spent_j += events.energy_j


@given(st.lists(networks, min_size=2, max_size=3), st.integers(0, 999))
def test_a_batch_equals_its_networks_one_by_one(settings, seed):
    numbers = numbers_for(seed, len(settings))
    together = np.array([outcome.metrics for outcome in outcomes(settings, numbers)])
    for index, network in enumerate(settings):
        alone = [outcome.metrics for outcome in outcomes([network], numbers[:, :, [index]])]
        np.testing.assert_array_equal(together[:, :, [index]], alone)


@pytest.mark.parametrize(
    ("data_cache", "model_cache", "expected"),
    [
        (True, True, (3.07, 1.755, 4.22, 0.90)),
        (False, True, (3.06, 1.962, 4.39, 0.655)),
        (True, False, (3.05, 1.764, 4.29, 0.86)),
        (False, False, (3.09, 1.972, 5.24, 0.60)),
    ],
)
def test_the_fixed_scheduler_gives_the_reference_metrics(data_cache, model_cache, expected):
    fleet = Fleet.of([(Network(data_cache=data_cache, model_cache=model_cache), Cost())], 40)
    simulator = RoundSimulator(fleet, RandomConditions(fleet, 0))
    means = round_means(simulator, None, Fixed(FixedValues()), 1000)
    assert tuple(means.values()) == pytest.approx(expected, rel=0.015)


@pytest.mark.parametrize(
    ("decision", "message"),
    [
        (Decision([1, 0.5], 1e9, 1e6), "device 1: collect_interval must be at least 1"),
        (Decision(1, [1e9, 1.7e9], 1e6), "device 1: cpu_hz must be at most the 1.6e"),
        (Decision(1, np.nan, 1e6), "device 0: cpu_hz must be above 0"),
        (Decision(1, 1e9, [1e6, 0]), "device 1: bandwidth_hz must be above 0"),
        (Decision(1, 1e9, 2.6e6), "bandwidth_hz sums to 5200000"),
        (Decision(1, 1e9, 1e6, [0.5, 0.6]), "device 1: power_w must be at most its own 0.5"),
        (Decision(1, 1e9, 1e6, 0), "device 0: power_w must be above 0"),
    ],
)
def test_a_broken_constraint_is_named(decision, message):
    fleet = Fleet.of([(Network(devices=2), Cost())])
    simulator = RoundSimulator(fleet, RandomConditions(fleet, 0))
    with pytest.raises(ConstraintError, match=message):
        simulator.open(simulator.observe(), decision)
