"""Trainings at full length reach their figures."""

import agefl
from tests.support import MNIST, need, played

"""A torchvision root that holds MNIST."""


def test_ppo_comes_near_the_optimum_and_starves_no_device():
    agefl.train(out="ppo", progress=False)
    results = played(
        {"scheduler.policy": "ppo", "timing_only": True, "rounds": 10_000, "seed": 500}
    )
    assert results.summary["cost"] <= 2.35
    assert (results.devices.eval("on_time + cached") >= 8000).all()


def test_sddqn_comes_near_the_bound():
    agefl.train(agent="sddqn", out="sddqn", progress=False)
    assert (
        played({"scheduler.policy": "sddqn", "slots": 40_000, "seed": 500}, "iiot").summary[
            "utility"
        ]
        >= 13.9
    )


def test_all_of_mnist_is_learnt():
    need(MNIST, "AGEFL_TEST_MNIST")
    summary = played({"learning.data_dir": MNIST}, "mnist", workers=2).summary
    assert summary["accuracy"] >= 0.982 and summary["loss"] <= 0.08


def test_textbook_fedavg_takes_the_mlp_to_97_percent_within_87_rounds():
    need(MNIST, "AGEFL_TEST_MNIST")
    learning = {"dataset": "mnist", "data_dir": MNIST, "model": "mlp"}
    changes = {"learning": learning, "stop_at_accuracy": 0.97, "rounds": 87}
    assert played(changes, "fedavg", workers=2).summary["ended_by"] == "stop_at_accuracy"


def test_the_model_cache_lifts_accuracy_among_stragglers():
    need(MNIST, "AGEFL_TEST_MNIST")
    # One final accuracy swings with a CPU's rounding, so this takes the mean of every test.
    settings = {"learning.data_dir": MNIST, "rounds": 40}
    caches = {"network.model_cache": [False, True]}
    curves = agefl.compare("stragglers", overrides=settings, vary=caches, seeds=3, jobs=1).curves
    without, with_cache = curves.groupby("label", sort=False)["accuracy"].mean()
    assert with_cache - without >= 0.05
