import pytest

import agefl
from agefl_scheduler.policy import load_policy
from agefl_scheduler.slots.baselines import BASELINES
from agefl_scheduler.slots.qnetwork import QScheduler
from agefl_scheduler.slots.relaxed import relax
from agefl_scheduler.trials import slot_means
from agefl_sim.slots.settings import Cell


def means(scheduler, cell, slots=1000):
    return slot_means(scheduler, cell, seed=9, slots=slots, cells=1000 // cell.devices)


@pytest.mark.parametrize(
    ("name", "utility", "aoi", "violations"),
    [
        ("round-robin", 4.94, 3.72, 0.126),
        ("greedy", 4.02, 4.24, 0.199),
        ("max-weight", 13.09, 2.89, 0.019),
        ("max-rate", 13.56, 2.71, 0.028),
    ],
)
def test_the_baselines_give_the_reference_metrics(name, utility, aoi, violations):
    measured = means(BASELINES[name](), Cell())
    assert measured["utility"] == pytest.approx(utility, abs=0.15)
    assert (measured["aoi"], measured["violations"]) == pytest.approx((aoi, violations), rel=0.03)


@pytest.mark.slow
def test_the_relaxed_problem_gives_the_reference_bound_and_index():
    relaxation = relax(Cell())
    assert relaxation.bound == pytest.approx(14.45, abs=0.02)
    assert means(relaxation, Cell())["utility"] == pytest.approx(14.0, abs=0.07)


def test_index_refuses_a_large_cell_with_the_reason():
    with pytest.raises(agefl.InputError, match=r"index cannot serve this cell: .* too large"):
        agefl.run("iiot", overrides={"scheduler.name": "index", "cell.max_age_slots": 12})


@pytest.mark.parametrize(
    "cell",
    [
        Cell(),
        Cell(max_age_slots=15),
        Cell(devices=200, channels=60, arrival_rate=0.6, max_age_slots=3),
        Cell(devices=10, channels=4, arrival_rate=[0.3, 1.4] * 5, max_age_slots=7),
    ],
)
@pytest.mark.slow
def test_the_shipped_policy_beats_the_strong_baselines(cell):
    best = max(
        means(BASELINES[name](), cell, 500)["utility"] for name in ("max-rate", "max-weight")
    )
    assert means(QScheduler(load_policy(None, "sddqn"), cell), cell, 500)["utility"] > best
