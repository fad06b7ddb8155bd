"""The claims of both papers, and how a verdict is computed from a reproduction's runs."""

from collections.abc import Iterator
from functools import partial
from math import inf, isnan
from typing import Any, NamedTuple

import pandas as pd

from agefl.analysis.intervals import Interval, interval
from agefl.runfolder.results import Results

THRESHOLD = "cell.max_age_slots"
LOWER, HIGHER = (-inf, 0.0), (0.0, inf)


class Claim(NamedTuple):
    """Says that a difference, which was measured for each seed, lies in an open range."""

    figure: str
    text: str
    measure: str
    differences: Any
    claimed: tuple[float, float]


def verdict(measured: Interval, claimed: tuple[float, float]) -> str:
    """Whether the whole interval lies inside the claimed range, or outside it."""
    if isnan(measured.low):
        return "cannot tell"
    if claimed[0] < measured.low and measured.high < claimed[1]:
        return "holds"
    if measured.high <= claimed[0] or measured.low >= claimed[1]:
        return "does not hold"
    return "cannot tell"


def judged(claims: Iterator[Claim]) -> pd.DataFrame:
    """The table `claims.csv`."""
    rows = []
    for claim in claims:
        measured = interval(claim.differences)
        rows.append((*claim[:3], *measured, verdict(measured, claim.claimed)))
    columns = ["figure", "claim", "measure", "seeds", "difference", "low", "high", "verdict"]
    return pd.DataFrame(rows, columns=columns)


def dual_cache_claims(timing: Results, learning: Results) -> Iterator[Claim]:
    """Zhuang et al., section 4."""
    runs = timing.results
    spread_s = runs["age_p75_s"] - runs["age_p25_s"]
    timed = partial(_claim, runs.assign(reward=-runs["cost"], age_spread_s=spread_s))
    trained = partial(_claim, learning.results)
    with_data_cache = {"Proposed": "OnlyModelCache", "OnlyLocalCache": "WithoutAnyCache"}
    fixes = ("FixFcol", "FixFcom", "FixBandwidth")
    others = ("OnlyModelCache", "OnlyLocalCache", "WithoutAnyCache")

    for first, second in with_data_cache.items():
        yield timed(
            "4", f"{first} has lower latency than {second}", "latency_s", first, second, LOWER
        )
    text = "The model cache adds under 0.05 s of latency"
    yield timed("4", text, "latency_s", "Proposed", "OnlyLocalCache", (-inf, 0.05))
    for first, second in with_data_cache.items():
        yield timed("5", f"{first} earns more than {second}", "reward", first, second, HIGHER)
    for other in fixes:
        yield timed("6", f"Proposed earns more than {other}", "reward", "Proposed", other, HIGHER)
    yield timed(
        "7", "FixFcol has younger data than Proposed", "age_s", "FixFcol", "Proposed", LOWER
    )
    for other in fixes[1:]:
        yield timed(
            "7", f"Proposed has younger data than {other}", "age_s", "Proposed", other, LOWER
        )
    for other in fixes:
        text = f"Proposed has a steadier age than {other}"
        yield timed("8", text, "age_spread_s", "Proposed", other, LOWER)
    target = f"{learning.summary['target_accuracy']:.0%}"
    for other in others:
        text = f"Proposed reaches {target} in fewer rounds than {other}"
        yield trained("9", text, "rounds_to_target", "Proposed", other, LOWER)
    for other in others:
        text = f"{other} ends within a point of Proposed"
        yield trained("9, 10", text, "accuracy", other, "Proposed", (-0.01, 0.01))


def iiot_claims(results: Results) -> Iterator[Claim]:
    """The IIoT paper's section 5, for SDDQN as the paper sets it and as it is tuned here."""
    runs, threshold = _with_curve_figures(results), results.settings["cell"]["max_age_slots"]
    own_cell = runs[runs[THRESHOLD] == threshold]
    at_own = partial(_claim, own_cell)
    lowest, highest = runs[THRESHOLD].min(), runs[THRESHOLD].max()
    for setting in ("paper", "tuned"):
        sddqn, dqn = f"SDDQN ({setting})", f"DQN ({setting})"
        yield at_own("2", f"{sddqn} learns faster than {dqn}", "early_utility", sddqn, dqn, HIGHER)
        yield at_own(
            "2", f"{sddqn} fluctuates less than {dqn}", "late_utility_sd", sddqn, dqn, LOWER
        )
        for figure, words, measure, side in (
            ("2", "higher utility", "utility", HIGHER),
            ("3", "lower AoI", "aoi", LOWER),
            ("4", "fewer violations", "violations", LOWER),
        ):
            for rival in (dqn, "round-robin", "greedy"):
                yield at_own(
                    figure, f"{sddqn} has {words} than {rival}", measure, sddqn, rival, side
                )
        margins = _by_seed(own_cell, sddqn, "aoi") - threshold
        yield Claim(
            "3",
            f"{sddqn} keeps the mean AoI below the threshold",
            f"aoi − {threshold}",
            margins,
            LOWER,
        )
        for figure, words, measure, side in (
            ("5", "utility rises", "utility", HIGHER),
            ("6", "AoI rises", "aoi", HIGHER),
            ("7", "violations fall", "violations", LOWER),
        ):
            loose, tight = (
                _by_seed(runs[runs[THRESHOLD] == at], sddqn, measure) for at in (highest, lowest)
            )
            text = f"Under {sddqn}, {words} with the threshold"
            yield Claim(figure, text, f"{measure}: at {highest} − at {lowest}", loose - tight, side)


def _with_curve_figures(results: Results) -> pd.DataFrame:
    """The runs, with the mean utility in training's first half and its deviation in the second."""
    if "training" not in results.tables:
        return results.results
    curves, keys = results.training, ["label", "seed"]
    is_late = curves["step"] > curves.groupby(keys)["step"].transform("max") / 2
    early = curves[~is_late].groupby(keys)["utility"].mean().rename("early_utility")
    late = curves[is_late].groupby(keys)["utility"].std().rename("late_utility_sd")
    return results.results.join(early, on=keys).join(late, on=keys)


def _claim(
    runs: pd.DataFrame,
    figure: str,
    text: str,
    measure: str,
    first: str,
    second: str,
    claimed: tuple[float, float],
) -> Claim:
    differences = _by_seed(runs, first, measure) - _by_seed(runs, second, measure)
    return Claim(figure, text, f"{measure}: {first} − {second}", differences, claimed)


def _by_seed(runs: pd.DataFrame, variant: str, measure: str) -> "pd.Series[float]":
    """Empty where a user's copy of the scenario has dropped the variant or the measure."""
    runs = runs[(runs["variant"] == variant) & runs["error"].isna()]
    return runs.set_index("seed").reindex(columns=[measure])[measure].astype(float)
