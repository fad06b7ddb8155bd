"""Tables can go into a journal as they are."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from agefl.reports.headings import described
from agefl.reports.latex import to_latex
from agefl.reports.means_tables import differences_table, means_table
from agefl.reports.table import Column, Table
from tests.made_up import made_up_comparison
from tests.support import need


def by_seed(**metrics):
    return pd.DataFrame(metrics).to_dict("records")


def bold_cells(table):
    return {(column.name, row) for column in table.columns for row in column.bold}


@pytest.mark.parametrize(
    ("means", "margins", "expected"),
    [
        ([2.3456, 10.5, 7], [0.123, 0.2, 1.5], ["2.35 ± 0.12", "10.50 ± 0.20", "7.00 ± 1.50"]),
        ([-0.0004, 0, 1], [0.25, 0, 0.25], ["0.00 ± 0.25", "0.00", "1.00 ± 0.25"]),
        ([0, -1e-17], [0, 1e-17], ["0", "0"]),
        ([1, 1, 1], [0.5, 0.5, 1e-9], ["1.0000 ± 0.5000", "1.0000 ± 0.5000", "1.0000"]),
        ([2.5, 1 / 3], [np.nan, np.nan], ["2.500", "0.333"]),
    ],
)
def test_a_column_has_one_precision_and_no_signed_or_doubled_zero(means, margins, expected):
    means = np.array(means, dtype=float)
    rows = pd.DataFrame(
        {"mean": means, "low": means - margins, "high": means + margins, "seeds": 3}
    )
    assert Column.of_means("utility", rows, 3).cells == expected


def test_headings_are_words_with_units_that_keep_the_numbers_short():
    values = {"device": [0, 1], "max_cpu_hz": [1.5e9, 2e9], "latency_s": [0.5, 12.25]}
    table = Table.of(pd.DataFrame(values | {"test_F1_m": [2e-7, 3e-7]}))
    headings = ["Device", "Top CPU frequency (GHz)", "Latency (s)", "Test F1_m (×10⁻⁹)"]
    assert [column.heading for column in table.columns] == headings
    assert described({"variant": "A", "network.bandwidth_hz": 3e6}) == "A, bandwidth = 3 MHz"
    assert table.rows == [("0", "1.5", "0.50", "200"), ("1", "2.0", "12.25", "300")]


def test_a_shares_interval_stays_within_0_and_1():
    # Two of three seeds reach the target, which is 0.67 ± 1.43 by Student's t.
    points = {"A": by_seed(tests=[[0.95], [0.92], [0.5]]), "B": by_seed(tests=[[0.5]] * 3)}
    results = made_up_comparison("out", points)
    table = means_table(results, ["reached_target"])
    assert table.rows == [("A", "0.67 [0.00, 1.00]"), ("B", "0.00")]
    assert np.isnan(table.values["reached_target_margin"][0])
    assert differences_table(results, ["reached_target"]).rows == [("B", "-0.67 [-1.00, 0.77]")]
    shares = results.means.query("figure in ('accuracy', 'reached_target')")[["low", "high"]]
    assert shares.min(axis=None) == 0 and shares.max(axis=None) == 1


# With three seeds, a paired difference d − 0.1, d, d + 0.1 has the margin 0.248.
def test_bold_marks_the_best_only_where_its_paired_interval_excludes_zero():
    low, clearly, barely = [1, 5, 9], [1.2, 5.3, 9.4], [1.1, 5.2, 9.3]
    first = {"cost": low, "utility": low, "age_s": low, "aoi": low}
    second = {"cost": clearly, "utility": clearly, "age_s": barely, "aoi": [7, 11, None]}
    points = {
        name: by_seed(**metrics, test_metrics=[{"own": each} for each in metrics["cost"]])
        for name, metrics in (("A", first), ("B", second))
    }
    table = means_table(made_up_comparison("out", points), [*first, "test_own"])
    assert bold_cells(table) == {("cost", 0), ("utility", 1)}
    assert to_latex(table).count(r"\textbf") == 2


def test_spent_batteries_earn_no_bold_for_being_cheap():
    points = {
        "A": by_seed(cost=[1, 1], lifetime_s=[5, 5]),
        "B": by_seed(cost=[2, 2], lifetime_s=[9, 9]),
    }
    table = means_table(made_up_comparison("out", points), ["cost", "lifetime_s"])
    assert bold_cells(table) == {("lifetime_s", 1)}


def test_variants_compete_at_each_varied_value():
    costs = {("Plain", None): 5, ("Damped", 0.3): 8, ("Damped", 1): 2}
    points = {point: by_seed(cost=[cost, cost]) for point, cost in costs.items()}
    table = means_table(made_up_comparison("out", points, "strategy.options.rate"), ["cost"])
    assert table.rows == [
        *(("0.3", "Plain", "5"), ("0.3", "Damped", "8")),
        *(("1.0", "Plain", "5"), ("1.0", "Damped", "2")),
    ]
    assert bold_cells(table) == {("cost", 0), ("cost", 3)} and len(table.values) == 3


def test_tables_compile_whatever_their_names_hold():
    need(shutil.which("pdflatex"), "pdflatex, with the package booktabs")
    names = ["[a] 5% & $x_1^2$ #{", r"*\input{missing} ~ <|>", "α ≤ λ, é", "A long name. " * 5]
    points = {
        (name, value): by_seed(tests=[[0.95], [0.5]], cost=[9 - place] * 2, energy_j=[2e-6, 3e-6])
        for value in (1, np.inf)
        for place, name in enumerate(names)
    }
    results = made_up_comparison("out", points, "network.deadline_s")
    metrics = ["accuracy", "time_to_target_s", "cost", "energy_j"]
    tables = [means_table(results, metrics), differences_table(results, metrics)]
    tables.append(Table.of(pd.DataFrame({"label": names, "test_&": 1e-9})))
    body = "\n".join(map(to_latex, tables))
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    Path("paper.tex").write_text(f"{preamble}\n{body}\\end{{document}}\n", encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=120)
    assert done.returncode == 0 and Path("paper.pdf").exists(), done.stdout[-2000:]
    assert r"\textbf" in body and "$-$" in body
