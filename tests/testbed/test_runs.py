import errno
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

import agefl
from tests.support import CASES, LATE, SMALL, cli, played, same_results, without_job_metrics

QUICK = {"timing_only": True, "progress": False}


@pytest.mark.slow
def test_a_bare_run_learns_digits_and_its_scenario_repeats_it():
    done = cli("run")
    (folder,) = Path("runs").iterdir()
    assert done.returncode == 0 and "accuracy on mnist-sample" in done.stdout
    assert agefl.Results(folder).summary["accuracy"] >= 0.95
    assert {"model.safetensors", "best.safetensors", "report.html"} <= {
        path.name for path in folder.iterdir()
    }
    assert same_results(folder, played({}, folder / "scenario.toml", workers=2).folder)


def test_bad_input_exits_with_2_and_one_line():
    done = cli("run", "--set", "network.bandwidth_hz=-5")
    assert (done.returncode, done.stdout) == (2, "") and not Path("runs").exists()
    assert done.stderr.startswith("agefl: network.bandwidth_hz: ") and done.stderr.count("\n") == 1


def test_a_run_that_uses_nothing_exits_with_1_and_says_what_to_change():
    done = cli(
        "run", "--timing-only", "--set", "network.train_cycles=3e8", "--set", "scheduler.name=fixed"
    )
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert (
        "the fastest device needs 39 s" in done.stderr
        and "the age threshold is 20 s" in done.stderr
    )


def test_a_timing_only_run_loads_neither_torch_nor_flower():
    code = "import agefl, sys; agefl.run(timing_only=True)\n"
    code += "assert not {'torch', 'flwr'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_timing_only_has_the_timeline_of_a_real_run():
    real, timed = played(SMALL | LATE), played(SMALL | LATE | {"timing_only": True})
    assert without_job_metrics(real).equals(timed.updates) and real.decisions.equals(
        timed.decisions
    )


def test_a_run_stops_at_its_virtual_time_with_no_limit_on_rounds_unless_one_is_set():
    timed = {"timing_only": True, "stop_at_s": 500, "scheduler.name": "fixed"}
    results = played(timed)
    rounds = results.rounds
    assert rounds["open_s"].max() < 500 <= rounds.eval("open_s + latency_s + gap_s").max()
    assert len(rounds) > 40 and results.summary["ended_by"] == "stop_at_s"
    cut_short = played(timed | {"rounds": 7}).summary
    assert (cut_short["rounds"], cut_short["ended_by"]) == (7, "rounds")


def test_rounds_inside_a_request_have_no_gap():
    rounds = played({"timing_only": True, "rounds": 7, "network.rounds_per_request": 3}).rounds
    assert rounds.query("gap_s > 0")["round"].tolist() == [3, 6]


def test_fairness_and_peak_age_match_a_hand_calculation():
    # docs/model.md works this case through. Device 1 is first used at round 2's close, 4.05 s.
    summary = played({"timing_only": True}, CASES / "by-hand" / "scenario.toml").summary
    assert summary["peak_age_s"] == pytest.approx(4.05)
    assert summary["fairness"] == pytest.approx((2 + 1) ** 2 / (2 * (2**2 + 1**2)))


@pytest.mark.parametrize("rate", [3.0, 1e6])
def test_training_that_diverges_is_not_a_success(rate):
    with pytest.raises(agefl.RunError, match="diverged"):
        agefl.run(overrides={"rounds": 5, "learning.learning_rate": rate}, progress=False)


def test_a_folder_in_use_is_never_written_into():
    agefl.run(out="done", **QUICK)
    shutil.copytree("done", "before")
    with pytest.raises(agefl.InputError, match="already holds a run"):
        agefl.run(out="done", overrides={"seed": 1}, **QUICK)
    with pytest.raises(agefl.InputError, match="holds the results of another command"):
        agefl.compare(out="done", **QUICK)
    assert same_results("done", "before")
    with pytest.raises(agefl.InputError, match="is not empty"):
        agefl.run(out=".", **QUICK)
    with FileLock("busy/.lock"), pytest.raises(agefl.InputError, match="another run is writing"):
        agefl.run(out="busy", **QUICK)
    with pytest.raises(agefl.InputError, match="cannot write there"):
        agefl.run(out="done/summary.json/inside", **QUICK)


def test_a_full_disk_gives_a_clear_error_and_the_run_can_be_resumed(monkeypatch):
    write_bytes = Path.write_bytes

    def until_full(path, content):
        if "summary" in path.name:
            write_bytes(path, content[:10])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(path, content)

    with monkeypatch.context() as patched:
        patched.setattr(Path, "write_bytes", until_full)
        with pytest.raises(agefl.RunError, match=r"cannot write out.summary\.json: No space left"):
            agefl.run(out="out", **QUICK)
    assert not list(Path("out").glob("*summary*"))
    agefl.run(out="out", resume=True, progress=False)
    assert same_results("out", played({"timing_only": True}).folder)
