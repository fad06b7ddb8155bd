"""The report of a reproduction: the paper's figures, and then its claims."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from agefl.analysis.comparison_tables import AGE_PERCENTILES
from agefl.reports.bands import against_key, draw_bands, draw_level
from agefl.reports.chart import BLUE, GREY, Chart, label_axes
from agefl.reports.comparison import add_topic
from agefl.reports.formatting import claims_table
from agefl.reports.page import Page
from agefl.runfolder.results import Results

_CACHES = ("Proposed", "OnlyModelCache", "OnlyLocalCache", "WithoutAnyCache", "solver")
_FIXES = ("Proposed", "FixFcol", "FixFcom", "FixBandwidth", "solver")
_OVER_TRAINING = "Means over seeds, with 95% bands. Level lines are schedulers that do not learn."


def fill(page: Page, results: Results) -> None:
    """Add a paper's figures under its own numbers, and the verdicts."""
    (_iiot if results.summary["kind"] == "iiot" else _dual_cache)(page, results)
    caption = (
        "Each difference is paired by seed. A verdict needs the whole 95% interval on one side."
    )
    page.table("claims", "The paper's claims", caption, claims_table(results))


def _dual_cache(page: Page, learning: Results) -> None:
    results = Results(learning.folder / "timing")
    runs = results.results.assign(reward=-results.results["cost"])
    for number, title, figure, variants in (
        (4, "Latency with and without the caches", "latency_s", _CACHES),
        (5, "Reward with and without the caches", "reward", _CACHES),
        (6, "Reward with one variable fixed", "reward", _FIXES),
        (7, "Age with one variable fixed", "age_s", _FIXES),
    ):
        chart = _over_training(results, runs, [figure], variants)
        page.figure(f"figure-{number}", f"Figure {number}. {title}", _OVER_TRAINING, chart)
    caption = "The median, the quartiles, and 5% to 95% of a round's age; each a mean over seeds."
    page.figure("figure-8", "Figure 8. The spread of age", caption, _age_boxes(runs))

    names = {label: label for label in _CACHES}
    dataset = learning.settings["learning"]["dataset"]
    caption = f"Real training on {dataset}; means over seeds, with 95% bands."
    for number, figure in ((9, "accuracy"), (10, "loss")) if "curves" in learning.tables else ():
        chart = Chart(height=2.8)
        draw_bands(chart, chart.panels[0], learning.curves, "round", figure, names)
        page.figure(f"figure-{number}", f"Figure {number}. Test {figure}", caption, chart)
    add_topic(page, results, "cost", drawn=False)
    add_topic(page, learning, "learning", drawn=False)


def _iiot(page: Page, results: Results) -> None:
    key, runs = "cell.max_age_slots", results.results
    own_cell = runs[runs[key] == results.settings["cell"]["max_age_slots"]]
    variants = own_cell["variant"].unique().tolist()
    panels = {"Utility": ["utility", "utility"], "AoI": ["aoi"], "Violations": ["violations"]}
    for number, (title, figures) in enumerate(panels.items(), start=2):
        chart = _over_training(results, own_cell, figures, variants)
        if title == "Utility" and own_cell["bound"].notna().any():
            for axes in chart.panels:
                chart.name("upper bound", axes.axhline(own_cell["bound"].max(), color=GREY, lw=2))
        caption = _OVER_TRAINING + _zoom_in(chart)
        page.figure(f"figure-{number}", f"Figure {number}. {title} over training", caption, chart)
    for number, (title, figures) in enumerate(panels.items(), start=5):
        chart = against_key(results.means, runs, key, figures)
        caption = "Means over seeds, with 95% bands." + _zoom_in(chart)
        title = f"Figure {number}. {title} against the threshold"
        page.figure(f"figure-{number}", title, caption, chart)
    add_topic(page, results, "utility", drawn=False)


def _zoom_in(chart: Chart) -> str:
    """Let a second panel show only the best utilities, since the worst have no lower limit."""
    if len(chart.panels) == 1:
        return ""
    axes = chart.panels[1]
    best = np.nanmax(np.concatenate([np.asarray(line.get_ydata(), float) for line in axes.lines]))
    axes.set_ylim(best - 0.25 * abs(best) - 0.1, best + 0.02 * abs(best) + 0.1)
    return " The right panel enlarges the top of the left."


def _over_training(
    results: Results, runs: pd.DataFrame, figures: Sequence[str], variants: Sequence[str]
) -> Chart:
    chart, runs = Chart(len(figures), height=2.8), runs[runs["variant"].isin(variants)]
    names = dict(zip(runs["label"], runs["variant"], strict=True))
    curves = (
        results.training
        if "training" in results.tables
        else pd.DataFrame(columns=["label", "seed"])
    )
    for axes, figure in zip(chart.panels, figures, strict=True):
        draw_bands(chart, axes, curves, "step", figure, names)
        for index, (label, name) in enumerate(names.items()):
            if label not in set(curves["label"]):
                draw_level(
                    chart, axes, name, runs.loc[runs["label"] == label, figure].mean(), index
                )
    return chart


def _age_boxes(runs: pd.DataFrame) -> Chart:
    spreads = runs.groupby("label", sort=False)[list(AGE_PERCENTILES)].mean()
    chart = Chart.of_rows(list(spreads.index), 1)
    (axes,), rows = chart.panels, range(len(spreads))
    lowest, lower, median, upper, highest = spreads.to_numpy().T
    axes.hlines(rows, lowest, highest, BLUE, linewidth=1)
    axes.hlines(rows, lower, upper, BLUE, linewidth=11)
    axes.plot(median, rows, "|", color="white", markersize=11, mew=2)
    label_axes(axes, "age_s")
    return chart
