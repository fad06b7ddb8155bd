import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

import agefl
from agefl.comparison.batch import PlannedRun, fill_folders
from agefl.execution.dispatch import execute
from agefl.progress import silent
from agefl.runfolder import checkpoint
from agefl.scenario.bundle import pack, unpack
from agefl.scenario.experiment import load
from agefl_client.settings import Learning
from agefl_scheduler.policy import load_policy
from tests.support import AGEFL, LATE, SMALL, cli, played, same_results, sets, with_test_plugins

STATEFUL = SMALL | LATE | {"strategy.name": "FedAdam", "learning.model": "tests.plugins:normalised"}
UNRELIABLE = {"devices": 9, "speed_m_s": 5, "fading": "rician", "fading_correlation": 0.8}
UNRELIABLE |= {
    "online_s": 9,
    "offline_s": 3,
    "loss_rate": 0.2,
    "battery_j": 0.05,
    "deadline_s": 0.4,
}
ARRIVING_IN_THE_GAP = LATE | {"network.deadline_s": 0.3, "network.request_gap_s": 100}
ARRIVING_IN_THE_GAP |= {"network.max_age_s": 1e6}
SMALL_BUFFER = {"strategy": {"name": "FedBuff", "options": {"buffer": 4}}}
ABORTING = {"network.model_cache": False}
PRIVATE = {"name": "DifferentialPrivacyClientSideAdaptiveClipping"}
PRIVATE["options"] = {"noise_multiplier": 0.1, "strategy": "FedAvgM"}


@pytest.mark.parametrize(
    ("scenario", "changes"),
    [
        ("demo", STATEFUL),
        ("demo", STATEFUL | {"strategy.name": "FedAvgM"}),
        ("demo", STATEFUL | {"learning.backend": "batched"}),
        ("demo", SMALL | LATE | {"strategy": PRIVATE}),
        ("demo", SMALL | LATE | {"strategy.name": "FedVARP"}),
        ("demo", SMALL | ARRIVING_IN_THE_GAP | SMALL_BUFFER),
        ("demo", STATEFUL | {"strategy.name": "SCAFFOLD", "compression.name": "sign"}),
        ("demo", SMALL | LATE | {"learning.trainer": "tests.plugins:counting", **ABORTING}),
        (
            "demo",
            SMALL | {"strategy.name": "QFedAvg", "selection": {"name": "highest-loss", "count": 2}},
        ),
        ("demo", SMALL | {"selection.name": "strategy", "strategy.options.fraction_train": 0.5}),
        ("demo", {"timing_only": True, "selection.name": "tests.plugins:Wandering"}),
        ("cell", SMALL | {"network": UNRELIABLE, "selection": {"name": "oort", "count": 3}}),
        ("demo", {"timing_only": True, "selection": {"name": "round-robin", "count": 4}}),
        ("demo", {"timing_only": True, "selection": {"name": "proportional-fair", "count": 4}}),
        ("iiot", {"slots": 20, "cell.fading_correlation": 0.5}),
    ],
)
@pytest.mark.filterwarnings("ignore:FedBuff's devices wait")
def test_a_moved_and_resumed_run_equals_an_unbroken_one(scenario, changes, interrupted):
    experiment = load(scenario, changes)
    interrupted(experiment, after=4)
    interrupted(experiment, after=2)
    notes, moved = [], Path("out").rename("moved")
    execute(experiment, moved, lambda done, note: notes.append(note), 1)
    assert len(notes) < experiment.scenario.length - 2
    assert same_results(moved, played(changes, scenario).folder)


def test_resuming_without_the_devices_states_is_refused(interrupted):
    experiment = load("demo", SMALL | {"compression.name": "sign"})
    interrupted(experiment, after=4)
    shutil.rmtree("out/state/2")
    with pytest.raises(agefl.InputError, match="lacks some devices' states"):
        execute(experiment, Path("out"), silent, 1)


def test_a_plug_in_whose_state_cannot_be_saved_is_named(interrupted):
    experiment = load("demo", SMALL | {"strategy.name": "tests.plugins:Locked"})
    interrupted(experiment, after=2)
    with pytest.raises(agefl.InputError, match=r"cannot be resumed: cache\.inner\.lock is a lock"):
        execute(experiment, Path("out"), silent, 1)


def test_a_comparison_starts_a_run_again_if_it_cannot_be_resumed(interrupted):
    experiment = load("demo", SMALL | {"strategy.name": "tests.plugins:Locked"})
    unpack(pack(experiment), Path("out"))
    interrupted(experiment, after=2)
    assert list(fill_folders([PlannedRun(experiment, Path("out"))], 1, None, "")) == [
        (Path("out"), None, [])
    ]
    assert same_results("out", played(SMALL).folder)


@pytest.mark.parametrize(
    ("reader", "cause"), [("d.npz", r".*d\.npz has changed"), ("mine:load", "the data")]
)
def test_resuming_after_the_data_was_replaced_is_refused(reader, cause, interrupted):
    def save(seed):
        inputs, labels = np.random.default_rng(seed).normal(size=(60, 8)), np.arange(60) % 3
        np.savez("d.npz", x_train=inputs, y_train=labels, x_test=inputs, y_test=labels)

    # This plug-in's data comes from no file that agefl can see it open.
    Path("mine.py").write_text(
        "import os, torch\n"
        "def load(): return [[(torch.ones(8) * os.stat('d.' + 'npz').st_mtime_ns % 97, 2)] * 9] * 2"
    )
    save(0)
    os.utime("d.npz", ns=(1, 1))
    experiment = load("demo", SMALL | {"learning.dataset": reader})
    interrupted(experiment, after=2)
    save(1)
    os.utime("d.npz", ns=(2, 2))
    with pytest.raises(agefl.InputError, match=f"--resume: {cause}"):
        execute(experiment, Path("out"), silent, 1)


WITH_VARIABLES = """
import os, random, threading
DRAWS, HISTORY, LOCK, STOPS = random.Random(0), [], threading.Lock(), os.environ.get("STOPS")
class S:
    calls = 0
    def select(self, seen):
        S.calls += 1
        HISTORY.append(DRAWS.randrange(6))
        assert not STOPS or seen.round < 6
        return {S.calls % 6, *HISTORY[-2:]}
"""


def test_the_variables_that_a_plug_in_changes_are_restored(interrupted, monkeypatch):
    Path("mine.py").write_text(WITH_VARIABLES)
    monkeypatch.setenv("STOPS", "yes")
    changes = {"timing_only": True, "selection.name": "mine:S"}
    interrupted(load("demo", changes), after=4)
    monkeypatch.delenv("STOPS")
    execute(load("demo", changes), Path("out"), silent, 1)
    assert same_results("out", played(changes).folder)


def test_resuming_needs_a_runs_folder():
    with pytest.raises(agefl.InputError, match="--resume: otu holds no run"):
        agefl.run(out="otu", resume=True)
    unpack(pack(load("demo")) | {"training.csv": b""}, Path("training"))
    with pytest.raises(agefl.InputError, match="another command, `agefl train`"):
        agefl.run(out="training", resume=True)
    assert not Path("otu").exists() and not Path("training/rounds.csv").exists()


def test_resuming_with_other_settings_is_refused():
    agefl.run(out="out", timing_only=True, progress=False)
    with pytest.raises(agefl.InputError, match="seed was 0 and is now 1"):
        agefl.run(out="out", resume=True, overrides={"seed": 1})


def stopped(arguments, once, stop):
    with subprocess.Popen([*AGEFL, *arguments], stderr=subprocess.PIPE, text=True) as process:
        while not Path(once).exists():
            assert process.poll() is None
            time.sleep(0.02)
        process.send_signal(stop)
        assert "Traceback" not in process.stderr.read()
    return process.returncode


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_a_process_that_is_stopped_resumes_from_the_command_line(stop):
    with_test_plugins()
    changes = STATEFUL | {"rounds": 80}
    assert stopped(["run", "--out", "out", *sets(changes)], "out/checkpoint.safetensors", stop) != 0
    assert not Path("out/summary.json").exists()
    assert cli("run", "--resume", "--out", "out").returncode == 0
    assert same_results("out", played(changes).folder)


@pytest.mark.parametrize(
    ("command", "options", "advice"),
    [
        (agefl.run, {"timing_only": True}, "to carry on, run agefl run --resume --out out"),
        (agefl.compare, {"timing_only": True, "jobs": 1}, "repeat the command with --out out"),
        (agefl.train, {}, "cannot be resumed, but out holds its best policy"),
    ],
)
def test_the_advice_after_an_interruption_suits_the_command(command, options, advice, capsys):
    Path("mine.py").write_text("class Stop:\n def select(self, seen): raise KeyboardInterrupt")
    with pytest.raises(KeyboardInterrupt):
        command(overrides={"selection.name": "mine:Stop"}, out="out", **options)
    assert advice in capsys.readouterr().err


@pytest.mark.slow
def test_an_interrupted_training_leaves_its_best_policy():
    assert (
        stopped(["train", "iiot", "--out", "out"], "out/policy.safetensors", signal.SIGINT) == 130
    )
    assert load_policy("out", "sddqn").agent == "sddqn"


def test_no_checkpoint_replaces_one_that_has_yet_to_reach_the_caller(monkeypatch):
    monkeypatch.setattr(checkpoint, "MIN_INTERVAL_S", 0)
    monkeypatch.setattr(checkpoint, "MAX_SHARE_OF_TIME", 1e9)
    (folder := Path("out")).mkdir()
    stored = []

    def note(*progress):
        stored.append((folder / checkpoint.CHECKPOINT_FILE).read_bytes())

    experiment = load("demo", {"timing_only": True, "rounds": 5})
    execute(experiment, folder, note, 1, is_delivered=lambda: len(stored) in (0, 3))
    assert [stored.index(each) for each in stored] == [0, 0, 0, 3, 3]


@pytest.mark.parametrize("starts_batched", [True, False])
def test_a_run_does_not_resume_with_its_jobs_trained_another_way(
    starts_batched, interrupted, monkeypatch
):
    monkeypatch.setattr(Learning, "is_batched_locally", starts_batched)
    interrupted(load("demo", SMALL), after=2)
    monkeypatch.setattr(Learning, "is_batched_locally", not starts_batched)
    with pytest.raises(agefl.InputError, match="only with the --engine that it started with"):
        execute(load("demo", SMALL), Path("out"), silent, 1)
