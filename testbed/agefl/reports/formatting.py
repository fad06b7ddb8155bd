"""Tables for people to read: their columns, and how their numbers are shown."""

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd

from agefl.runfolder.results import Results

_MARGIN = "_margin"
LEADING_FIGURES = ("accuracy", "time_to_target_s", "cost", "age_s", "utility", "aoi", "violations")


def with_margins(statistics: pd.DataFrame, figures: Sequence[str]) -> pd.DataFrame:
    """`means.csv` or `differences.csv` with a row for each point, and each figure's margin."""
    points = statistics.drop_duplicates("label")
    table = points[[name for name in ("label", "reference") if name in points]].reset_index(
        drop=True
    )
    for figure in figures:
        if not (rows := statistics[statistics["figure"] == figure]).empty:
            table[figure] = rows["mean"].to_numpy()
            table[figure + _MARGIN] = (rows["high"] - rows["mean"]).to_numpy()
    return table


def leading_table(results: Results) -> pd.DataFrame | None:
    """The one table that the terminal shows, if the command has one."""
    if results.summary["command"] == "reproduce":
        return claims_table(results)[["claim", "difference", f"difference{_MARGIN}", "verdict"]]
    if results.summary["command"] == "compare":
        return with_bound(with_margins(results.means, LEADING_FIGURES), results)
    return None


def with_bound(table: pd.DataFrame, results: Results) -> pd.DataFrame:
    """The table with the upper bound on utility, where it is known."""
    runs = results.results
    if "bound" not in runs or runs["bound"].isna().all():
        return table
    return table.assign(bound=table["label"].map(runs.groupby("label")["bound"].first()))


def claims_table(results: Results) -> pd.DataFrame:
    """`claims.csv`, with a margin in place of each interval."""
    claims = results.claims
    margin = {f"difference{_MARGIN}": claims["high"] - claims["difference"]}
    return claims[["figure", "claim", "measure", "difference"]].assign(
        **margin, verdict=claims["verdict"]
    )


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    """Each cell as it is shown. A figure and its margin become one cell, "3.07 ± 0.01"."""
    text = {}
    for name in table.columns:
        if name + _MARGIN in table:
            text[name] = list(map(_with_margin, table[name], table[name + _MARGIN]))
        elif not name.endswith(_MARGIN):
            text[name] = list(map(_cell, table[name]))
    return pd.DataFrame(text, dtype=object)


def _cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _with_margin(value: float, margin: float) -> str:
    if not 1e-9 < margin < 1e9:
        return _cell(value) + ("" if pd.isna(margin) else f" ± {margin:.2g}")
    digits = max(1 - math.floor(math.log10(margin)), 0)
    return f"{value:.{digits}f} ± {margin:.{digits}f}"
