"""The figures of a run's cell: where its devices are, who was available, and their batteries."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import ListedColormap
from matplotlib.patches import Circle, Patch
from matplotlib.ticker import MaxNLocator

from agefl.reports.chart import Chart, binned
from agefl.reports.formatting import first_of
from agefl.reports.headings import heading
from agefl.reports.page import Page
from agefl.reports.style import BLACK, BLUE, GREY
from agefl.results import Results

_DEVICES_ON_THE_MAP = 2000
_DEVICES_IN_ROWS, _ROUNDS_IN_COLUMNS = 100, 300
_STATES = {"unavailable": "#f4f4f4", "available": "#8cc4e6", "selected": BLUE}
_COLOUR_BAR_PT = 48


def add_cell(page: Page, results: Results, decisions: pd.DataFrame) -> None:
    """Add those of the figures that the run has something for. `decisions` may be the first few."""
    devices, rounds = results.devices, results.rounds
    if "x_m" in devices:
        _add_map(page, devices, results.settings["network"]["cell_radius_m"])
    if "available" in decisions and (rounds["available"] < len(devices)).any():
        _add_availability(page, rounds, decisions, len(devices))
    if "battery_j" in devices:
        _add_batteries(page, devices, results.summary["virtual_time_s"])


def _add_map(page: Page, devices: pd.DataFrame, radius_m: float) -> None:
    shown = devices.head(_DEVICES_ON_THE_MAP)
    notice = first_of(len(shown), len(devices), "devices")
    with np.errstate(divide="ignore"):
        snr_db = 10 * np.log10(shown["mean_snr"])
    caption = (
        "Where each device starts, and its SNR at full power on the whole band, with shadowing."
    )
    page.figure("map", "The cell", caption + notice, _map(shown, radius_m, "mean_snr_db", snr_db))
    chart = _map(shown, radius_m, "updates_used", shown["on_time"] + shown["cached"])
    caption = "Where each device starts, and how many of its updates were used."
    page.figure("map-updates", "Whose updates were used", caption + notice, chart)


def _map(devices: pd.DataFrame, radius_m: float, name: str, values: "pd.Series[Any]") -> Chart:
    chart, size = Chart("x_m", "y_m"), min(1500 / len(devices), 24)
    axes, chart.right_margin_pt = chart.axes, _COLOUR_BAR_PT
    axes.add_patch(Circle((0, 0), radius_m, fill=False, color=GREY, linewidth=0.6))
    # The outline keeps the palest dots visible on white.
    outline: dict[str, Any] = {"edgecolors": BLACK, "linewidths": size / 80}
    dots = axes.scatter(devices["x_m"], devices["y_m"], size, values, **outline)
    chart.name("base station", axes.plot(0, 0, "^", color=BLACK, markersize=6)[0])
    bar = chart.figure.colorbar(dots, axes.inset_axes((1.04, 0, 0.04, 1)), label=heading(name))
    bar.locator = MaxNLocator(6, integer=values.dtype.kind == "i", min_n_ticks=1)
    axes.set_aspect("equal")
    chart.record(
        "devices", {key: devices[key] for key in ("device", "x_m", "y_m")} | {name: values}
    )
    return chart


def _add_availability(
    page: Page, rounds: pd.DataFrame, decisions: pd.DataFrame, devices: int
) -> None:
    (means, notice), chart = binned(rounds, "rounds"), Chart("round", "available")
    chart.line(means["round"], means["available"], marker="", drawstyle="steps-mid")
    chart.axes.set_ylim(0, 1.05 * devices)
    caption = "The devices that were online, with a battery that was not spent."
    page.figure("availability", "How many were available", caption + notice, chart)

    shown = decisions.query(f"device < {_DEVICES_IN_ROWS} and round <= {_ROUNDS_IN_COLUMNS}")
    states = shown.assign(state=shown["available"].astype(int) + shown["selected"])
    cells = states.pivot_table("state", index="device", columns="round")
    chart, (rows, columns) = Chart("round", "device"), cells.shape
    chart.axes.imshow(
        cells,
        ListedColormap(list(_STATES.values())),
        vmin=0,
        vmax=len(_STATES) - 1,
        aspect="auto",
        interpolation="none",
        extent=(0.5, columns + 0.5, rows - 0.5, -0.5),
    )
    chart.axes.set_xlim(0.5, columns + 0.5)
    for state, colour in _STATES.items():
        chart.name(state, Patch(facecolor=colour, edgecolor=GREY, linewidth=0.4))
    names = np.take(list(_STATES), states["state"]).tolist()
    chart.record(names, {"round": states["round"], "device": states["device"]})
    if cells.size < len(rounds) * devices:
        caption += f" These are the first {rows:,} devices in the first {columns:,} rounds."
    page.figure("availability-by-device", "Who was available", caption, chart)


def _add_batteries(page: Page, devices: pd.DataFrame, end_s: float) -> None:
    chart, spent_at_s = Chart("time_s", "with_charge"), np.sort(devices["spent_at_s"].dropna())
    times_s = np.r_[0, spent_at_s, spent_at_s.max(initial=end_s)]
    counts = len(devices) - np.r_[0 : len(spent_at_s) + 1, len(spent_at_s)]
    chart.line(times_s, counts, marker="", drawstyle="steps-post")
    chart.axes.set_ylim(0, 1.05 * len(devices))
    caption = f"{len(spent_at_s):,} of {len(devices):,} batteries were spent."
    page.figure("batteries", "Batteries", caption, chart)

    chart, shown = Chart("device", "charge"), devices.head(_DEVICES_IN_ROWS)
    charge = (1 - shown["energy_j"] / shown["battery_j"]).clip(lower=0)
    chart.axes.stairs(charge, np.arange(len(shown) + 1) - 0.5, fill=True, color=BLUE)
    chart.axes.set_ylim(0, 1)
    chart.record(chart.y_label, {"device": shown["device"], "charge": charge})
    caption = "At the end of the run." + first_of(len(shown), len(devices), "devices")
    page.figure("charge", "Charge left", caption, chart)
