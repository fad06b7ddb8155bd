"""Federations that tests start by hand, as users would."""

import time
from pathlib import Path

from agefl.engines.node import start_supernode
from agefl.engines.processes import answers, free_ports
from tests.support import LATE, SMALL

TINY = SMALL | LATE | {"network.devices": 3, "rounds": 3, "network.deadline_s": 1.1}


def until(condition, seconds=240):
    give_up_at = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < give_up_at, "waited in vain"
        time.sleep(0.2)


def log_of(processes, name):
    return (processes.scratch / f"{name}.log").read_text()


def superlink(processes, *options):
    """Start a SuperLink, name it `lab`, and return its address."""
    (port,) = free_ports(1)
    home = Path(processes.environment["FLWR_HOME"])
    home.mkdir(exist_ok=True)
    (home / "config.toml").write_text(
        f"[superlink.lab]\naddress = '127.0.0.1:{port}'\ninsecure = true\n"
    )
    processes.start("SuperLink", ["flower-superlink", "--insecure", "--port", port, *options])
    until(lambda: answers("127.0.0.1", port, 1))
    return f"127.0.0.1:{port}"


def supernode(processes, address, config):
    return processes.children[start_supernode(processes, address, *free_ports(1), config)]
