"""The random parts of a real cell, each against its formula."""

import numpy as np
import pytest
from scipy import stats

from agefl_scheduler.rounds.schedulers import Fixed
from agefl_sim.ages import Fate
from agefl_sim.fading import Fading, chance_of_gain
from agefl_sim.placement import Placement
from agefl_sim.rounds.availability import Spells
from agefl_sim.rounds.conditions import RandomConditions
from agefl_sim.rounds.decisions import Decision
from agefl_sim.rounds.fleet import Fleet
from agefl_sim.rounds.settings import Cost, FixedValues, Network
from agefl_sim.rounds.simulator import RoundSimulator
from agefl_sim.slots.settings import Cell

MACRO = {"path_loss_db": 128.1, "reference_m": 1000, "path_loss_exponent": 3.76}


def fleet_of(seed=0, **network):
    return Fleet.of([(Network.parse(network), Cost())]).placed(seed)


def simulator_of(seed=0, **network):
    return RoundSimulator(fleet := fleet_of(seed, **network), RandomConditions(fleet, seed))


def outcomes(rounds, scheduler=None, **network):
    simulator = simulator_of(**network)
    return [simulator.step(None, scheduler or Fixed(FixedValues())) for _ in range(rounds)]


def fits(values, distribution):
    return stats.kstest(np.ravel(values), distribution).pvalue > 0.001


def test_the_link_budget_adds_up_in_decibels():
    radio = MACRO | {"distance_m": 100, "power_dbm": 23, "noise_dbm_hz": -174, "bandwidth_hz": 1e7}
    seen = simulator_of(**radio, fading="none").observe()
    assert seen.fleet.power_w == pytest.approx(0.1995, rel=1e-3)
    assert 10 * np.log10(seen.gain) == pytest.approx(-(128.1 - 37.6))
    assert 10 * np.log10(seen.snr) == pytest.approx(23 - 90.5 + 174 - 70)
    assert Cell.parse(radio).mean_snr == pytest.approx(seen.snr[0, 0])


def test_devices_are_uniform_over_the_disc_and_no_nearer_than_the_minimum():
    fleet = fleet_of(devices=20_000, cell_radius_m=500, min_distance_m=1e-3)
    assert fits((fleet.distance_m / 500) ** 2, stats.uniform.cdf)
    assert fits(fleet.placement.bearing, stats.uniform(0, 2 * np.pi).cdf)
    near = fleet_of(devices=20_000, cell_radius_m=500, min_distance_m=100)
    np.testing.assert_array_equal(near.distance_m, np.maximum(fleet.distance_m, 100))
    np.testing.assert_allclose(near.mean_snr, 0.5e-3 / near.distance_m**2 / 1e-9)


def test_shadowing_is_normal_in_decibels_and_each_seed_has_its_own():
    plain, first, second = (
        fleet_of(seed, devices=20_000, shadowing_db=deviation).mean_snr
        for seed, deviation in ((0, 0), (0, 8), (1, 8))
    )
    assert fits(10 * np.log10(first / plain), stats.norm(0, 8).cdf)
    assert abs(np.corrcoef(np.log([*first / plain, *second / plain]))[0, 1]) < 0.03


def test_a_cell_and_a_network_place_their_devices_alike():
    radio = {"devices": 9, "cell_radius_m": 300, "shadowing_db": 6, "power_dbm": 20}
    cell = Cell.parse(radio).placed(3)
    assert cell.power_w == pytest.approx(0.1)
    np.testing.assert_allclose(cell.mean_snr, fleet_of(3, **radio).mean_snr[0])


@pytest.mark.parametrize("k_db", [-5, 6, 15])
def test_rician_fading_has_the_rice_distribution_and_a_mean_of_one(k_db):
    k, share = 10 ** (k_db / 10), Network(fading="rician", rician_k_db=k_db).scattered_share
    gains = Fading(share, 0.0, 0, (1, 50_000)).draw()
    assert fits(np.sqrt(gains), stats.rice(np.sqrt(2 * k), scale=np.sqrt(0.5 / (k + 1))).cdf)
    assert gains.mean() == pytest.approx(1, abs=0.02)
    assert chance_of_gain(0.7, share) == pytest.approx(np.mean(gains >= 0.7), abs=0.01)


def test_correlated_fading_stays_rayleigh_and_its_power_forgets_as_rho_squared():
    fading = Fading(1.0, 0.9, 0, (1, 50_000))
    gains = np.concatenate([fading.draw() for _ in range(4)])
    assert fits(gains[0], stats.expon.cdf) and fits(gains[-1], stats.expon.cdf)
    assert np.corrcoef(gains)[0] == pytest.approx(0.81 ** np.arange(4), abs=0.02)


def test_a_moving_device_follows_its_reflections_one_by_one():
    placement = Placement.drawn(0, (40,))
    expected = []
    for distance, heading in zip(placement.distance, placement.heading, strict=True):
        place, direction, left = complex(distance), np.exp(1j * heading), 7.3
        while True:
            along = (place / direction).real
            to_the_edge = np.sqrt(along**2 + 1 - abs(place) ** 2) - along
            if to_the_edge >= left:
                break
            place, left = place + to_the_edge * direction, left - to_the_edge
            direction -= 2 * (direction / place).real * place
        expected.append(abs(place + left * direction))
    np.testing.assert_allclose(placement.distance_after(7.3), expected, atol=1e-9)


def test_the_channel_follows_each_device_at_its_own_speed():
    played = outcomes(30, devices=3, cell_radius_m=400, speed_m_s=[0, 2, 9], fading="none")
    distance_m = np.concatenate([each.events.distance_m for each in played])
    steps_s = np.diff([each.metrics.open_s.item() for each in played])[:, None]
    fastest = np.max(np.abs(np.diff(distance_m, axis=0)) / steps_s, axis=0)
    assert fastest[0] == 0 and 0.5 < fastest[1] <= 2 < fastest[2] <= 9
    snr = np.concatenate([each.events.snr for each in played])
    np.testing.assert_allclose(snr, 0.5e-3 / distance_m**2 / 1e-9)


def test_spells_are_a_markov_chain_in_its_steady_state():
    spells = Spells(np.full((1, 40_000), 30.0), np.full((1, 40_000), 10.0), seed=0)
    for start_s in (0.0, 1e7):
        first = spells.online_at(np.array([[start_s]]))
        assert first.mean() == pytest.approx(0.75, abs=0.01)
        for lag_s in (0.5, 5, 20):
            later, memory = spells.online_at(np.array([[start_s + lag_s]])), np.exp(-lag_s / 7.5)
            assert later[first].mean() == pytest.approx(0.75 + 0.25 * memory, abs=0.01)
            assert later[~first].mean() == pytest.approx(0.75 - 0.75 * memory, abs=0.02)


def test_spells_have_exponential_lengths():
    spells = Spells(np.full((1, 4000), 30.0), np.full((1, 4000), 10.0), seed=1)
    stayed = np.logical_and.accumulate([spells.online_at(np.array([[t / 4]])) for t in range(121)])
    assert stayed[[40, 120]].sum(axis=(1, 2)) / stayed[0].sum() == pytest.approx(
        np.exp([-1 / 3, -1]), abs=0.03
    )


class HalfPowerOnAQuarterOfTheBand:
    def decide(self, seen):
        return Decision(1, 1e9, seen.fleet.bandwidth_hz / 4 / 20_000, seen.fleet.power_w / 2)


@pytest.mark.parametrize(
    ("noise", "link_snr"), [({"noise_w": 1e-8}, 2.5), ({"noise_dbm_hz": -70}, 20)]
)
def test_an_upload_is_lost_with_the_chance_that_its_power_and_band_give(noise, link_snr):
    # On its 12.5 Hz, a density of 1e-10 W/Hz is a noise of 1.25e-9 W.
    network = {"devices": 20_000, "distance_m": 100, "fading": "none", "bandwidth_hz": 1e6}
    network |= noise | {"loss_rate": 0.2, "loss_threshold_db": 3}
    (played,) = outcomes(1, HalfPowerOnAQuarterOfTheBand(), **network)
    chance = 1 - 0.8 * np.exp(-(10**0.3) / link_snr)
    assert np.mean(played.events.job_fate == Fate.LOST) == pytest.approx(chance, abs=0.01)


@pytest.mark.parametrize(
    "more",
    [{"loss_rate": 0.3}, {"online_s": 9, "offline_s": 3}, {"shadowing_db": 5}, {"speed_m_s": 3}],
)
def test_switching_on_one_kind_of_draw_moves_no_other(more):
    def draws(**network):
        simulator, rows = simulator_of(cell_radius_m=200, cpu_load=0.5, **network), []
        for _ in range(10):
            seen = simulator.observe()
            simulator.open(seen, Fixed(FixedValues()).decide(seen))
            gap_s = simulator.close().metrics.gap_s
            rows.append(np.hstack([seen.snr / seen.fleet.mean_snr, seen.available_hz, gap_s]))
        return np.vstack(rows), simulator.fleet.distance_m

    for plain, other in zip(draws(), draws(**more), strict=True):
        np.testing.assert_allclose(plain, other, rtol=1e-12)
