"""The figures of a run's cell: where its devices are, who was available, and their batteries."""

import numpy as np
import pandas as pd
from matplotlib.colors import ListedColormap
from matplotlib.patches import Circle, Patch
from matplotlib.ticker import MaxNLocator

from agefl.reports.chart import BLACK, BLUE, GREY, ROUND_TICKS, Chart, binned, label_axes
from agefl.reports.formatting import first_of
from agefl.reports.page import Page
from agefl.results import Results

_DEVICES_ON_THE_MAP = 2000
_DEVICES_IN_ROWS, _ROUNDS_IN_COLUMNS = 100, 300
_STATES = {"unavailable": "#dddddd", "available": "#9fd0ec", "selected": BLUE}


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
    shown, chart = devices.head(_DEVICES_ON_THE_MAP), Chart(2, height=2.8)
    chart.gap *= 2  # for a colour bar
    with np.errstate(divide="ignore"):
        colours = {
            "Mean SNR (dB)": 10 * np.log10(shown["mean_snr"]),
            "Updates used": shown["on_time"] + shown["cached"],
        }
    for axes, (label, values) in zip(chart.panels, colours.items(), strict=True):
        axes.add_patch(Circle((0, 0), radius_m, fill=False, color=GREY, linewidth=0.8))
        size = min(2000 / len(shown), 24)
        dots = axes.scatter(shown["x_m"], shown["y_m"], size, values, linewidths=0)
        chart.name("base station", axes.plot(0, 0, "^", color=BLACK, markersize=7)[0])
        chart.figure.colorbar(dots, axes.inset_axes((1.04, 0, 0.04, 1)), label=label)
        axes.set_aspect("equal", anchor="W")
        label_axes(axes, "x (m)", "y (m)")
    caption = (
        "Where each device starts. Its SNR is at full power on the whole band, with shadowing."
    )
    page.figure("map", "The cell", caption + first_of(len(shown), len(devices), "devices"), chart)


def _add_availability(
    page: Page, rounds: pd.DataFrame, decisions: pd.DataFrame, devices: int
) -> None:
    (means, notice), chart = binned(rounds, "rounds"), Chart(2, height=2.6)
    counts, grid = chart.panels
    counts.plot(means["round"], means["available"], color=BLUE, drawstyle="steps-mid")
    counts.set_ylim(0, 1.05 * devices)
    label_axes(counts, "Round", "Devices available")

    shown = decisions.query(f"device < {_DEVICES_IN_ROWS} and round <= {_ROUNDS_IN_COLUMNS}")
    states = shown.assign(state=shown["available"].astype(int) + shown["selected"])
    cells = states.pivot_table("state", index="device", columns="round")
    rows, columns = cells.shape
    grid.imshow(
        cells,
        ListedColormap(list(_STATES.values())),
        vmin=0,
        vmax=len(_STATES) - 1,
        aspect="auto",
        interpolation="none",
        extent=(0.5, columns + 0.5, rows - 0.5, -0.5),
    )
    label_axes(grid, "Round", "Device")
    for axis in (counts.xaxis, counts.yaxis, grid.xaxis, grid.yaxis):
        axis.set_major_locator(MaxNLocator(5, integer=True, steps=ROUND_TICKS, min_n_ticks=1))
    for state, colour in _STATES.items():
        chart.name(state, Patch(color=colour))
    caption = "The devices that were online, with a battery that was not spent." + notice
    if cells.size < len(rounds) * devices:
        caption += f" On the right are the first {rows:,} devices in the first {columns:,} rounds."
    page.figure("availability", "Who was available", caption, chart)


def _add_batteries(page: Page, devices: pd.DataFrame, end_s: float) -> None:
    alive, left = (chart := Chart(2)).panels
    spent_at_s = np.sort(devices["spent_at_s"].dropna())
    times_s = np.r_[0, spent_at_s, spent_at_s.max(initial=end_s)]
    counts = len(devices) - np.r_[0 : len(spent_at_s) + 1, len(spent_at_s)]
    alive.plot(times_s, counts, color=BLUE, drawstyle="steps-post")
    alive.set_ylim(0, 1.05 * len(devices))
    label_axes(alive, "time_s", "Devices with charge left")

    shown = devices.head(_DEVICES_IN_ROWS)
    charge = (1 - shown["energy_j"] / shown["battery_j"]).clip(lower=0)
    left.stairs(100 * charge, np.arange(len(shown) + 1) - 0.5, fill=True, color=BLUE)
    left.set_ylim(0, 100)
    label_axes(left, "Device", "Charge at the end (%)")
    for axis in (alive.yaxis, left.xaxis):
        axis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    caption = f"{len(spent_at_s):,} of {len(devices):,} batteries were spent."
    caption += first_of(len(shown), len(devices), "devices' charges")
    page.figure("batteries", "Batteries", caption, chart)
