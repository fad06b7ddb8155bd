"""A SuperNode that ends with its SuperLink, so that a container does.

Flower 1.42's own gives up after `--max-wait-time`, but its process never exits.
"""

import tempfile
import time
from pathlib import Path

from agefl.engines.processes import Processes, answers, free_ports, parse_address
from agefl_sim.errors import RunError

_WAIT_S = 120
_MISSES = 3


def start_supernode(processes: Processes, superlink: str, port: int, config: str) -> str:
    """Start a SuperNode without TLS, and return its name among the processes."""
    name, home = f"SuperNode on port {port}", processes.scratch / f"node-{port}"
    command = ["flower-supernode", "--insecure", "--superlink", superlink, "--port", port]
    processes.start(name, [*command, "--node-config", config], {"FLWR_HOME": str(home)})
    return name


def serve_as_node(superlink: str, config: str) -> None:
    """Wait for a SuperLink, and serve it until it has gone."""
    address, give_up_at = parse_address("--superlink", superlink), time.monotonic() + _WAIT_S
    while not answers(*address, timeout_s=5):
        if time.monotonic() > give_up_at:
            raise RunError(f"no SuperLink answered at {superlink} within {_WAIT_S} s")
        time.sleep(0.5)
    with tempfile.TemporaryDirectory() as scratch, Processes(Path(scratch)) as processes:
        name, misses = start_supernode(processes, superlink, free_ports(1)[0], config), 0
        while misses < _MISSES:
            processes.track()
            processes.require_running(name)
            misses = 0 if answers(*address, timeout_s=5) else misses + 1
            time.sleep(1)
