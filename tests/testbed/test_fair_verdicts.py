"""A comparison ranks only what can be compared."""

from pathlib import Path

import pytest

import agefl
from agefl.reports.comparison_headline import comparison_headline
from agefl.reports.means_tables import means_table
from tests.made_up import made_up_comparison


def runs_at(cost, **summary):
    return [{"cost": cost + noise, **summary} for noise in (0, 0.01 * cost, 0.02 * cost)]


@pytest.mark.parametrize(("small_size", "is_ranked"), [(10, True), (1, False)])
def test_rounds_of_different_sizes_are_not_ranked_by_cost(small_size, is_ranked):
    points = {"A": runs_at(5, round_size=10), "B": runs_at(1, round_size=small_size)}
    results = made_up_comparison("out", points)
    headline = " ".join(comparison_headline(results))
    assert ("Best mean cost: B" in headline) == is_ranked
    assert ("do not compare" in headline) != is_ranked
    assert list(means_table(results, ["cost"]).columns[-1].bold) == [1] * is_ranked


@pytest.mark.parametrize(
    ("changes", "size"),
    [({}, 6), ({"network.close_after": 2}, 2), ({"selection": {"name": "oldest", "count": 4}}, 4)],
)
def test_a_summary_says_how_many_devices_a_round_waits_for(changes, size):
    results = agefl.run(overrides=changes | {"rounds": 2}, timing_only=True, progress=False)
    assert results.summary["round_size"] == size


@pytest.mark.parametrize(
    ("key", "winners"),
    [("network.deadline_s", ["A, 1", "B, 2"]), ("strategy.options.rate", ["B, 2"])],
)
def test_variants_are_ranked_only_under_the_same_conditions(key, winners):
    costs = {("A", 1): 5, ("A", 2): 3, ("B", 1): 7, ("B", 2): 1}
    results = made_up_comparison("out", {at: runs_at(cost) for at, cost in costs.items()}, key)
    headline = comparison_headline(results)
    best = [line for line in headline if line.startswith("Best")]
    assert sum("excludes zero" in line for line in headline) == len(winners)
    assert [line.split(": ")[1].split(", with")[0] for line in best] == winners


def test_figures_and_tables_name_their_target_and_their_reference():
    points = {name: [{"tests": [0.5, 0.95]}, {"tests": [0.92, 0.96]}] for name in ("Old", "New")}
    agefl.report(made_up_comparison("out", points).folder)
    table = Path("out/tables/learning-differences.tex").read_text()
    assert "each minus Old" in table and "Reference" not in table
    assert r"90\%" in table and "target" not in table
