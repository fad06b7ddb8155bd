"""The claims of both papers, and how a verdict is computed from a reproduction's runs."""

from collections.abc import Iterable, Iterator
from functools import partial
from math import inf, isnan
from typing import NamedTuple

import pandas as pd

from agefl.analysis.intervals import Interval, interval
from agefl.results import Results

THRESHOLD = "cell.max_age_slots"
CACHE_SCHEMES = ("Proposed", "OnlyModelCache", "OnlyLocalCache", "WithoutAnyCache")
LOWER, HIGHER = (-inf, 0.0), (0.0, inf)
"""The ranges of `first − second` for the claims that the first is lower, and that it is higher."""
NEGLIGIBLE = {
    **dict.fromkeys(("accuracy", "violations"), 0.01),  # one percentage point
    **dict.fromkeys(("latency_s", "age_s", "age_spread_s", "reward"), 0.05),
    **dict.fromkeys(("utility", "early_utility", "late_utility_sd"), 0.25),  # packets a slot
    "aoi": 0.1,  # slots
    "rounds_to_target": 1.0,
}
"""For each measure, the size below which a difference is too small to matter."""


class Claim(NamedTuple):
    """A paper's claim, as the open range in which a paired difference should lie.

    Attributes:
        figure: The number of the paper's figure that makes the claim.
        text: The claim in words.
        measure: What was subtracted from what.
        differences: The difference for each seed; NaN where a run gave no value.
        claimed: The range's two ends.
        negligible: A difference is of no account if it is smaller than this.
    """

    figure: str
    text: str
    measure: str
    differences: "pd.Series[float]"
    claimed: tuple[float, float]
    negligible: float


def verdict(measured: Interval, claim: Claim) -> str:
    """Whether the whole interval lies inside the claimed range, outside it, or close around 0."""
    claimed = claim.claimed
    if isnan(measured.low):
        return "cannot tell"
    if claimed[0] < measured.low and measured.high < claimed[1]:
        return "holds"
    if -claim.negligible < measured.low <= 0 <= measured.high < claim.negligible:
        return "no difference"
    if measured.high <= claimed[0] or measured.low >= claimed[1]:
        return "does not hold"
    return "cannot tell"


def judged(claims: Iterable[Claim]) -> pd.DataFrame:
    """The table `claims.csv`.

    A claim gets a verdict only if every seed gave a value. A run that failed or missed the target
    is likely among the worst, so the other seeds alone would flatter its variant.
    """
    rows = []
    for claim in claims:
        measured, seeds_run = interval(claim.differences), len(claim.differences)
        found = verdict(measured, claim) if measured.seeds == seeds_run else "cannot tell"
        rows.append(
            (claim.figure, claim.text, claim.measure, *measured, found, seeds_run, claim.negligible)
        )
    columns = ["figure", "claim", "measure", "seeds", "difference", "low", "high", "verdict"]
    return pd.DataFrame(rows, columns=[*columns, "seeds_run", "negligible"])


def dual_cache_claims(learning: Results, timing: Results, convergence: Results) -> Iterator[Claim]:
    """Zhuang et al., section 4, from full runs, long untrained ones, and many up to the target."""
    runs = timing.results
    spread_s = runs["age_p75_s"] - runs["age_p25_s"]
    timed = partial(_claim, runs.assign(reward=-runs["cost"], age_spread_s=spread_s))
    trained, converging = partial(_claim, learning.results), partial(_claim, convergence.results)
    with_data_cache = {"Proposed": "OnlyModelCache", "OnlyLocalCache": "WithoutAnyCache"}
    fixes = ("FixFcol", "FixFcom", "FixBandwidth")
    others = CACHE_SCHEMES[1:]

    for first, second in with_data_cache.items():
        yield timed(
            "4", f"{first} has lower latency than {second}", "latency_s", first, second, LOWER
        )
    small_s, point = NEGLIGIBLE["latency_s"], NEGLIGIBLE["accuracy"]
    text = f"The model cache adds under {small_s} s of latency"
    yield timed("4", text, "latency_s", "Proposed", "OnlyLocalCache", (-inf, small_s))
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
        yield converging("9", text, "rounds_to_target", "Proposed", other, LOWER)
    for other in others:
        text = f"{other} ends within a point of Proposed"
        yield trained("9, 10", text, "accuracy", other, "Proposed", (-point, point))


def iiot_claims(results: Results) -> Iterator[Claim]:
    """The IIoT paper's section 5, for SDDQN as the paper sets it and as it is tuned here."""
    runs, threshold = _with_curve_metrics(results), results.settings["cell"]["max_age_slots"]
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
            NEGLIGIBLE["aoi"],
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
            between = f"{measure}: at {highest} − at {lowest}"
            yield Claim(figure, text, between, loose - tight, side, NEGLIGIBLE[measure])


def _with_curve_metrics(results: Results) -> pd.DataFrame:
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
    return Claim(
        figure, text, f"{measure}: {first} − {second}", differences, claimed, NEGLIGIBLE[measure]
    )


def _by_seed(runs: pd.DataFrame, variant: str, measure: str) -> "pd.Series[float]":
    """NaN for a run that failed, or that a user's copy of the scenario has dropped."""
    own = runs[(runs["variant"] == variant) & runs["error"].isna()].set_index("seed")
    return own.reindex(index=runs["seed"].unique(), columns=[measure])[measure].astype(float)
