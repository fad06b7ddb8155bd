"""Which variants of a comparison its runs can tell apart."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pandas as pd

from agefl.analysis.comparison_tables import usable_metrics
from agefl.analysis.intervals import Interval, interval
from agefl.analysis.metrics import better_sign

_ROUNDING = 1e-12
"""A lead below this share of the mean is rounding error, however steady it is."""
_LOWERED_BY_SPENT_BATTERIES = ["cost", "latency_s", "energy_j"]
_OF_ONE_ROUND = [*_LOWERED_BY_SPENT_BATTERIES, "age_s", "rounds_to_target"]


class Ranking(NamedTuple):
    """How the labels that have a metric fared on it.

    Attributes:
        leaders: The label with the best mean, and then each that it does not clearly beat.
        beaten: The labels whose paired 95% interval against the first leader excludes 0.
        mean: The first leader's mean.
        seeds: The fewest seeds behind that mean, or behind any of its paired differences.
    """

    leaders: list[str]
    beaten: list[str]
    mean: float
    seeds: int


def rank(runs: pd.DataFrame, scores: "pd.Series[float]") -> Ranking:
    """Set the label with the highest mean against every other, seed by seed.

    Args:
        runs: The rows of `results.csv`.
        scores: Each run's score, higher being better; NaN where it has none. Some run has one.
    """
    table = runs[["seed", "label"]].assign(score=scores).dropna(subset="score")
    by_seed = table.pivot(index="seed", columns="label", values="score")
    means = by_seed[table["label"].unique()].mean().sort_values(ascending=False, kind="stable")
    first, *others = means.index
    leads: dict[str, Interval] = {
        other: interval(by_seed[first] - by_seed[other]) for other in others
    }
    beaten = [other for other in others if leads[other].low > _ROUNDING * abs(means[first])]
    leaders = means.index.drop(beaten).tolist()
    seeds = min([by_seed[first].count(), *(lead.seeds for lead in leads.values())])
    return Ranking(leaders, beaten, means[first], seeds)


def rounds_differ_in_size(runs: pd.DataFrame) -> bool:
    """Whether some runs' rounds wait for more devices than others' do."""
    return "round_size" in runs and runs["round_size"].nunique() > 1


def comparable_metrics(runs: pd.DataFrame) -> pd.DataFrame:
    """The usable metrics by which the runs can be ranked.

    Spent batteries make rounds cheap, and so does waiting for fewer devices.
    """
    measured = usable_metrics(runs).dropna(axis="columns", how="all")
    unfair = _LOWERED_BY_SPENT_BATTERIES if "lifetime_s" in measured else []
    unfair = _OF_ONE_ROUND if rounds_differ_in_size(runs) else unfair
    return measured.drop(columns=unfair, errors="ignore")


def clear_winners(
    runs: pd.DataFrame, labels: Sequence[str], metrics: Sequence[str]
) -> dict[str, str]:
    """For each metric, the one of some labels that beats all the others, if there is one.

    Every run must have a value. One that failed or missed the target is likely among the worst,
    so the other seeds alone would flatter its label.
    """
    runs, winners = runs[runs["label"].isin(labels)], {}
    measured = comparable_metrics(runs).dropna(axis="columns")
    for metric in metrics:
        if metric in measured and better_sign(metric):
            ranking = rank(runs, better_sign(metric) * measured[metric])
            if len(ranking.leaders) == 1 and ranking.beaten:
                winners[metric] = ranking.leaders[0]
    return winners


def identical_values(runs: pd.DataFrame, keys: Sequence[str]) -> Iterator[tuple[str, list[Any]]]:
    """Each key with a group of its values that gave the same results, whatever else was varied.

    Args:
        runs: The rows of `results.csv`, in which each value meets the others in the same order.
        keys: The columns that were varied.
    """
    outcomes = usable_metrics(runs).join(runs.filter(["model_sha256"]))
    digests = pd.util.hash_pandas_object(outcomes, index=False).where(runs["error"].isna(), 0)
    for key in keys:
        values = defaultdict(list)
        for value, own in digests.groupby(runs[key], sort=False):
            if own.any():
                values[tuple(own)].append(value)
        yield from ((key, group) for group in values.values() if len(group) > 1)
