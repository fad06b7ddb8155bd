"""Tables for people to read: their columns, and how their numbers are shown."""

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd

from agefl.results import Results

# Beside a mean's column stand its margin and, if some seed gave no value, how many seeds did.
_MARGIN, _SEEDS, _SEEDS_RUN = "_margin", "_seeds", "seeds_run"
_TERMINAL_METRICS = (
    "accuracy",
    "time_to_target_s",
    "energy_to_target_j",
    "lifetime_s",
    "cost",
    "age_s",
    "utility",
    "aoi",
    "violations",
)


def first_of(shown: int, total: int, things: str) -> str:
    """A sentence to append where only the first few of `total` are shown; otherwise nothing."""
    return f" Only the first {shown:,} of {total:,} {things} are shown." if total > shown else ""


def fewer_seeds(seeds: int, seeds_run: int) -> str:
    """What to append to a mean that rests on fewer seeds than were run; otherwise nothing."""
    return f" ({seeds} of {seeds_run} seeds)" if seeds < seeds_run else ""


def with_margins(statistics: pd.DataFrame, metrics: Sequence[str], seeds_run: int) -> pd.DataFrame:
    """`means.csv` or `differences.csv` with a row for each label, and columns for each metric."""
    names = [name for name in ("label", "reference") if name in statistics]
    table = statistics.drop_duplicates("label")[names].reset_index(drop=True)
    for metric in metrics:
        if not (rows := statistics[statistics["figure"] == metric]).empty:
            _add_mean(table, metric, rows, seeds_run)
    return table


def terminal_table(results: Results) -> pd.DataFrame | None:
    """The one table that the terminal shows, if the command has one."""
    if results.summary["command"] == "reproduce":
        return claims_table(results).drop(columns=["figure", "measure"])
    if results.summary["command"] == "compare":
        return with_bound(
            with_margins(results.means, _TERMINAL_METRICS, results.summary["seeds"]), results
        )
    return None


def with_bound(table: pd.DataFrame, results: Results) -> pd.DataFrame:
    """The table with the upper bound on utility, where it is known."""
    runs = results.results
    if "bound" not in runs or runs["bound"].isna().all():
        return table
    return table.assign(bound=table["label"].map(runs.groupby("label")["bound"].first()))


def claims_table(results: Results) -> pd.DataFrame:
    """`claims.csv`, with a margin in place of each interval."""
    claims = results.claims.rename(columns={"difference": "mean"})
    table = claims[["figure", "claim", "measure"]].copy()
    _add_mean(table, "difference", claims, results.summary["seeds"])
    return table.assign(verdict=claims["verdict"])


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    """Each cell as it is shown. A mean's columns become one cell: "3.07 ± 0.01 (2 of 3 seeds)"."""
    text = {}
    for name in table.columns:
        if name + _MARGIN in table:
            text[name] = list(map(_with_margin, table[name], table[name + _MARGIN]))
            if name + _SEEDS in table:
                marks = map(fewer_seeds, table[name + _SEEDS], table[_SEEDS_RUN])
                text[name] = [f"{a}{b}".strip() for a, b in zip(text[name], marks, strict=True)]
        elif not name.endswith((_MARGIN, _SEEDS, _SEEDS_RUN)):
            text[name] = list(map(_cell, table[name]))
    return pd.DataFrame(text, dtype=object)


def _add_mean(table: pd.DataFrame, name: str, intervals: pd.DataFrame, seeds_run: int) -> None:
    table[name] = intervals["mean"].to_numpy()
    table[name + _MARGIN] = (intervals["high"] - intervals["mean"]).to_numpy()
    if (intervals["seeds"] < seeds_run).any():
        table[name + _SEEDS], table[_SEEDS_RUN] = intervals["seeds"].to_numpy(), seeds_run


def _cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _with_margin(value: float, margin: float) -> str:
    """The margin to two significant digits, and the value to as many decimals."""
    if not 1e-9 < margin < 1e9:
        return _cell(value) + ("" if pd.isna(margin) else f" ± {margin:.2g}")
    digits = max(1 - math.floor(math.log10(margin)), 0)
    return f"{value:z.{digits}f} ± {margin:.{digits}f}"
