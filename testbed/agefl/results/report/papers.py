"""The report of a reproduction: the paper's figures, and then its claims."""

from collections.abc import Sequence

import pandas as pd

from agefl.results.digests import claims_table
from agefl.results.gathering import AGE_PERCENTILES
from agefl.results.outputs import Results
from agefl.results.report.bands import against_key, draw_bands, draw_level
from agefl.results.report.chart import BLACK, BLUE, Chart, label_axes
from agefl.results.report.comparison import add_topic
from agefl.results.report.page import Page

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
        chart = _over_training(results, runs, figure, variants)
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
    titles = {"utility": "Utility", "aoi": "AoI", "violations": "Violations"}
    for number, (figure, title) in enumerate(titles.items(), start=2):
        chart = _over_training(results, own_cell, figure, own_cell["variant"].unique().tolist())
        if figure == "utility" and own_cell["bound"].notna().any():
            bound = chart.panels[0].axhline(own_cell["bound"].max(), color=BLACK, linewidth=2)
            chart.name("upper bound", bound)
        page.figure(
            f"figure-{number}", f"Figure {number}. {title} over training", _OVER_TRAINING, chart
        )
    caption = "Means over seeds, with 95% bands. The bound is shown where it can be computed."
    for number, (figure, title) in enumerate(titles.items(), start=5):
        chart = against_key(results.means, runs, key, [figure])
        page.figure(
            f"figure-{number}", f"Figure {number}. {title} against the threshold", caption, chart
        )
    add_topic(page, results, "utility", drawn=False)


def _over_training(
    results: Results, runs: pd.DataFrame, figure: str, variants: Sequence[str]
) -> Chart:
    chart = Chart(height=2.8)
    (axes,), runs = chart.panels, runs[runs["variant"].isin(variants)]
    names = dict(zip(runs["label"], runs["variant"], strict=True))
    curves = (
        results.training
        if "training" in results.tables
        else pd.DataFrame(columns=["label", "seed"])
    )
    draw_bands(chart, axes, curves, "step", figure, names)
    for index, (label, name) in enumerate(names.items()):
        if label not in set(curves["label"]):
            draw_level(chart, axes, name, runs.loc[runs["label"] == label, figure].mean(), index)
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
