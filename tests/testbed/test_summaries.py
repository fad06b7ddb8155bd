"""A summary claims no more than its runs support, and says when it shows only a part."""

import base64
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import agefl
from agefl import cli
from agefl.reports.comparison_headline import comparison_headline
from agefl.reports.page import Page
from agefl.reports.table import Table
from agefl.runfolder.csv_files import read_csv, to_csv
from tests.made_up import made_up_comparison
from tests.support import ROOT


def headline_of(values, metric="cost", varied=(), **columns):
    """The headline for each label's values by seed. None stands for a run that failed."""
    runs = pd.DataFrame(
        {"variant": label, "label": label, "seed": seed, metric: 0 if value is None else value}
        | {"error": "diverged" if value is None else None}
        for label, by_seed in values.items()
        for seed, value in enumerate(by_seed)
    ).assign(**columns)
    summary = {"seeds": runs["seed"].nunique(), "runs": len(runs), "varied": varied}
    summary |= {"failed": runs["error"].count(), "command": "compare"}
    return " ".join(comparison_headline(SimpleNamespace(results=runs, summary=summary)))


# With three seeds, a paired difference d − 0.1, d, d + 0.1 has the margin 4.303 · 0.1 ÷ √3 = 0.248.
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"A": [1.2, 5.3, 9.4], "B": [1, 5, 9]}, "Best mean cost: B, with 5.000."),
        ({"A": [1.1, 5.2, 9.3], "B": [1, 5, 9]}, 'cannot tell "B" and "A" apart in cost.'),
        # Both beat the reference, but neither beats the other.
        (
            {"A": [3, 7, 11], "B": [1, 5, 9], "C": [1.1, 5.2, 9.3]},
            'tell "B" and "C" apart in cost. By the paired 95% intervals, "B" beats "A".',
        ),
        ({"A": [9], "B": [1]}, 'cannot tell "B" and "A" apart'),
        ({"A": [0.1 + 0.2] * 3, "B": [0.3] * 3}, 'cannot tell "B" and "A" apart'),
        ({"A": [1, 2, 6]}, "Mean cost of A: 3.000."),
        ({"A": [2, 3, 4], "B": [1, None, None]}, "apart in cost. That rests on as few as 1 of 3"),
        ({"A": [2, 4], "B": [None, None]}, 'Mean cost of A: 3.000. It leaves out "B"'),
    ],
)
def test_a_variant_is_best_only_if_it_clearly_beats_every_other(values, expected):
    headline = headline_of(values)
    assert expected in headline and ("Best" in headline) == ("Best" in expected)


def test_a_higher_accuracy_is_better():
    headline = headline_of({"A": [0.5, 0.6], "B": [0.7, 0.8]}, "accuracy")
    assert headline.startswith("Best mean accuracy: B, with 75.00%.")


@pytest.mark.parametrize(
    ("ended_by", "best"),
    [("stop_at_accuracy", "time_to_target_s: A, with 15."), ("rounds", "accuracy: B")],
)
def test_runs_that_stop_at_an_accuracy_are_ranked_by_their_time(ended_by, best):
    values, times_s = {"A": [0.9, 0.91], "B": [0.92, 0.93]}, [10, 20, 30, 40]
    assert best in headline_of(values, "accuracy", ended_by=ended_by, time_to_target_s=times_s)


def test_values_that_gave_identical_results_in_every_run_are_named():
    def headline(last):
        values = {"a1": [1, 2], "a2": [1, 2], "a3": [1, 2], "b1": [3, 4], "b2": [5, 4], "b3": last}
        columns = {"variant": np.repeat(["a", "b"], 6), "k": np.tile(np.repeat([1, 2, 3], 2), 2)}
        return headline_of(values, varied=["k"], **columns)

    assert "For k, the values 1 and 3 gave identical results in every run." in headline([3, 4])
    assert "identical" not in headline([3, 4.000001])
    assert 'The variants "A" and "B" gave identical' in headline_of({"A": [1, 2], "B": [1, 2]})


def test_a_mean_over_fewer_seeds_says_so_wherever_it_is_shown(capsys):
    runs = [{"tests": [accuracy]} for accuracy in (0.95, 0.5, 0.6, 0.7)]
    folder = made_up_comparison("out", {"A": runs}).folder
    results = agefl.report(folder)
    cli._show(results)

    html, terminal = (folder / "report.html").read_text("utf-8"), capsys.readouterr().out
    for text in (terminal, html, (folder / "tables/learning.tex").read_text("utf-8")):
        assert "10 (1 of 4 seeds)" in text and "4 of 4" not in text
    assert "1 of 4 runs with training reached the target" in terminal
    image = re.search(r'alt="Time to target" src="[^,]+,([^"]+)', html)[1]
    assert b"A (1 of 4 seeds)" in base64.b64decode(image)
    (row,) = read_csv(folder / "tables/learning.csv").itertuples()
    (mean,) = results.means.query("figure == 'time_to_target_s'").itertuples()
    assert (row.time_to_target_s_seeds, row.seeds_run) == (mean.seeds, mean.seeds_run) == (1, 4)


def test_a_table_that_is_shown_in_part_says_so(capsys, monkeypatch):
    table, page = Table.of(pd.DataFrame({"device": range(1200)})), Page(Path())
    page.table("t", "Title", "Caption.", table)
    assert page.sections[0]["caption"] == "Caption. Only the first 60 of 1,200 rows are shown."
    assert "Only the first 1,000 of 1,200 rows" in Path("tables/t.tex").read_text()
    assert len(read_csv(Path("tables/t.csv"))) == 1200

    monkeypatch.setattr("agefl.reports.means_tables.terminal_table", lambda results: table)
    cli._show(agefl.Results(ROOT / "tests/stored/format-1/run"))
    assert "Only the first 60 of 1,200 rows" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("folder", "table", "message"),
    [
        ("run", "rounds", "3 of 4 rows"),
        ("run", "decisions", "11 of 12 rows"),
        ("run", "updates", "11 of 12 rows"),
        ("iiot-run", "slots", "19 of 20 rows"),
        ("ppo", "training", "4 rows"),
    ],
)
def test_a_table_that_was_cut_short_is_not_drawn(folder, table, message):
    path = Path(shutil.copytree(ROOT / "tests/stored/format-1" / folder, "out"), f"{table}.csv")
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(agefl.InputError, match=f"{table}.csv: is cut short after {message}"):
        agefl.report("out")


def test_floats_are_read_back_exactly():
    values = np.random.default_rng(0).random(1000)
    Path("t.csv").write_bytes(to_csv(pd.DataFrame({"value": values})))
    assert read_csv(Path("t.csv"))["value"].tolist() == values.tolist()
