"""The report of a reproduction: the paper's figures, and then its claims."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from agefl.analysis.comparison_tables import AGE_PERCENTILES
from agefl.reports.bands import BANDS_CAPTION, CURVES_CAPTION, against_key, draw_bands, draw_level
from agefl.reports.chart import BLUE, GREY, Chart, label_axes
from agefl.reports.comparison import add_topic
from agefl.reports.formatting import claims_table, fewer_seeds
from agefl.reports.page import Page
from agefl.results import Results

_CACHES = ("Proposed", "OnlyModelCache", "OnlyLocalCache", "WithoutAnyCache", "solver")
_FIXES = ("Proposed", "FixFcol", "FixFcom", "FixBandwidth", "solver")
_OVER_TRAINING = CURVES_CAPTION + " Horizontal lines are schedulers that do not learn."
_ZOOM_BELOW, _ZOOM_ABOVE, _ZOOM_SLACK = 0.25, 0.02, 0.1
"""An enlarged panel spans these shares of the best utility, and a little more in case it is 0."""


def fill(page: Page, results: Results) -> None:
    """Add a paper's figures under its own numbers, and the verdicts."""
    (_iiot if results.summary["kind"] == "iiot" else _dual_cache)(page, results)
    caption = (
        "Each difference is paired by seed. A verdict needs a value from every seed, and the "
        "whole 95% interval on one side."
    )
    page.table("claims", "The paper's claims", caption, claims_table(results))


def _dual_cache(page: Page, learning: Results) -> None:
    results = Results(learning.folder / "timing")
    runs = results.results.assign(reward=-results.results["cost"])
    for number, title, metric, variants in (
        (4, "Latency with and without the caches", "latency_s", _CACHES),
        (5, "Reward with and without the caches", "reward", _CACHES),
        (6, "Reward with one variable fixed", "reward", _FIXES),
        (7, "Age with one variable fixed", "age_s", _FIXES),
    ):
        chart = _over_training(results, runs, [metric], variants)
        page.figure(f"figure-{number}", f"Figure {number}. {title}", _OVER_TRAINING, chart)
    caption = "The median, the quartiles, and 5% to 95% of a round's age; each a mean over seeds."
    page.figure("figure-8", "Figure 8. The spread of age", caption, _age_boxes(runs))

    names = {label: label for label in _CACHES}
    dataset = learning.settings["learning"]["dataset"]
    caption = f"Real training on {dataset}. {CURVES_CAPTION}"
    for number, metric in ((9, "accuracy"), (10, "loss")) if "curves" in learning.tables else ():
        chart = Chart(height=2.8)
        draw_bands(
            chart,
            chart.panels[0],
            learning.curves,
            "round",
            metric,
            names,
            learning.summary["seeds"],
        )
        page.figure(f"figure-{number}", f"Figure {number}. Test {metric}", caption, chart)
    add_topic(page, results, "cost", drawn=False)
    add_topic(page, learning, "learning", drawn=False)


def _iiot(page: Page, results: Results) -> None:
    key, runs = "cell.max_age_slots", results.results
    own_cell = runs[runs[key] == results.settings["cell"]["max_age_slots"]]
    variants = own_cell["variant"].unique().tolist()
    panels = {"Utility": ["utility", "utility"], "AoI": ["aoi"], "Violations": ["violations"]}
    for number, (title, metrics) in enumerate(panels.items(), start=2):
        chart = _over_training(results, own_cell, metrics, variants)
        if title == "Utility" and own_cell["bound"].notna().any():
            for axes in chart.panels:
                chart.name("upper bound", axes.axhline(own_cell["bound"].max(), color=GREY, lw=2))
        caption = _OVER_TRAINING + _zoom_in(chart)
        page.figure(f"figure-{number}", f"Figure {number}. {title} over training", caption, chart)
    for number, (title, metrics) in enumerate(panels.items(), start=5):
        chart = against_key(results.means, runs, key, metrics)
        caption = BANDS_CAPTION + _zoom_in(chart)
        title = f"Figure {number}. {title} against the threshold"
        page.figure(f"figure-{number}", title, caption, chart)
    add_topic(page, results, "utility", drawn=False)


def _zoom_in(chart: Chart) -> str:
    """Let a second panel show only the best utilities, since the worst have no lower limit."""
    if len(chart.panels) == 1:
        return ""
    axes = chart.panels[1]
    best = np.nanmax(np.concatenate([np.asarray(line.get_ydata(), float) for line in axes.lines]))
    axes.set_ylim(
        best - _ZOOM_BELOW * abs(best) - _ZOOM_SLACK, best + _ZOOM_ABOVE * abs(best) + _ZOOM_SLACK
    )
    return " The right panel enlarges the top of the left."


def _over_training(
    results: Results, runs: pd.DataFrame, metrics: Sequence[str], variants: Sequence[str]
) -> Chart:
    chart, runs = Chart(len(metrics), height=2.8), runs[runs["variant"].isin(variants)]
    names = dict(zip(runs["label"], runs["variant"], strict=True))
    curves = (
        results.training
        if "training" in results.tables
        else pd.DataFrame(columns=["label", "seed"])
    )
    for axes, metric in zip(chart.panels, metrics, strict=True):
        draw_bands(chart, axes, curves, "step", metric, names, results.summary["seeds"])
        for index, (label, name) in enumerate(names.items()):
            if label not in set(curves["label"]):
                own = runs[runs["label"] == label]
                draw_level(chart, axes, name, own[metric].where(own["error"].isna()), index)
    return chart


def _age_boxes(runs: pd.DataFrame) -> Chart:
    by_label = runs[runs["error"].isna()].groupby("label", sort=False)
    spreads, seeds_run = by_label[list(AGE_PERCENTILES)].mean(), runs["seed"].nunique()
    chart = Chart.of_rows(
        [f"{label}{fewer_seeds(len(own), seeds_run)}" for label, own in by_label], 1
    )
    (axes,), rows = chart.panels, range(len(spreads))
    lowest, lower, median, upper, highest = spreads.to_numpy().T
    axes.hlines(rows, lowest, highest, BLUE, linewidth=1)
    axes.hlines(rows, lower, upper, BLUE, linewidth=11)
    axes.plot(median, rows, "|", color="white", markersize=11, mew=2)
    label_axes(axes, "age_s")
    return chart
