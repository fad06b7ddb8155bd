"""A run on the user's own SuperLink, followed over a link that breaks."""

import json
import socket
import threading
from contextlib import suppress
from pathlib import Path

import pytest

import agefl
from tests.slow.federation import TINY, WITH_STATE, name_connection, node, superlink, until
from tests.support import AGEFL, cli, played, same_results, sets

RUN = TINY | {"network.devices": 2, "rounds": 60, "learning.trainer": "tests.plugins:unhurried"}


class Link:
    """Forwards a port to a server. It breaks every connection after each `break_every` bytes."""

    def __init__(self, address, break_every):
        self.server = ("127.0.0.1", int(address.rpartition(":")[2]))
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port, self.sockets = self.listener.getsockname()[1], []
        self.break_every, self.bytes, self.breaks = break_every, 0, 0
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                pair = self.listener.accept()[0], socket.create_connection(self.server)
                self.sockets += pair
                for ends in (pair, pair[::-1]):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink):
        with suppress(OSError):
            while data := source.recv(2**16):
                self.bytes += len(data)
                if self.bytes > self.break_every:
                    self.bytes, self.breaks = 0, self.breaks + 1
                    self._break(*self.sockets)
                sink.sendall(data)
        self._break(sink)

    def _break(self, *sockets):
        for each in sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._break(self.listener)
        for each in (self.listener, *self.sockets):
            each.close()


@pytest.fixture
def lab(processes):
    address = superlink(processes)
    for device in range(2):
        node(processes, f"node {device}", address, "--node-config", f"partition-id={device}")
    return address


def statuses(processes):
    listing = processes.start("ls", ["flwr", "ls", "lab", "--format", "json"])
    assert listing.wait(60) == 0
    return sorted(run["status"] for run in json.loads(processes.log_of("ls"))["runs"])


def test_rows_arrive_early_and_a_killed_caller_resumes_over_a_breaking_link(lab, processes):
    link = Link(lab, break_every=60_000)
    name_connection(processes, "flaky", link.port)
    where = ["--engine", "superlink", "--connection", "flaky", "--out", "out"]
    run = processes.start("run", [*AGEFL, "run", *where, *sets(RUN | WITH_STATE)])
    rounds = Path("out/rounds.csv")
    until(
        lambda: (rounds.exists() and rounds.read_text().count("\n") > 3) or run.poll() is not None
    )
    run.kill()
    assert Path("out/checkpoint.safetensors").exists(), processes.log_of("run")
    assert not Path("out/summary.json").exists()
    until(lambda: statuses(processes)[0].startswith("finished"), 60)

    done = cli("run", "--resume", *where, env=processes.environment)
    link.close()
    assert done.returncode == 0 and "Running: round 1\n" not in done.stderr, done.stderr
    assert same_results("out", played(RUN | WITH_STATE).folder) and link.breaks > 1
    assert statuses(processes)[0] == "finished:completed"


@pytest.mark.long
def test_a_killed_node_costs_only_its_own_updates_and_is_used_again(lab, processes):
    changes = RUN | {"network.deadline_s": 100, "rounds": 25}
    where = ["--engine", "superlink", "--connection", "lab", "--out", "out"]
    run = processes.start("run", [*AGEFL, "run", *where, *sets(changes)])
    until(Path("out/rounds.csv").exists)
    processes.children["node 1"].kill()
    node(processes, "again", lab, "--node-config", "partition-id=1")
    assert run.wait(400) == 0, processes.log_of("run")
    updates = agefl.Results(Path("out")).updates
    failed = updates.query("fate == 'failed'")
    assert set(failed["device"]) == {1} and failed["reason"].notna().all()
    assert updates["fate"].iloc[-1] == "on_time"


@pytest.mark.long
def test_a_server_that_refuses_or_crashes_is_reported(lab, processes):
    def run(strategy):
        changes = sets(RUN | {"strategy.name": strategy})
        where = ["--engine", "superlink", "--connection", "lab"]
        return cli("run", *where, *changes, env=processes.environment)

    done = run("FedAwg")
    assert done.returncode == 2 and "FedAvg" in done.stderr
    done = run("tests.plugins:Crashing")
    assert done.returncode == 1 and "failed inside Flower" in done.stderr
