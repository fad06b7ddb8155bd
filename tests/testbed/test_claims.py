"""Each claim points the way that its paper does. The tables here are made up."""

from collections import Counter, defaultdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import agefl
from agefl.analysis.intervals import Interval
from agefl.comparison.plan import Comparison
from agefl.papers.claims import HIGHER, THRESHOLD, dual_cache_claims, iiot_claims, judged, verdict

SEEDS = (0, 1, 2)
DUAL_CACHE = ("latency_s", "cost", "age_s", "age_p75_s", "rounds_to_target", "accuracy")
AGREEING_WITH_THE_CLAIMS = {
    "Proposed": (1.0, 2.0, 3.0, 1.0, 10, 0.950),
    "OnlyLocalCache": (0.99, 2.1, 3.0, 1.0, 12, 0.955),
    "OnlyModelCache": (1.4, 2.5, 3.0, 1.0, 13, 0.945),
    "WithoutAnyCache": (1.3, 2.6, 3.0, 1.0, 14, 0.949),
    "FixFcol": (1.0, 2.2, 2.5, 1.5, 10, 0.950),
    "FixFcom": (1.0, 2.3, 3.5, 1.6, 10, 0.950),
    "FixBandwidth": (1.0, 2.4, 4.0, 1.7, 10, 0.950),
}
REVERSED = {
    "Proposed": (1.5, 2.6, 3.0, 2.0, 15, 0.95),
    "OnlyLocalCache": (1.4, 2.5, 3.0, 1.0, 12, 0.97),
    "OnlyModelCache": (1.0, 2.1, 3.0, 1.0, 13, 0.93),
    "WithoutAnyCache": (1.1, 2.0, 3.0, 1.0, 14, 0.90),
    "FixFcol": (1.0, 2.2, 3.5, 1.5, 10, 0.95),
    "FixFcom": (1.0, 2.3, 2.5, 1.6, 10, 0.95),
    "FixBandwidth": (1.0, 2.4, 2.0, 1.7, 10, 0.95),
}


def dual_cache_runs(variants):
    return pd.DataFrame(
        {"variant": name, "seed": seed, "error": None, "age_p25_s": 0.5}
        | dict(zip(DUAL_CACHE, values, strict=True))
        for name, values in variants.items()
        for seed in SEEDS
    )


def dual_cache_verdicts(runs):
    results = SimpleNamespace(results=runs, summary={"target_accuracy": 0.9})
    return judged(dual_cache_claims(results, results, results))


@pytest.mark.parametrize(
    ("variants", "verdict"), [(AGREEING_WITH_THE_CLAIMS, "holds"), (REVERSED, "does not hold")]
)
def test_every_dual_cache_claim_follows_its_direction(variants, verdict):
    assert dual_cache_verdicts(dual_cache_runs(variants))["verdict"].tolist() == [verdict] * 20


@pytest.mark.parametrize("missing", [{"rounds_to_target": np.nan}, {"error": "diverged"}])
def test_a_claim_gets_no_verdict_from_only_the_seeds_that_went_well(missing):
    runs = dual_cache_runs(AGREEING_WITH_THE_CLAIMS).astype({"rounds_to_target": float})
    runs.loc[0, list(missing)] = list(missing.values())
    claims = dual_cache_verdicts(runs).query("figure == '9'")
    assert claims[["seeds", "seeds_run", "verdict"]].to_numpy().tolist() == (
        [[2, 3, "cannot tell"]] * 3
    )


@pytest.mark.parametrize(
    ("low", "high", "claimed", "expected"),
    [
        (0.1, 0.3, HIGHER, "holds"),
        (-0.1, 0.3, HIGHER, "cannot tell"),
        (-0.3, -0.1, HIGHER, "does not hold"),
        (0.0, 0.0, HIGHER, "no difference"),
        (np.nan, np.nan, HIGHER, "cannot tell"),
        (-0.01, 0.01, (-0.2, 0.2), "holds"),
        (0.1, 0.3, (-0.2, 0.2), "cannot tell"),
    ],
)
def test_a_verdict_needs_the_whole_interval(low, high, claimed, expected):
    claim = SimpleNamespace(claimed=claimed, negligible=0.05)
    assert verdict(Interval(3, (low + high) / 2, low, high), claim) == expected


@pytest.mark.parametrize(
    ("more_rounds", "verdict"),
    [
        ((-0.3, 0, 0.3), "no difference"),  # 0 ± 0.75
        ((0, 0, 0), "no difference"),
        ((0, 0.3, 0.6), "cannot tell"),  # 0.3 ± 0.75, which reaches past one round
        ((-0.6, -0.3, 0), "cannot tell"),
        ((-0.11, -0.1, -0.09), "holds"),  # small, but certain
        ((0.09, 0.1, 0.11), "does not hold"),
    ],
)
def test_only_a_narrow_interval_around_zero_is_no_difference(more_rounds, verdict):
    runs = dual_cache_runs(AGREEING_WITH_THE_CLAIMS).assign(rounds_to_target=10.0)
    runs.loc[runs["variant"] == "Proposed", "rounds_to_target"] += np.array(more_rounds)
    assert dual_cache_verdicts(runs).query("figure == '9'")["verdict"].tolist() == [verdict] * 3


@pytest.mark.parametrize(("lead", "verdict"), [(1, "holds"), (-1, "does not hold")])
def test_every_iiot_claim_follows_its_direction(lead, verdict):
    learners = [f"{agent} ({how})" for agent in ("SDDQN", "DQN") for how in ("paper", "tuned")]
    runs, curves = [], []
    for name in (*learners, "round-robin", "greedy"):
        ahead = lead if name.startswith("SDDQN") else 0
        for seed, threshold in ((seed, threshold) for seed in SEEDS for threshold in (3, 5, 15)):
            run = {"variant": name, "label": f"{name} {threshold}", "seed": seed, "error": None}
            slack = lead * (threshold - 5)
            metrics = {"utility": 20 + ahead + slack, "aoi": 5 - ahead + slack / 10}
            runs.append(run | metrics | {THRESHOLD: threshold, "violations": 20 - ahead - slack})
            # The first half shows who learns faster, and the second who fluctuates more.
            utilities = (ahead, ahead, -9 * ahead + (2 - ahead), -9 * ahead - (2 - ahead))
            curves += [run | {"step": at, "utility": u} for at, u in enumerate(utilities, start=1)]
    results = SimpleNamespace(
        results=pd.DataFrame(runs),
        training=pd.DataFrame(curves),
        tables=["training"],
        settings={"cell": {"max_age_slots": 5}},
    )
    assert judged(iiot_claims(results))["verdict"].tolist() == [verdict] * 30


def planned(paper, monkeypatch):
    """The runs and trainings that a full reproduction would do in each of its folders."""
    work = defaultdict(list)

    def note(comparison, title, runs, out, progress):
        work[title].append(runs)

    def stop(*arguments, **options):
        raise NotImplementedError

    monkeypatch.setattr(Comparison, "_do", note)
    monkeypatch.setattr(Comparison, "_tuned", lambda comparison, point, *rest: point)
    monkeypatch.setattr(Comparison, "_bounds", lambda *_: {})
    monkeypatch.setattr("agefl.comparison.plan.gather", lambda *_: 0)
    for claims in ("iiot_claims", "dual_cache_claims"):
        monkeypatch.setattr(f"agefl.commands.reproduce.{claims}", stop)
    with pytest.raises(NotImplementedError):
        agefl.reproduce(paper, progress=False)
    return work["Comparing"], work["Training"]


def test_every_iiot_learner_is_tested_only_at_the_threshold_that_it_was_trained_for(monkeypatch):
    (runs,), (trainings,) = planned("iiot", monkeypatch)
    trained_for = {each.folder: each.experiment.scenario.cell for each in trainings}
    thresholds = defaultdict(set)
    for scenario in (run.experiment.scenario for run in runs):
        if policy := scenario.scheduler.policy:
            assert trained_for[Path(policy)] == scenario.cell
        thresholds[scenario.scheduler.name, scenario.agent.preset].add(scenario.cell.max_age_slots)
    assert thresholds["sddqn", "paper"] == {3, 5, 15} and thresholds["dqn", "paper"] == {5}
    assert thresholds["dqn", "tuned"] == thresholds["greedy", "tuned"] == {3, 5, 10, 15}


def test_the_rounds_to_the_target_get_more_seeds_and_no_more_policies(monkeypatch):
    (whole, _, converging), (policies, _, reused) = planned("dual-cache", monkeypatch)
    scenarios = [run.experiment.scenario for run in converging]
    assert Counter(each.seed for each in scenarios) == dict.fromkeys(range(40), 4)
    assert {each.stop_at_accuracy for each in scenarios} == {0.9} and len(whole) == 8 * 5
    assert set(Counter(each.scheduler.policy for each in scenarios).values()) == {8}
    assert {each.folder for each in reused} < {each.folder for each in policies}
