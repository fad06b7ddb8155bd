"""Submitting an experiment to a SuperLink, and following it to its end."""

import os
import re
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from queue import Empty, Queue
from typing import NamedTuple

import tomli_w

from agefl.engines.node import start_supernode
from agefl.engines.packaging import app_files
from agefl.engines.processes import Processes, answers, free_ports, log_tail, parse_address
from agefl.engines.ray_cluster import ray_environment, require_ray
from agefl.engines.relay import Receiver
from agefl.execution.dispatch import check
from agefl.progress import OnProgress
from agefl.runfolder.folder import write
from agefl.scenario.bundle import pack, unpack
from agefl.scenario.experiment import Experiment
from agefl.scenario.schema import FederatedScenario
from agefl_client.protocol import PARTITION_ID
from agefl_sim.errors import InputError, RunError

MAX_OWN_NODES = 64
_LOOPBACK = "127.0.0.1"
_OWN_CONNECTION = "agefl"
_START_S = 120
"""The longest that a SuperLink may take to listen, and then to start the ServerApp."""
_TICK_S = 0.5
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


class EngineOptions(NamedTuple):
    """The arguments of `agefl run` that say where its clients run."""

    engine: str
    connection: str | None
    listen: str | None
    workers: int


def launch(experiment: Experiment, folder: Path, report: OnProgress, where: EngineOptions) -> None:
    """Fill a run folder on this machine from a run elsewhere."""
    scenario = experiment.scenario
    assert isinstance(scenario, FederatedScenario)
    _check(experiment, scenario, where)
    app = app_files(pack(experiment))
    with (
        tempfile.TemporaryDirectory(dir=_short_temp(), ignore_cleanup_errors=True) as name,
        Processes(Path(name)) as processes,
    ):
        unpack(app, Path(name, "app"))
        if where.connection is None:
            start_federation(processes, scenario.network.devices, where)
        command = [
            "flwr",
            "run",
            Path(name, "app"),
            where.connection or _OWN_CONNECTION,
            "--stream",
        ]
        if where.engine == "ray":
            command += ["--federation-config", _ray_resources(scenario, where, processes)]
        _follow(
            processes, processes.start("flwr", command, piped=True), Receiver(folder, report), where
        )


def _check(experiment: Experiment, scenario: FederatedScenario, where: EngineOptions) -> None:
    if where.engine == "ray":
        require_ray("--engine ray", os.environ.get("RAY_ADDRESS") or None)
    elif not (where.connection or where.listen) and scenario.network.devices > MAX_OWN_NODES:
        raise InputError(
            f"network.devices: --engine superlink starts at most {MAX_OWN_NODES} nodes on one "
            "machine, since each needs about 600 MB; use --engine ray, or --connection"
        )
    if where.connection is None:  # Another's server may have packages that this machine lacks.
        check(experiment)
        return
    from agefl_server.flower_internals import connection_problem

    if problem := connection_problem(where.connection):
        raise InputError(f"--connection {where.connection}: {problem}")


def _short_temp() -> str | None:
    """Ray puts sockets in the scratch folder, and a socket's path has room for 103 bytes."""
    return "/tmp" if len(tempfile.gettempdir()) > 20 and os.access("/tmp", os.W_OK) else None


def start_federation(processes: Processes, devices: int, where: EngineOptions) -> None:
    """Start a SuperLink and, unless they are simulated or the user's own, its SuperNodes."""
    scratch, own_nodes = processes.scratch, where.engine == "superlink" and not where.listen
    port, *node_ports = free_ports(1 + devices * own_nodes)
    host, port = parse_address("--listen", where.listen) if where.listen else (_LOOPBACK, port)
    reached_at = _LOOPBACK if host == "0.0.0.0" else host
    if answers(reached_at, port, _TICK_S):
        raise RunError(f"--listen {host}:{port}: another program already listens there")

    address = f"{reached_at}:{port}"
    connection = {"address": address, "insecure": True}
    config = tomli_w.dumps({"superlink": {"default": _OWN_CONNECTION, _OWN_CONNECTION: connection}})
    unpack({"config.toml": config.encode()}, scratch / "flwr")
    processes.environment |= {"FLWR_HOME": str(scratch / "flwr"), "TMPDIR": str(scratch)}
    direct = ",".join(
        filter(None, [reached_at, os.environ.get("no_proxy", os.environ.get("NO_PROXY"))])
    )
    processes.environment |= {"no_proxy": direct, "NO_PROXY": direct}
    link = ["flower-superlink", "--insecure", "--host", host, "--port", port]
    link.append("--disable-runtime-dependency-installation")
    if where.engine == "ray":
        link.append("--simulation")
        processes.environment |= ray_environment(scratch)
    processes.start("SuperLink", link)

    give_up_at = time.monotonic() + _START_S
    while not answers(reached_at, port, _TICK_S):
        processes.require_running("SuperLink")
        if time.monotonic() > give_up_at:
            raise RunError(f"the SuperLink did not start within {_START_S} s")
        time.sleep(0.05)
    for device, node_port in enumerate(node_ports):
        start_supernode(processes, address, node_port, f"{PARTITION_ID}={device}")


def _ray_resources(scenario: FederatedScenario, where: EngineOptions, processes: Processes) -> str:
    devices = scenario.network.devices
    config = f"num-supernodes={devices} client-resources-num-cpus=1"
    if scenario.learning.device != "cpu":
        config += f" client-resources-num-gpus={1 / where.workers:.4f}"
    if processes.environment["RAY_ADDRESS"] == "local":
        config += f" init-args-num-cpus={min(where.workers, devices)}"
    return config


def _follow(
    processes: Processes, stream: subprocess.Popen[str], receiver: Receiver, where: EngineOptions
) -> None:
    """Read the run's log until its results are in. `flwr run` exits with 0 whatever happens."""
    log, started_at = list[str](), time.monotonic()
    try:
        for line in _lines(processes, stream):
            if line and not receiver.take(line):
                log.append(_COLOUR.sub("", line))
            if receiver.has_ended:
                return
            if not receiver.has_started and time.monotonic() - started_at > _START_S:
                raise RunError(f"the run did not start within {_START_S} s:\n{log_tail(log)}")
        raise RunError(f"the run failed inside Flower:\n{log_tail(log)}")
    finally:
        run = re.search(r"started run (\d+)", "".join(log))
        if where.connection and run and not receiver.has_ended:
            with suppress(subprocess.TimeoutExpired):
                processes.start("stop", ["flwr", "stop", run[1], where.connection]).wait(30)
        write(receiver.folder / "flower.log", "".join(log).encode())


def _lines(processes: Processes, stream: subprocess.Popen[str]) -> Iterator[str]:
    """A program's lines, and an empty one for each tick of silence."""
    lines: Queue[str | None] = Queue()

    def read() -> None:
        assert stream.stdout is not None
        with stream.stdout:
            for line in stream.stdout:
                lines.put(line)
        lines.put(None)

    threading.Thread(target=read, daemon=True).start()
    tracked_at = 0.0
    while True:
        if time.monotonic() - tracked_at > _TICK_S:
            processes.track()
            processes.require_running("SuperLink")
            tracked_at = time.monotonic()
        try:
            line = lines.get(timeout=_TICK_S)
        except Empty:
            line = ""
        if line is None:
            return
        yield line
