"""Figures can go into a journal as they are."""

import re
import shutil
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

import agefl
from agefl.reports import comparison
from agefl.reports.chart import Chart
from agefl.reports.options import FigureOptions
from agefl.reports.page import Page, page_of
from agefl.reports.style import MAX_LINES, line_style
from agefl.runfolder.csv_files import read_csv
from tests.made_up import made_up_comparison
from tests.support import ROOT, SMALL, cli, played

RATE = "strategy.options.rate"


def charts_of(results, band=None):
    """A comparison's finished charts by name, without the time that saving them takes."""

    class Unsaved(Page):
        def figure(self, name, title, caption, chart):
            charts[name] = chart

    charts = {}
    comparison.fill(Unsaved(results.folder, FigureOptions(band)), results)
    return charts


def costs(*values):
    return [{"cost": value} for value in values]


@pytest.fixture(scope="module")
def five_curves(tmp_path_factory):
    """Three seeds, which lie 0.2 apart after the first round."""
    points = {
        name: [
            {"tests": [middle + offset, 0.8 + offset], "initial_accuracy": 0.1, "initial_loss": 2}
            for offset in (-0.2, 0, 0.2)
        ]
        for name, middle in zip("ABCDE", (0.5, 0.55, 0.6, 0.65, 0.7), strict=True)
    }
    return made_up_comparison(tmp_path_factory.mktemp("curves"), points)


@pytest.mark.parametrize(("options", "width_pt"), [({}, 252), ({"width": "page"}, 515.52)])
def test_a_figure_is_a_pdf_of_a_journals_width_with_truetype_fonts(options, width_pt):
    results = made_up_comparison("out", {"A": costs(1, 2)})
    agefl.report(results.folder, **options)
    assert sorted(path.name for path in Path("out/figures").iterdir()) == ["cost.csv", "cost.pdf"]
    pdf = Path("out/figures/cost.pdf").read_bytes()
    assert float(re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", pdf)[1]) == pytest.approx(width_pt)
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf
    drawing = zlib.decompressobj().decompress(pdf.partition(b"stream\n")[2])
    assert min(map(float, re.findall(rb"([\d.]+) Tf", drawing))) >= 8


def test_no_two_lines_look_alike_in_greyscale():
    styles = [line_style(index) for index in range(MAX_LINES)]
    assert len({style["marker"] for style in styles}) == MAX_LINES
    assert len({style["dashes"] for style in styles[:6]}) == 6


def test_long_names_stay_inside_a_figure():
    name = "A variant with a name that goes on and on, for longer than a column is wide"
    results = made_up_comparison("out", {name: costs(1e5, 2e5)})
    with page_of(results, FigureOptions(), print):
        lines, rows = Chart("step", "energy_to_target_j"), Chart("cost", rows=[name, "W" * 60])
        for index in range(MAX_LINES):
            lines.line([0, 2e6], [0, 1e4 * index], f"{index} {name}"[: 90 - 7 * index], index)
        rows.axes.plot([1e5, 2e5], [0, 1])
        for chart in (lines, rows):
            figure = chart.finished(3.5)
            used = figure.get_tightbbox(FigureCanvasAgg(figure).get_renderer())
            assert (used.min >= 0).all() and (used.max <= figure.get_size_inches()).all()
        assert not lines.figure.legends[0].get_window_extent().overlaps(lines.axes.bbox)


# The deviation is 0.2. With t = 4.303, the 95% margin is 4.303 · 0.2 ÷ √3 = 0.497.
@pytest.mark.parametrize(
    ("band", "low", "high"),
    [(None, 0.6, 1), ("sd", 0.6, 1), ("ci", 0.303, 1), ("none", np.nan, np.nan)],
)
def test_a_curve_starts_at_time_0_and_its_band_stays_below_1(five_curves, band, low, high):
    chart = charts_of(five_curves, band)["accuracy"]
    drawn = chart.drawn().query("series == 'A'")
    assert drawn[["time_s", "accuracy"]].to_numpy(float) == pytest.approx(
        np.array([[0, 0.1], [10, 0.5], [20, 0.8]])
    )
    assert (
        chart.axes.lines[0].get_xydata().tolist() == drawn[["time_s", "accuracy"]].values.tolist()
    )
    last = drawn[["low", "high"]].to_numpy(float)[-1]
    assert last == pytest.approx([low, high], abs=1e-3, nan_ok=True)
    assert len(chart.axes.collections) == (0 if band == "none" else 5)


def test_bands_neither_cover_the_curves_nor_flatten_them(five_curves):
    chart = charts_of(five_curves, "ci")["accuracy"]
    (axes,) = chart.finished(3.5).axes
    bands = axes.collections
    assert max(band.zorder for band in bands) < min(line.zorder for line in axes.lines)
    assert np.prod([1 - band.get_alpha() for band in bands]) > 0.7
    wide = Chart("time_s", "utility")
    wide.line([0, 1], [0, 1])
    wide.band([0, 1], [-50, -50], [50, 50], 0)
    assert np.ptp(wide.finished(3.5).axes[0].get_ylim()) < 2


def test_a_runs_curve_starts_with_its_untrained_model():
    results = played(SMALL | {"rounds": 2})
    frozen = played(SMALL | {"rounds": 2, "learning.learning_rate": 1e-12})
    assert results.summary["initial_loss"] == pytest.approx(frozen.summary["loss"])
    assert results.summary["initial_loss"] > results.summary["loss"]
    agefl.report(results.folder)
    drawn = read_csv(results.folder / "figures" / "accuracy.csv")
    assert drawn["time_s"].tolist() == [0, results.summary["virtual_time_s"]]
    assert drawn["accuracy"].tolist() == [frozen.summary["accuracy"], results.summary["accuracy"]]


def test_an_old_folder_gets_no_invented_first_point_and_loses_its_outdated_figures():
    shutil.copytree(ROOT / "tests/stored/format-1/run", "old")
    Path("old/figures").mkdir()
    for name in ("decisions", "mine"):
        Path(f"old/figures/{name}.pdf").touch()
    Path("old/report.html").write_text('<a href="figures/decisions.pdf">PDF</a>')
    agefl.report("old")
    assert read_csv(Path("old/figures/accuracy.csv"))["time_s"].min() > 0
    figures = pd.Series([path.stem for path in Path("old/figures").iterdir()]).value_counts()
    assert "decisions" not in figures and figures.pop("mine") == 1 and set(figures) == {2}


def test_a_numeric_setting_is_the_axis_and_a_variant_without_it_is_level():
    points = {
        ("Plain", None): costs(4, 6),
        ("Damped", 1): costs(1, 3),
        ("Damped", 0.3): costs(7, 9),
    }
    chart = charts_of(made_up_comparison("out", points, RATE), "sd")["cost"]
    level, swept = chart.axes.lines[:2]
    assert set(level.get_ydata()) == {5} and swept.get_xydata().tolist() == [[0.3, 8], [1, 2]]
    drawn = chart.drawn()
    assert drawn["series"].tolist() == ["Plain", "Damped", "Damped"]
    assert drawn[[RATE, "cost", "low"]].to_numpy(float) == pytest.approx(
        np.array([[np.nan, 5, 5 - 2**0.5], [0.3, 8, 8 - 2**0.5], [1, 2, 2 - 2**0.5]]), nan_ok=True
    )


@pytest.mark.parametrize(
    ("key", "values", "scale", "label", "ticks"),
    [
        ("network.bandwidth_hz", [1e6, 2e6, 4e6], "linear", "Bandwidth (MHz)", ["1", "2", "4"]),
        ("learning.alpha", [0.1, 1, 10], "log", "Dirichlet α", ["0.1", "1", "10"]),
        ("network.deadline_s", [1, 2, np.inf], "linear", "Deadline (s)", ["1", "2", "∞"]),
    ],
)
def test_a_settings_axis_suits_its_values(key, values, scale, label, ticks):
    results = made_up_comparison("out", {("A", value): costs(1) for value in values}, key)
    (axes,) = charts_of(results)["cost"].finished(3.5).axes
    assert (axes.get_xscale(), axes.get_xlabel()) == (scale, label)
    assert [tick.get_text() for tick in axes.get_xticklabels()] == ticks
    assert np.isfinite(axes.lines[0].get_xydata()).all()


def test_a_band_or_width_that_does_not_exist_is_refused():
    done = cli("report", "out", "--band", "iqr")
    assert (done.returncode, done.stderr) == (
        2,
        "agefl: --band: must be ci, sd or none, not 'iqr'\n",
    )
    with pytest.raises(agefl.InputError, match=r"--width: must be column or page, not 3\.5"):
        agefl.report("out", width=3.5)


def test_an_enlarged_plot_names_and_records_only_the_lines_that_it_shows():
    chart = Chart("step", "utility")
    for index, (name, values) in enumerate({"rising": [2, 13], "low": [4, 5]}.items()):
        chart.line([0, 1], values, name, index)
    chart.cut_off(10, 15)
    figure = chart.finished(3.5)
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["rising"]
    assert chart.drawn()["utility"].tolist() == [2, 13] and chart.axes.get_ylim() == (10, 15)
