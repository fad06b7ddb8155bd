"""The tables that show a comparison's means and paired differences, and a paper's claims."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd

from agefl.analysis.metrics import ANY_NUMBER, table_limits
from agefl.analysis.ranking import clear_winners
from agefl.analysis.sweep_layout import SweepLayout
from agefl.reports.headings import described, heading, with_target
from agefl.reports.table import MAX_ROWS, Column, Table, cut_off
from agefl.results import Results

_TERMINAL_METRICS = (
    *("accuracy", "time_to_target_s", "energy_to_target_j", "lifetime_s", "cost", "age_s"),
    *("utility", "aoi", "violations"),
)


def means_table(results: Results, metrics: Sequence[str]) -> Table:
    """The means in groups of rivals, with bold for one that clearly beats the rest of its group."""
    runs, seeds_run = results.results, results.summary["seeds"]
    layout = SweepLayout(runs, results.summary["varied"])
    groups = layout.rivals()
    starts = list(accumulate((len(labels) for _, labels in groups), initial=0))
    rows = [(label, shared) for shared, labels in groups for label in labels][:MAX_ROWS]
    labels = [label for label, _ in rows]
    # The values that a group shares come first, and stand beside those that do not take them too.
    settings = pd.DataFrame([shared | layout.settings[label] for label, shared in rows])
    columns = [Column.of(str(key), settings[key], is_setting=True) for key in settings]

    bold: dict[str, list[int]] = {metric: [] for metric in metrics}
    for start, (_, rivals) in zip(starts, groups, strict=False):
        if start < MAX_ROWS:
            for metric, label in clear_winners(runs, rivals, metrics).items():
                bold[metric].append(start + rivals.index(label))
    means = _mean_columns(results, results.means, metrics, labels)
    columns += [replace(column, bold=bold[column.name]) for column in means]
    values = _with_margins(results.means, metrics, seeds_run)
    if bounds := _bound_column(runs, labels):
        values["bound"] = values["label"].map(runs.groupby("label")["bound"].first())
    return Table(values, columns + bounds, starts[-1], starts[1:-1])


def differences_table(results: Results, metrics: Sequence[str]) -> Table:
    """Each label minus its reference."""
    differences, seeds_run = results.differences, results.summary["seeds"]
    settings = SweepLayout(results.results, results.summary["varied"]).settings
    values = _with_margins(differences, metrics, seeds_run)
    shown = values.head(MAX_ROWS)
    labels = shown["label"].tolist()
    own = pd.DataFrame([settings[label] for label in labels])
    columns = [Column.of(str(key), own[key], is_setting=True) for key in own]
    if not (reference := shared_reference(results)):
        references = [
            described({k: v for k, v in settings[other].items() if v != settings[label].get(k)})
            or other
            for label, other in zip(labels, shown["reference"], strict=True)
        ]
        columns.append(Column("reference", "Reference", references))
    means = _mean_columns(results, differences, metrics, labels)
    columns += [column.headed(f"Δ {column.heading}") for column in means]
    return Table(values, columns, len(values), footer=reference and f"Δ: each minus {reference}.")


def shared_reference(results: Results) -> str:
    """What all differences are taken from, in words; nothing if they have several references."""
    first, *others = results.differences["reference"].unique()
    settings = SweepLayout(results.results, results.summary["varied"]).settings
    return "" if others else described(settings[first])


def claims_table(results: Results) -> Table:
    """`claims.csv`, with a margin in place of each interval."""
    claims = results.claims.rename(columns={"difference": "mean"})
    seeds_run: Any = claims.get(
        "seeds_run", results.summary["seeds"]
    )  # Format 1 has no such column.
    values = claims[["figure", "claim", "measure"]].copy()
    _add_mean(values, "difference", claims, seeds_run)
    values["verdict"] = claims["verdict"]
    measures = claims["measure"].str.replace(r"^[a-z_]+\b", lambda m: heading(m[0]), regex=True)
    columns = [
        Column.of("figure", claims["figure"]),
        Column.of("claim", claims["claim"]),
        Column.of("measure", measures),
        Column.of_means("difference", claims, seeds_run),
        Column.of("verdict", claims["verdict"]),
    ]
    return Table(values, columns, len(values))


def terminal_table(results: Results) -> Table | None:
    """The one table that the terminal shows, if the command has one."""
    if results.summary["command"] == "reproduce":
        table = claims_table(results)
        narrow = [column for column in table.columns if column.name not in ("figure", "measure")]
        return replace(table, columns=narrow)
    if results.summary["command"] != "compare" or results.means.empty:
        return None
    means, runs = results.means, results.results
    labels = means["label"].unique().tolist()
    shown = labels[:MAX_ROWS]
    metrics = [metric for metric in _TERMINAL_METRICS if metric in set(means["figure"])]
    columns = _mean_columns(results, means, metrics, shown)
    columns = [Column("label", "Label", shown), *columns, *_bound_column(runs, shown)]
    return Table(means, columns, len(labels))


def _mean_columns(
    results: Results, statistics: pd.DataFrame, metrics: Sequence[str], labels: list[str]
) -> list[Column]:
    """A column for each metric of `means.csv` or `differences.csv`, with a row for each label."""
    by_metric = statistics.set_index("label").groupby("figure")
    columns = [
        Column.of_means(
            metric,
            by_metric.get_group(metric).loc[labels],
            results.summary["seeds"],
            table_limits(metric, of_difference="reference" in statistics),
        )
        for metric in metrics
    ]
    target = results.summary["target_accuracy"]
    return [each.headed(with_target(each.heading, each.name, target)) for each in columns]


def _bound_column(runs: pd.DataFrame, labels: list[str]) -> list[Column]:
    """The upper bound on utility, where it is known."""
    if "bound" not in runs or runs["bound"].isna().all():
        return []
    bounds = runs.groupby("label")["bound"].first().loc[labels]
    return [Column.of("bound", bounds).headed("Upper bound on utility")]


def _with_margins(statistics: pd.DataFrame, metrics: Sequence[str], seeds_run: int) -> pd.DataFrame:
    """`means.csv` or `differences.csv` with a row for each label, and columns for each metric."""
    names = [name for name in ("label", "reference") if name in statistics]
    table = statistics.drop_duplicates("label")[names].reset_index(drop=True)
    for metric in metrics:
        rows = statistics[statistics["figure"] == metric]
        _add_mean(table, metric, rows, seeds_run)
        if (limits := table_limits(metric, "reference" in statistics)) != ANY_NUMBER:
            table.loc[cut_off(rows, limits).to_numpy(), f"{metric}_margin"] = np.nan
            for end in ("low", "high"):
                table[f"{metric}_{end}"] = rows[end].clip(*limits).to_numpy()
    return table


def _add_mean(table: pd.DataFrame, name: str, intervals: pd.DataFrame, seeds_run: Any) -> None:
    """Beside a mean stand its margin and, if some seed gave no value, how many seeds did."""
    table[name] = intervals["mean"].to_numpy()
    table[f"{name}_margin"] = (intervals["high"] - intervals["mean"]).to_numpy()
    if (intervals["seeds"] < seeds_run).any():
        table[f"{name}_seeds"], table["seeds_run"] = intervals["seeds"].to_numpy(), seeds_run
