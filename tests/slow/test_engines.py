import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from flwr.app import ConfigRecord

import agefl
from agefl.engines.options import EngineOptions
from agefl.engines.ray_cluster import ray_environment
from agefl.engines.ray_grid import ray_engine
from agefl.scenario.bundle import pack
from agefl.scenario.experiment import load
from agefl_scheduler.policy import SHIPPED
from agefl_server.backends.roster import Roster
from tests.slow.federation import TINY, WITH_STATE, free_port, superlink, supernode, until
from tests.support import AGEFL, SMALL, cli, need, played, same_results, sets

NOISY = ("FLWR_TELEMETRY_ENABLED", "FLWR_DISABLE_UPDATE_CHECK", "RAY_USAGE_STATS_ENABLED")


class StraceDiedError(Exception):
    """strace gives up if a stopped process is killed at a bad moment, as the keeper may do."""


@pytest.fixture
def short_temp():
    """A folder for TMPDIR whose path is short enough for agefl to use it."""
    with tempfile.TemporaryDirectory(prefix="t", dir="/tmp") as folder:
        yield folder


def watched(command, interrupt_at=None, **options):
    """Run a command, check that nothing outlives it, and return its status and output."""
    log, family = Path(f"log-{time.time_ns()}"), set()
    with (
        log.open("w") as file,
        subprocess.Popen(command, stdout=file, stderr=file, **options) as process,
    ):
        while process.poll() is None:
            with suppress(psutil.Error):
                family |= set(psutil.Process(process.pid).children(recursive=True))
            if interrupt_at and interrupt_at in log.read_text():
                process.send_signal(signal.SIGINT)
                interrupt_at = None
            time.sleep(0.3)
    if "strace: ptrace(PTRACE_LISTEN" in log.read_text():
        until(lambda: not any(map(is_alive, family)), 15)
        raise StraceDiedError
    assert len(family) > 2 and not list(filter(is_alive, family))
    return process.returncode, log.read_text()


@pytest.mark.parametrize("engine", ["ray", "superlink"])
def test_an_engine_gives_the_local_results_and_connects_to_nothing_outside(engine):
    need(shutil.which("strace"), "strace")
    Path("trace.csv").write_text("t,r\n0,20\n1,6\n3,30\n")
    Path("s.toml").write_text("traces = { files = ['trace.csv'], time_s = 't', rate_mbps = 'r' }")
    changes = TINY | {"scheduler.policy": shutil.copy(SHIPPED / "ppo.safetensors", "policy")}
    changes |= {"scheduler.name": "ppo", "network.deadline_s": 1.0, "strategy.name": "FedAdam"}
    changes |= WITH_STATE | {"learning.trainer": "tests.plugins:counting", "rounds": 5}
    trace = ["strace", "--seccomp-bpf", "-f", "-yy", "-e", "trace=connect,bind", "-o", "calls"]
    command = [*trace, *AGEFL, "run", "s.toml", "--engine", engine, "--out", "out", *sets(changes)]
    environment = {name: value for name, value in os.environ.items() if name not in NOISY}
    try:
        status, output = watched(command, env=environment)
    except StraceDiedError:
        shutil.rmtree("out")
        status, output = watched(command, env=environment)
    assert status == 0, output
    local = played(changes, "s.toml")
    assert same_results("out", local.folder) and local.summary["fates"]["cached"] > 0
    calls = [
        line
        for line in Path("calls").read_text().splitlines()
        if "connect(" in line and "AF_INET" in line
    ]
    assert calls and not [
        call for call in calls if not re.search(r'"(127\.|::1"|::ffff:127\.)', call)
    ]


@pytest.mark.parametrize("simulated", [True, False])
def test_a_new_project_gives_the_local_results_under_plain_flwr_run(simulated, processes):
    agefl.init("project")
    changes = {
        "rounds": 2,
        "network.devices": 2,
        "network.deadline_s": 0.9,
        "strategy.rebase": False,
        "compression.name": "quantize",
        "compression.error_feedback": True,
    }
    config = "rounds=2 network.devices=2 network.deadline_s=0.9 strategy.rebase=false"
    config += " compression.name='quantize' compression.error_feedback=true"
    config += f" out='{Path.cwd()}/out'"
    command = ["flwr", "run", "project", "lab", "--stream", "--run-config", config]
    if simulated:
        processes.environment |= ray_environment(processes.scratch)
        superlink(processes, "--simulation")
        command += ["--federation-config", "num-supernodes=2 client-resources-num-cpus=1"]
    else:
        address = superlink(processes)
        for device in range(2):
            supernode(processes, address, f"partition-id={device}")
    processes.start("flwr", command).wait(400)
    assert Path("out/report.html").exists(), processes.log_of("flwr")
    assert same_results("out", played(changes, "project/scenario.toml").folder)


NOTING_ITS_GPU = """
import os, pathlib, ray, torch
from agefl_client.models.cnn import CNN as model

if ray.is_initialized() and (gpu := os.environ.get("CUDA_VISIBLE_DEVICES")) and "," not in gpu:
    share = ray.get_runtime_context().get_assigned_resources()["GPU"]
    pathlib.Path({notes!r}, "gpu").write_text(f"{{gpu}} {{share}}")
    torch.cuda.device_count = lambda: 1  # as if the declared GPU were there
"""


@pytest.mark.long
def test_a_ray_cluster_of_two_nodes_serves_a_run_and_a_comparison(processes, short_temp):
    port, notes = free_port(), Path("notes").resolve()
    notes.mkdir()
    start = [
        "ray",
        "start",
        "--num-cpus=1",
        "--num-gpus=1",
        "--block",
        "--node-ip-address=127.0.0.1",
        "--min-worker-port=0",
        "--max-worker-port=0",
    ]
    processes.environment |= ray_environment(processes.scratch)
    processes.environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"
    processes.environment |= {"TMPDIR": short_temp, "AGEFL_SCRATCH": ""}  # as on the user's cluster
    for name, role in (
        ("head", ["--head", f"--port={port}", "--include-dashboard=false"]),
        ("second", [f"--address=127.0.0.1:{port}"]),
    ):
        processes.start(name, [*start, *role])
        until(lambda name=name: "Ray runtime started" in processes.log_of(name), 60)
    cluster = processes.environment | {"RAY_ADDRESS": f"127.0.0.1:{port}"}

    changes = SMALL | {"network.devices": 100, "network.bandwidth_hz": 1e8, "rounds": 2}
    noting = {
        "learning.trainer": "tests.plugins:noting_its_ray_node",
        "strategy.name": "tests.plugins:Noting",
    }
    done = cli(
        "run",
        "--engine",
        "ray",
        "--out",
        "out",
        *sets(changes | noting | {"strategy.options.notes": notes}),
        env=cluster,
    )
    assert done.returncode == 0, done.stderr
    assert len(list(notes.iterdir())) == 2 and same_results("out", played(changes).folder)

    for note in notes.iterdir():
        note.unlink()
    one = sets(changes | noting | {"strategy.options.notes": notes})
    done = cli("run", "--engine", "ray", "--workers", 1, *one, env=cluster)
    assert done.returncode == 0 and len(list(notes.iterdir())) == 1, done.stderr

    done = cli(
        "compare",
        "--ray-address",
        cluster["RAY_ADDRESS"],
        "--seeds",
        2,
        "--out",
        "there",
        *sets(SMALL),
        env=cluster,
    )
    assert done.returncode == 0, done.stderr
    assert agefl.Results(Path("there")).results.equals(
        agefl.compare(overrides=SMALL, seeds=2, jobs=1).results
    )

    Path("on_a_gpu.py").write_text(NOTING_ITS_GPU.format(notes=str(notes)))
    compare = ["compare", "--ray-address", cluster["RAY_ADDRESS"], "--seeds", 1]
    compare += sets({"learning.model": "on_a_gpu:model"})
    cli(*compare, "--set", "learning.device=cuda", env=cluster)
    assert (notes / "gpu").read_text() == "0 0.25"
    done = cli(*compare, "--set", "learning.device=cuda:1", env=cluster)
    assert done.returncode == 2 and "a Ray cluster chooses the GPU" in done.stderr
    until(lambda: not list(Path(short_temp).glob("agefl-*")), 20)  # the actors' own folders


def test_rays_actors_share_the_one_gpu_that_the_scenario_names(processes, monkeypatch):
    Path("on_a_gpu.py").write_text(NOTING_ITS_GPU.format(notes=str(Path.cwd())))
    experiment = load("demo", {"learning.device": "cuda:1", "learning.model": "on_a_gpu:model"})
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    processes.environment["RAY_OVERRIDE_RESOURCES"] = '{"GPU": 1}'
    options = EngineOptions("ray", workers=3)
    with ray_engine(processes, experiment.scenario, pack(experiment), options) as connect:
        task = ConfigRecord({"classes": 10, "frozen": 0})
        Roster(connect(), 6, task, experiment.scenario.nodes).wait_for_all()
    assert Path("gpu").read_text() == "7 0.3333"


def test_two_runs_at_once_do_not_collide_and_ctrl_c_leaves_nothing():
    def command(out, rounds):
        return [*AGEFL, "run", "--engine", "ray", "--out", out, *sets(TINY | {"rounds": rounds})]

    with subprocess.Popen(command("other", 3)) as other:
        status, output = watched(command("stopped", 400), interrupt_at="Running: round")
    assert status == 130 and "Traceback" not in output
    assert "to carry on, run agefl run --resume --out stopped --engine ray" in output
    assert other.returncode == 0 and same_results("other", played(TINY).folder)


@pytest.mark.parametrize("engine", [pytest.param("ray", marks=pytest.mark.long), "superlink"])
def test_a_job_that_crashes_or_hangs_costs_only_itself_and_no_job_is_timed_while_it_queues(engine):
    changes = TINY | {"learning.trainer": "tests.plugins:unreliable", "network.deadline_s": 100}
    changes |= {"rounds": 10, "nodes.reply_timeout_s": 5}
    changes["learning.dataset"] = "tests.plugins:slow_blobs"
    done = cli("run", "--engine", engine, "--workers", 1, "--out", "out", *sets(changes))
    assert done.returncode == 0, done.stderr
    failed = agefl.Results(Path("out")).updates.query("fate == 'failed'")
    first, later = (failed[["round", "device"]].to_numpy().tolist()[at] for at in np.s_[:2, 2:])
    assert first == [[2, 1], [3, 0]]
    # A SuperLink cannot see a node's new worker load its data, so the next jobs may be late too.
    assert (
        not later if engine == "ray" else all(round < 10 and device < 2 for round, device in later)
    )
    assert "no reply within 5 s" in failed["reason"].iloc[1]


LONG = TINY | WITH_STATE | {"rounds": 60, "learning.trainer": "tests.plugins:unhurried"}


@pytest.mark.parametrize(
    ("arguments", "how"),
    [
        (["run", "--engine", "ray"], signal.SIGKILL),
        (["run", "--engine", "superlink"], signal.SIGHUP),
        (["compare", "--seeds", "2"], signal.SIGKILL),
    ],
)
def test_nothing_is_left_after_a_kill_and_the_run_resumes(arguments, how, short_temp):
    command, name = [*AGEFL, *arguments, "--out", "out", *sets(LONG)], arguments[0]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": short_temp}) as run:
        until(lambda: any(Path("out").rglob("checkpoint.safetensors")))
        family = psutil.Process(run.pid).children(recursive=True)
        run.send_signal(how)
        assert run.wait() == -how and len(family) > 2
        until(lambda: not any(map(is_alive, family)), 15)
        assert not list(Path(short_temp).iterdir()) and not any(Path("out").rglob("summary.json"))
    if name == "run":
        done = cli(*arguments, "--resume", "--out", "out")
        assert done.returncode == 0 and same_results("out", played(LONG).folder), done.stderr


def is_alive(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def test_a_ray_that_agefl_starts_takes_no_other_driver(processes):
    command = [*AGEFL, "run", "--engine", "ray", *sets(LONG | {"rounds": 3000}), "--out", "out"]
    run = processes.start("run", command)
    until(Path("out/checkpoint.safetensors").exists)
    (gcs,) = (p for p in psutil.Process(run.pid).children(True) if p.name() == "gcs_server")
    port = next(each.laddr.port for each in gcs.net_connections() if each.status == "LISTEN")
    code = f"from ray._raylet import GcsClient; GcsClient('127.0.0.1:{port}').get_all_node_info(20)"

    def reaches_it(variables):
        return processes.start("other", [sys.executable, "-c", code], variables).wait(120) == 0

    token = {name: value for name, value in gcs.environ().items() if name.startswith("RAY_AUTH")}
    assert reaches_it(token) and not reaches_it({})
