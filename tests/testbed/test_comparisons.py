import base64
import csv
import re
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats

import agefl
from agefl.analysis.intervals import interval
from tests.support import SMALL, cli, sets

FAST = {"jobs": 1, "progress": False}
TIMED = FAST | {"timing_only": True}


def scenario(text):
    Path("s.toml").write_text(text, encoding="utf-8")
    return "s.toml"


def test_intervals_agree_with_scipy_and_one_value_has_none():
    sample = [2.1, 2.5, 1.9, 2.4, 2.2]
    assert interval(sample)[2:] == pytest.approx(stats.ttest_1samp(sample, 0).confidence_interval())
    assert interval([2.0]).mean == 2 and np.isnan(interval([2.0])[2:]).all()


def test_variants_are_crossed_with_values_and_paired_by_seed():
    file = scenario("[variants.A]\n[variants.Same]\n[variants.Fixed]\nscheduler.name = 'fixed'")
    results = agefl.compare(file, vary={"network.deadline_s": [2, 3]}, seeds=3, **TIMED)
    runs, differences = results.results, results.differences
    assert list(runs.columns[:3]) == ["variant", "network.deadline_s", "seed"] and len(runs) == 18
    assert (differences.query("variant == 'Same'")[["mean", "low", "high"]] == 0).all(axis=None)
    fixed, first = (
        runs.query(f"label == '{name}, deadline_s = 3'")["cost"] for name in ("Fixed", "A")
    )
    (row,) = differences.query("label == 'Fixed, deadline_s = 3' and figure == 'cost'").itertuples()
    assert (row.low, row.high) == pytest.approx(stats.ttest_rel(fixed, first).confidence_interval())


def test_a_repeated_command_does_only_the_runs_that_are_missing():
    def finished_at():
        return {path: path.stat().st_mtime_ns for path in Path("out/runs").rglob("summary.json")}

    assert agefl.compare(out="out", seeds=1, **TIMED).means["low"].isna().all()
    before = finished_at()
    assert len(agefl.compare(out="out", seeds=2, **TIMED).results) == 2
    assert len(before) == 1 and before.items() < finished_at().items()


def test_a_failed_run_does_not_lose_the_others_and_all_runs_share_one_note():
    for name in "ab":
        Path(f"{name}.log").write_text("0,5\n2,9\n1,10\n3,5\n")
    traces = sets({"traces.files": ["*.log"], "traces.time_s": 0, "traces.rate_mbps": 1})
    options = "--timing-only --vary network.max_age_s=20,0.01 --seeds 2 --out out"
    done = cli("compare", *options.split(), *traces)
    runs = agefl.Results(Path("out")).results
    assert done.returncode == 1 and "2 failed" in done.stdout and Path("out/report.html").exists()
    assert runs["error"].notna().tolist() == [False, False, True, True]
    (note,) = [line for line in done.stderr.splitlines() if "is earlier than" in line]
    assert note.startswith("agefl: note: ") and "a.log, line 3" in note and "1 more" in note


def test_time_and_energy_to_a_target_come_from_the_first_test_that_reaches_it():
    changes = SMALL | {"learning.evaluate_every": 1, "learning.learning_rate": 0.003}
    results = agefl.compare(overrides=changes, seeds=1, target_accuracy=0.6, **FAST)
    (run,) = results.results.itertuples()
    rounds = agefl.Results(results.folder / run.folder).rounds
    until = rounds[: (rounds["accuracy"] >= 0.6).argmax() + 1]
    assert 1 < len(until) == run.rounds_to_target
    assert run.time_to_target_s == pytest.approx(until.eval("open_s + latency_s").iloc[-1])
    assert run.energy_to_target_j == pytest.approx(until["energy_j"].sum())


@pytest.mark.slow
def test_an_iiot_variant_trains_its_own_policy_and_the_bound_is_shown():
    text = "kind = 'iiot'\nslots = 300\nagent.steps = 60\n"
    text += "cell = {devices = 4, channels = 2, max_age_slots = 3}\n"
    results = agefl.compare(
        scenario(text + "[variants.Own]\ntrain = true\n[variants.Shipped]"), seeds=2, **FAST
    )
    runs = results.results
    assert (
        set(results.training["label"]) == {"Own"} and (runs["utility"] < runs["bound"] + 0.3).all()
    )
    assert len(list(results.folder.glob("policies/*/*/policy.safetensors"))) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vary": {"seed": [1, 2]}}, "seed: is shared by all runs"),
        ({"vary": {"rounds": range(1, 200)}, "seeds": 100}, "19,900 runs; the limit is 10,000"),
        ({"vary": {"scheduler.name": ["fixed", "fixd"]}}, "'fixd' is unknown"),
        ({"seeds": 0}, "--seeds: must be"),
        ({"target_accuracy": 90}, "--target-accuracy: must be"),
    ],
)
def test_a_bad_comparison_is_refused_before_any_run(options, message):
    with pytest.raises(agefl.InputError, match=message):
        agefl.compare(**options, **TIMED)
    assert not Path("runs").exists()


def test_names_stay_text_in_every_output():
    names = ["<script>alert(1)</script>", "=1+1", "_a 5% $x^$ & b"]
    text = "".join(f"[variants.'{name}']\n" for name in names)
    results = agefl.compare(scenario(text), seeds=2, **TIMED)
    folder, html = results.folder, (results.folder / "report.html").read_text(encoding="utf-8")
    assert "<script>" not in html and "&lt;script&gt;" in html
    for table in ("results.csv", "tables/cost.csv"):
        assert "'=1+1" in [row[0] for row in csv.reader((folder / table).read_text().splitlines())]
    assert results.results["variant"].unique().tolist() == names
    assert r"\_a 5\% \$x\textasciicircum{}\$ \& b &" in (folder / "tables/cost.tex").read_text()
    image = base64.b64decode(re.search(r"base64,([^\"]+)", html)[1])
    assert set(names) <= set(ElementTree.fromstring(image).itertext())


def test_the_work_after_the_last_run_shows_progress_while_it_lasts(capsys, monkeypatch):
    def slow_bound(cell):
        """Lasts until a reminder has been shown."""
        for _ in range(1000):
            shown.append(capsys.readouterr().err)
            if "s so far" in "".join(shown):
                break
            time.sleep(0.01)
        return 20.0

    shown = []
    monkeypatch.setattr("agefl.comparison.plan.upper_bound", slow_bound)
    monkeypatch.setattr("agefl.progress.REMINDER_S", 0.01)
    agefl.compare("iiot", overrides={"slots": 5}, seeds=1, jobs=1)
    assert "Computing the upper bound: cell 1 of 1\n" in shown[0]
    assert re.search(r"upper bound: cell 1 of 1 \(\d+ s so far\)", "".join(shown))
    assert re.search(
        "Gathering the results.*Drawing the report", capsys.readouterr().err, re.DOTALL
    )
