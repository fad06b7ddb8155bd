"""The report of a run."""

import pandas as pd
from matplotlib.ticker import MaxNLocator

from agefl.analysis.comparison_tables import FIGURES, model_tests
from agefl.reports.chart import BLUE, GREEN, ORANGE, Chart, binned, label_axes
from agefl.reports.page import Page
from agefl.reports.timeline import add_timeline
from agefl.runfolder.results import Results

_DECISION_ROWS = 100_000
_DEVICES_DRAWN = 100
_DEVICES_LISTED = 1000
_BINNED = "In a long run, each point is the mean of its neighbours."


def fill(page: Page, results: Results) -> None:
    """Add a run's figures and tables."""
    summary = results.summary
    if summary["kind"] == "iiot":
        _add_slots(page, results.slots)
    else:
        if summary["accuracy"] is not None:
            _add_learning(page, model_tests(results))
        _add_cost(page, results.rounds, results.settings["cost"])
        _add_decisions(page, results.head("decisions", _DECISION_ROWS))
        add_timeline(page, results)
        devices = results.head("devices", _DEVICES_LISTED)
        shown = [name for name in devices.loc[:, "pending":] if devices[name].any()]
        page.table(
            "devices",
            "Devices",
            "What became of each device's updates.",
            devices[["device", "distance_m", "max_cpu_hz", *shown]],
        )
    figures = {name: summary[name] for name in FIGURES if summary.get(name) is not None}
    page.table("summary", "Summary", "The run's figures.", pd.DataFrame([figures]))


def _add_learning(page: Page, tests: pd.DataFrame) -> None:
    tests, chart = binned(tests), Chart(2)
    for axes, figure in zip(chart.panels, ("accuracy", "loss"), strict=True):
        axes.plot(tests["time_s"], tests[figure], color=BLUE, marker="o" if len(tests) < 50 else "")
        label_axes(axes, "time_s", figure)
    page.figure("accuracy", "Learning", "The global model on the server's test set.", chart)


def _add_cost(page: Page, rounds: pd.DataFrame, weights: dict[str, float]) -> None:
    rounds, chart = binned(rounds), Chart()
    (axes,) = chart.panels
    parts = {"latency": rounds["latency_s"], "energy": rounds["energy_j"], "age": rounds["age_s"]}
    step = rounds["round"].diff().max() if len(rounds) > 1 else 1
    edges = [*(rounds["round"] - step / 2), rounds["round"].iloc[-1] + step / 2]
    below = 0 * rounds["round"]
    for (name, values), colour in zip(parts.items(), (BLUE, ORANGE, GREEN), strict=True):
        above = below + weights[f"{name}_weight"] * values
        area = axes.stairs(
            above, edges, baseline=below.to_numpy(), fill=True, color=colour, linewidth=0
        )
        chart.name(f"{weights[f'{name}_weight']:g} × {name}", area)
        below = above
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    label_axes(axes, "Round", "cost")
    caption = f"Latency and age are in seconds, and energy in joules a device. {_BINNED}"
    page.figure("cost", "The parts of the cost", caption, chart)


def _add_decisions(page: Page, decisions: pd.DataFrame) -> None:
    chosen, chart = decisions[decisions["selected"]], Chart(3)
    devices = sorted(chosen["device"].unique())
    by_device = chosen[chosen["device"].isin(devices[:_DEVICES_DRAWN])].groupby("device")
    variables = {
        "collect_interval": ("Collection interval (sample times)", 1),
        "cpu_hz": ("CPU frequency (GHz)", 1e9),
        "bandwidth_hz": ("Bandwidth (MHz)", 1e6),
    }
    for axes, (name, (label, unit)) in zip(chart.panels, variables.items(), strict=True):
        low, median, high = (by_device[name].quantile(share) / unit for share in (0.1, 0.5, 0.9))
        axes.vlines(
            median.index, low, high, color=BLUE, alpha=0.35, linewidth=min(120 / len(median), 6)
        )
        axes.plot(median.index, median, "o", color=BLUE, markersize=4 if len(median) < 30 else 1.5)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        axes.set_ylim(bottom=0)
        label_axes(axes, "Device", label)
    caption = (
        "The median and the range from 10% to 90%, over the rounds up to "
        f"{decisions['round'].max():,} in which a device was selected."
    )
    if len(devices) > _DEVICES_DRAWN:
        caption += f" The first {_DEVICES_DRAWN} devices."
    page.figure("decisions", "The scheduler's decisions", caption, chart)


def _add_slots(page: Page, slots: pd.DataFrame) -> None:
    slots, chart = binned(slots), Chart(3)
    for axes, figure in zip(chart.panels, ("utility", "aoi", "violations"), strict=True):
        axes.plot(slots["slot"], slots[figure], color=BLUE, linewidth=0.9)
        label_axes(axes, "Slot", figure)
    page.figure("utility", "Utility and age", _BINNED, chart)
    chart = Chart()
    for figure, colour in (("sent", BLUE), ("dropped", ORANGE)):
        chart.name(figure, chart.panels[0].plot(slots["slot"], slots[figure], color=colour)[0])
    label_axes(chart.panels[0], "Slot", "Packets a slot")
    page.figure("packets", "Packets", _BINNED, chart)
