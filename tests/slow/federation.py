"""Federations that tests start by hand, as users would."""

import socket
import time
from pathlib import Path

from agefl.engines.addresses import answers
from tests.support import AGEFL, LATE, SMALL

TINY = SMALL | LATE | {"network.devices": 3, "rounds": 3, "network.deadline_s": 1.1}
WITH_STATE = {"compression.name": "top-k", "compression.ratio": 0.8}
"""Its error feedback gives every device a state, and its uploads stay about as long."""


def until(condition, seconds=240):
    give_up_at = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < give_up_at, "waited in vain"
        time.sleep(0.1)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def name_connection(processes, name, port):
    home = Path(processes.environment["FLWR_HOME"])
    home.mkdir(exist_ok=True)
    with (home / "config.toml").open("a") as config:
        config.write(f"[superlink.{name}]\naddress = '127.0.0.1:{port}'\ninsecure = true\n")


def superlink(processes, *options):
    """Start a stock SuperLink, name it `lab`, and return its address."""
    name_connection(processes, "lab", port := free_port())
    processes.start("SuperLink", ["flower-superlink", "--insecure", "--port", port, *options])
    until(lambda: answers("127.0.0.1", port, 1))
    return f"127.0.0.1:{port}"


def supernode(processes, address, config, *options):
    """Start a stock SuperNode, without TLS unless `options` say otherwise."""
    port = free_port()
    command = ["flower-supernode", "--superlink", address, "--port", port, "--node-config", config]
    home = {"FLWR_HOME": str(processes.scratch / f"node-{port}")}
    return processes.start(f"stock {config}", [*command, *(options or ["--insecure"])], home)


def node(processes, name, address, *options, **variables):
    """Start an `agefl node`."""
    return processes.start(name, [*AGEFL, "node", "--superlink", address, *options], variables)
