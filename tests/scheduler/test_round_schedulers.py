import numpy as np
import pytest

from tests.support import SMALL, played

TIMING = {"timing_only": True, "seed": 77}


@pytest.mark.parametrize(("name", "most"), [("solver", 2.38), ("ppo", 2.45)])
def test_it_is_near_the_optimum_and_starves_no_device(name, most):
    results = played(TIMING | {"rounds": 3000, "scheduler.name": name})
    assert results.summary["cost"] <= most
    assert (results.devices.eval("on_time + cached") >= 0.8 * 3000).all()


@pytest.mark.parametrize(
    "changes",
    [
        {"network.devices": 30, "network.bandwidth_hz": 3e7, "network.cpu_load": 0.4},
        {"network.devices": 40, "selection": {"name": "oldest", "count": 6}},
        {"network.data_cache": False, "cost.energy_weight": 3},
    ],
)
def test_the_shipped_policy_serves_other_networks(changes):
    fixed, solver, ppo = (
        played(TIMING | changes | {"rounds": 1000, "scheduler.name": name}).summary["cost"]
        for name in ("fixed", "solver", "ppo")
    )
    assert ppo <= min(fixed, 1.05 * solver)


@pytest.mark.parametrize("name", ["solver", "ppo"])
@pytest.mark.parametrize(
    ("fix", "values"),
    [
        ("collect_interval", 6),
        ("cpu_hz", [2e9, 1.6e9, 1.2e9, 1.8e9, 1.4e9, 1e9]),
        ("bandwidth_hz", 5e6 / 6),
    ],
)
def test_a_fixed_variable_stays_at_its_value(name, fix, values):
    decisions = played(TIMING | {"scheduler": {"name": name, "fix": fix}}).decisions
    assert np.allclose(decisions[fix].to_numpy().reshape(-1, 6), values)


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
