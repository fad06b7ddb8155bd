import itertools
from dataclasses import replace

import numpy as np
import pytest

import agefl
from agefl_scheduler.rounds.oort import Oort
from agefl_scheduler.rounds.selector_names import SELECTORS
from agefl_sim.rounds.env import RoundsVectorEnv
from agefl_sim.rounds.observation import ARRIVED, Signals
from tests.support import SMALL, played


def selections(name, **changes):
    settings = {
        "selection": {"name": name, "count": 2},
        "network.deadline_s": 1e6,
        "scheduler.name": "fixed",
    }
    return played(settings | {"network.max_age_s": 1e9} | changes)


def test_oldest_takes_the_devices_in_turn():
    updates = selections(
        "oldest", timing_only=True, rounds=6, **{"network.data_cache": False}
    ).updates
    assert updates["device"].value_counts().tolist() == [2] * 6


@pytest.mark.parametrize("changes", [{}, {"network.online_s": 20, "network.offline_s": 1}])
def test_random_can_keep_its_count_of_jobs_in_flight(changes):
    changes = changes | {"timing_only": True, "rounds": 60, "network.close_after": 1}
    changes |= {"scheduler.name": "fixed", "selection.options.in_flight": True}
    results = played(changes | {"network.power_control": False}, "cell")
    at_work = results.decisions.query("bandwidth_hz > 0").groupby("round").size()
    assert at_work.tolist() == [10] * 60 and results.updates["device"].nunique() > 30


def test_best_channel_takes_the_highest_snr():
    for _, devices in selections("best-channel", timing_only=True).decisions.groupby("round"):
        assert set(devices.nlargest(2, "snr").index) == set(devices.query("selected").index)


def test_random_takes_its_count_and_reaches_every_device():
    updates = selections("random", timing_only=True).updates
    assert set(updates.groupby("round").size()) == {2} and updates["device"].nunique() == 6


def test_highest_loss_returns_to_the_device_that_reports_it():
    def trainer(model, inputs, labels, config):
        return {"train_loss": 9.0 if config["device"] == 4 else 1.0}

    selection = {"name": "highest-loss", "count": 1, "options": {"candidates": 6}}
    changes = {"selection": selection, "network.deadline_s": 1e6, "scheduler.name": "fixed"}
    updates = played(SMALL | changes, learning_trainer=trainer).updates
    assert updates["device"].tolist() == [0, 1, 2, 3, 4, 5, 4, 4]


@pytest.mark.parametrize("name", SELECTORS)
def test_a_selector_fills_its_count_from_the_available_devices(name):
    network = {"network.devices": 8, "network.online_s": 2, "network.offline_s": 5}
    by_round = selections(name, **SMALL, **network).decisions.groupby("round")
    available, selected = by_round["available"].sum(), by_round["selected"].sum()
    assert selected.equals(available.clip(upper=2)) and available.min() < 2 < available.max()


def test_round_robin_goes_round_the_circle():
    changes = {"timing_only": True, "rounds": 4, "network.devices": 5}
    by_round = selections("round-robin", **changes).updates.groupby("round")["device"]
    assert by_round.agg(set).tolist() == [{0, 1}, {2, 3}, {4, 0}, {1, 2}]


def test_proportional_fair_serves_near_and_far_devices_alike_at_their_good_moments():
    changes = {"timing_only": True, "rounds": 600, "network.distance_m": [20, 50, 100] * 2}
    decisions = selections("proportional-fair", **changes).decisions
    assert decisions.groupby("device")["selected"].mean().between(0.28, 0.39).all()
    fading = decisions["snr"] / decisions.groupby("device")["snr"].transform("mean")
    # The best two of six draws from Exp(1) have a mean of 1.95.
    assert fading[decisions["selected"]].mean() == pytest.approx(1.95, abs=0.12)


@pytest.mark.parametrize("scheduler", ["fixed", "solver", "ppo"])
def test_fedcs_fits_as_many_devices_as_any_choice_could_and_all_are_on_time(scheduler):
    network = {"devices": 9, "collect_cycles": 0, "deadline_s": 1.0, "bandwidth_hz": 3e6}
    changes = {"selection.name": "fedcs", "scheduler.name": scheduler, "network": network}
    results = played(changes | {"timing_only": True, "rounds": 10})
    spare_s = 1.0 - 256 * 3_249_024 / results.devices["max_cpu_hz"].to_numpy()
    for _, devices in results.decisions.groupby("round"):
        needed = 1_495_360 / (3e6 * np.log2(1 + devices["snr"].to_numpy())) / spare_s
        most = max(
            count
            for count in range(1, 10)
            for shares in itertools.combinations(needed, count)
            if (max(shares) * count if scheduler == "fixed" else sum(shares)) <= 1
        )
        assert devices["selected"].sum() == most < 9
    assert set(results.updates["fate"]) == {"on_time"}


def test_fedcs_needs_a_deadline():
    with pytest.raises(agefl.InputError, match=r"network\.deadline_s: must be finite, for fedcs"):
        played({"selection.name": "fedcs"}, "cell")


def seen_by_oort(round, losses, arrived, **network):
    env = RoundsVectorEnv(network={"devices": len(losses), "fading": "none"} | network)
    env.begin(seed=0)
    metrics = {"train_loss": losses, ARRIVED: arrived, "num-examples": np.ones(len(losses))}
    signals = Signals(np.ones(env.fleet.shape), {k: np.array([v]) for k, v in metrics.items()})
    return replace(env.simulator.observe(), round=round, signals=signals)


def oorts_choice(seen, count=2, **options):
    return np.flatnonzero(Oort(count, np.random.default_rng(0), **options).select(seen)).tolist()


def test_oort_prefers_high_losses_unless_a_device_is_slow_or_another_has_waited_long():
    like, losses = {"distance_m": 100, "max_cpu_hz": 2e9}, [9, 9, 6, 1, 1, 1]
    assert oorts_choice(seen_by_oort(200, losses, [199] * 6, **like)) == [0, 1]
    slow = seen_by_oort(200, losses, [199] * 6, **like | {"max_cpu_hz": [5e8] + [2e9] * 5})
    assert oorts_choice(slow) == [1, 2] and oorts_choice(slow, penalty=0) == [0, 1]
    waited = seen_by_oort(200, losses, [199, 199, 1, 199, 199, 199], **like)
    assert oorts_choice(waited, count=1) == [2]


@pytest.mark.parametrize(("round", "explored"), [(2, 9), (30, 5), (300, 2)])
def test_oort_explores_less_as_rounds_pass(round, explored):
    ones = [1.0] * 20 + [np.nan] * 20
    chosen = oorts_choice(seen_by_oort(round, ones, ones), count=10)
    assert len(chosen) == 10 and sum(device >= 20 for device in chosen) == explored


@pytest.mark.parametrize(("growth", "percentile", "chosen"), [(0.99, 40, 4), (1.01, 30, 3)])
def test_oorts_pacer_allows_longer_rounds_once_the_utility_falls(growth, percentile, chosen):
    oort = Oort(1, np.random.default_rng(0))
    for round in range(2, 62):
        oort.select(seen_by_oort(round, [growth**round] * 4, [round - 1] * 4))
    assert oort.percentile == percentile
    # Device 3 is at the 30th percentile of durations. Device 4 is slower, with a higher loss.
    network = {"distance_m": 100, "max_cpu_hz": [2e9] * 4 + [5e8] * 7}
    seen = seen_by_oort(200, [1, 1, 1, 5, 9] + [1] * 6, [199] * 11, **network)
    assert np.flatnonzero(oort.select(seen)).tolist() == [chosen]
